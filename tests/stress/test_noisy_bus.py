"""--spill-cold on a 14B laid out as JAX does it: one pool, and one graph that is timed whole.

The bus is as unsteady as the worst seen, where two timings of the same steps differed by 4%.
"""

import json
import os
import random

import pytest
from support import GIB, KIB, MIB
from support.sim_client import POSIX_FD
from support.sim_clock import Clock
from support.sim_model import ONCE, Model

POOL, LIMIT = 28364 * MIB, "27750M"
WIDTH, WIDE, LAYERS = 5120, 13_824, 48
EMBEDDING = 2 * 152_064 * WIDTH
MATRICES = [2 * rows * WIDTH for rows in (7168, WIDTH, 2 * WIDE, WIDE)]
SLOWLY = 5 * ONCE // 2  # XLA's kernels read the host at well under the bus's speed
FIRST = (int(os.environ.get("STRESS_SEED", "1")) - 1) * 100
# The true cost is nothing. A few of a hundred runs are told 3%.
SEEDS, MOST_COST = (range(FIRST, FIRST + 100), 5) if os.environ.get("STRESS") else ((1, 14, 35), 2)


def load(model, seed):
    client, dice = model.client, random.Random(seed)
    warm = model.add(256 * MIB, "warm", blank=True, reads=dice.randrange(10**6, 10**8))
    model.step()  # the noise follows the GPU's time
    model.remove(warm)
    pool = free = client.map(client.create(POOL, handle_types=POSIX_FD), POOL)
    model.add(64 * MIB, "unused", blank=True, launches=0)

    def add(size, kernel, reads):
        nonlocal free
        model.add(size, kernel, free, reads=reads)
        free += size

    add(EMBEDDING, "gather", 0)
    for stray in range(dice.choice([1, 2, 2])):
        model.add(8, f"stray {stray}", pool, blank=True, reads=0)
    for layer in range(LAYERS):
        for at, size in enumerate(MATRICES):
            add(size, f"gemm {at} {layer * (seed % 2)}", SLOWLY)
    add(EMBEDDING, "head", SLOWLY)
    for at in range(dice.choice([40, 41, 48])):
        kernel = f"fusion {at % dice.choice([5, 6, 7])}"
        model.add(64 * KIB, kernel, free, blank=True, launches=dice.choice([1, 6]))
    model.launch_as_if_loading(dice.randrange(200, 5000))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_embedding_is_found_and_its_cost_is_told(machine, tmp_path, seed):
    gpus, log, report = machine(32 * GIB, bus_noise=10), tmp_path / "log", tmp_path / "report"

    def step_after(seconds, *options):
        model = Model(gpus.start(*options), clock, mark_every=2 * MIB)
        load(model, seed)
        time = model.run(seconds) if seconds else model.step()
        model.client.close()
        return time

    with Clock(gpus) as clock:
        options = ["--spill-log", log, "--report", report]
        cold = step_after(30, "--limit", LIMIT, "--spill-cold", "2G", *options)
        spilled, best = step_after(0, "--limit", LIMIT, "--spill", "2G"), step_after(0)
    assert spilled > 2 * best
    assert cold == pytest.approx(best, rel=0.02), log.read_text()
    assert log.read_text().count("moved") < 20, log.read_text()
    assert json.loads(report.read_text())["spill_cost_percent"] <= MOST_COST, log.read_text()
