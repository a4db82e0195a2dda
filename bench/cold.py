#!/usr/bin/env python3
"""Runs models that miss the card: all on the device, --spill, --spill-cold, and their own offload.

The card is a --limit. The --spill-cold arm works until its placement has settled, and then the arms
take turns. Processes differ by a percent or two, so a row with a fine target has several teams of
them, one after another. Needs PyTorch, transformers, Accelerate, JAX, vLLM and `llama-server`, a
card with 70 GiB free, 40 GiB of RAM and 17 GiB of temporary files.
Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from speed.arms import BENCH, Arm, Worker, WorkerError
from speed.card import await_free, free_bytes, open_card
from speed.figures import Figure, conclude
from speed.table import two_standard_errors

GIB = 1 << 30
BARE, SPILL, COLD, OFFLOAD = "all on the device", "--spill", "--spill-cold", "own offload"
LOAD_SECONDS, SETTLE_SECONDS, STEP_SECONDS = 120, 30, 6
CALM_SECONDS, TURN_SECONDS = 5, 0.3
EMBEDDING_OF_7B = 152_064 * 3584 * 2 / GIB
PORTS = itertools.count(25000, 20)  # clear of the engine tests' ports


@dataclass
class Result:
    milliseconds: dict[str, float] = field(default_factory=dict)  # for each token or round
    checks: dict[str, list[float]] = field(default_factory=dict)
    too_slow: list[str] = field(default_factory=list)  # one request outlasted STEP_SECONDS
    failures: dict[str, str] = field(default_factory=dict)
    over: float = 0  # GiB that the job holds past its limit, when it is all on the device
    settled: float = 0
    ratios: list[float] = field(default_factory=list)  # to all on the device: by turn, or by team

    def ratio(self, other: str) -> float:
        return self.milliseconds[COLD] / self.milliseconds[other]

    def added(self, gib: float) -> float:
        return (self.milliseconds[COLD] - self.milliseconds[BARE]) / gib


@dataclass
class Row:
    work: str
    limit: float  # in GiB, as is `spill`
    spill: float
    target: Callable[[Result], Figure]
    settings: dict[str, Any] = field(default_factory=dict)
    offload: dict[str, Any] | None = None
    must_beat_offload: bool = False
    timed: float = 5  # seconds
    is_sliced: bool = False  # a turn is a few layers, in place of whole steps
    teams: int = 1


def within(most: float | None) -> Callable[[Result], Figure]:
    return lambda result: Figure("against all on the device", result.ratio(BARE), at_most=most)


def for_each_gib(most: float | None, free: float = 0) -> Callable[[Result], Figure]:
    what = "added for each GiB over" + (", beyond the embedding" if free else "")
    return lambda result: Figure(what, result.added(result.over - free), "ms", at_most=most)


def vllm(model: str, cache: float, prompts: int = 1, length: int = 1) -> dict[str, Any]:
    return {
        "model": model,
        "kv_cache_memory_bytes": int(cache * GIB),
        "max_num_batched_tokens": 2048,
        "prompts": prompts,
        "length": length,
        "reply": 16,
    }


ROWS = {
    "jax-14b": Row("jax", 27.1, 2, within(1.02), {"pool": int(27.7 * GIB)}),
    "pipeline": Row(
        "pipeline",
        5.2,
        2.5,
        within(None),
        offload={"offload": True},
        must_beat_offload=True,
    ),
    "vllm-7b": Row(
        "vllm",
        12.85,
        3.5,
        for_each_gib(25, EMBEDDING_OF_7B),
        vllm("7b", 0.25),
        {"cpu_offload_gb": 2.7},
        True,
    ),
    "vllm-14b": Row(
        "vllm", 27.7, 2, within(1.02), vllm("14b", 0.4), {"cpu_offload_gb": 1.3}, teams=3
    ),
    "vllm-14b-prompts": Row(
        "vllm", 31, 2, within(1.5), vllm("14b", 3.1, 16, 1000), {"cpu_offload_gb": 1.3}
    ),
    "vllm-moe": Row(
        "vllm",
        48,
        11,
        for_each_gib(5),
        vllm("30b-moe", 0.25),
        {"cpu_offload_gb": 10.2},
        must_beat_offload=True,
    ),
    "llama-14b": Row(
        "llama",
        7.3,
        2,
        for_each_gib(None),
        {"model": "14b-noise.gguf"},
        {"flags": "--n-gpu-layers 34"},
    ),
    "llama-moe": Row(
        "llama",
        6.4,
        3.5,
        for_each_gib(None),
        {"model": "15b-moe-noise.gguf"},
        {"flags": "--n-gpu-layers 99 --n-cpu-moe 8"},
    ),
    # It is bound by the CPU, whose speed can change by half from one token to the next.
    "transformers-14b": Row(
        "transformers", 27.0, 2, within(1.02), timed=8, is_sliced=True, teams=20
    ),
}


def model_folder(folder: Path, name: str) -> str:
    sys.path[0] = str(BENCH.parent / "tests")  # in place of this folder, which also has a `fit`
    from engines import models

    return str(folder / name if (folder / name).exists() else models.write(folder, name))


def start(name: str, log: Path, arms: list[str], models: Path) -> dict[str, Worker]:
    row, workers = ROWS[name], {}
    for arm in arms:
        if arm == OFFLOAD and not row.offload:
            continue
        settings = row.settings | ((row.offload or {}) if arm == OFFLOAD else {})
        if "model" in settings:
            settings |= {"model": model_folder(models, settings["model"]), "port": next(PORTS)}
        options = ["--limit", f"{row.limit}G", arm, f"{row.spill}G"]
        options += ["--spill-log", str(log)]
        way = Arm(arm, options if arm in (SPILL, COLD) else None)
        program = [sys.executable, str(BENCH / "cold_worker.py"), row.work, json.dumps(settings)]
        workers[arm] = Worker(way, program)
    return workers


def ask(worker: Worker, line: str, patience: float = LOAD_SECONDS) -> list[float]:
    worker.send(line)
    return worker.receive(time.monotonic() + patience)


def settle(worker: Worker, log: Path) -> float:
    """Returns the seconds of work until the guard's last trial or move. Its log is on our clock."""
    began = last = time.monotonic()
    while time.monotonic() < min(last + CALM_SECONDS, began + SETTLE_SECONDS + CALM_SECONDS):
        ask(worker, "work 0.5")
        lines = log.read_text().splitlines() if log.exists() else []
        changes = [line for line in lines if " GPU " in line]
        is_settled = changes and " settled " in changes[-1]
        last = max(began, float(changes[-1].split()[0])) if is_settled else time.monotonic()
    return last - began


def measure_roughly(worker: Worker, result: Result) -> None:
    """For an arm that is far enough off for one turn to tell."""
    try:
        ask(worker, "work 0", STEP_SECONDS)
        time_taken, done = ask(worker, f"work {TURN_SECONDS}", STEP_SECONDS)
        result.milliseconds[worker.arm.name] = time_taken / done
    except WorkerError as error:
        if "in time" in str(error):
            result.too_slow.append(worker.arm.name)
        else:
            result.failures[worker.arm.name] = str(error)
    worker.stop()


def load(workers: dict[str, Worker], result: Result) -> dict[str, Worker]:
    """Returns those that have loaded. The row can do without --spill and the offload."""
    for worker in workers.values():
        worker.send("load")
    loaded, deadline = {}, time.monotonic() + LOAD_SECONDS
    for arm, worker in workers.items():
        try:
            worker.receive(deadline)  # it has started
            worker.receive(deadline)
            loaded[arm] = worker
        except WorkerError as error:
            if arm in (BARE, COLD):
                raise
            result.failures[arm] = str(error)
            worker.stop()
    return loaded


def measure(workers: dict[str, Worker], log: Path, row: Row, result: Result) -> None:
    for arm in (SPILL, OFFLOAD):
        if arm in workers:
            measure_roughly(workers[arm], result)
    close = {arm: workers[arm] for arm in (BARE, COLD) if arm in workers}
    for worker in close.values():
        worker.pin([max(os.sched_getaffinity(0))])  # eager decoding is bound by the core
    if BARE in close:
        ask(close[BARE], "work 0")
    if COLD in close:
        result.settled = settle(close[COLD], log)
    turns: list[dict[str, list[float]]] = []
    end, line = time.monotonic() + row.timed, "slice" if row.is_sliced else f"work {TURN_SECONDS}"
    while close and time.monotonic() < end:
        turns.append({arm: ask(worker, line) for arm, worker in close.items()})
    with log.with_suffix(".turns").open("a") as file:
        file.writelines(json.dumps(turn) + "\n" for turn in turns)
    if len(close) == 2:
        result.ratios = [
            turn[COLD][0] / turn[COLD][1] / (turn[BARE][0] / turn[BARE][1]) for turn in turns
        ]
    for arm, worker in close.items():
        times, counts = zip(*(turn[arm] for turn in turns), strict=True)
        result.milliseconds[arm] = sum(times) / sum(counts)
        if row.is_sliced:
            ask(worker, "enough")
        result.checks[arm] = ask(worker, "check")


def use_of(worker: Worker, workers: dict[str, Worker]) -> float:
    """Ends them all, and returns the GiB that this one held."""
    for other in workers.values():
        if other is not worker:
            other.close()
    time.sleep(0.3)
    before = free_bytes()
    worker.close()
    await_free(before + GIB)
    return (free_bytes() - before) / GIB


def run(name: str, workers: dict[str, Worker], log: Path) -> Result:
    """As many arms as fit are on the card together."""
    row, free, result = ROWS[name], free_bytes(), Result()
    together = max(1, int(free / GIB / (row.limit + row.spill + 1)))
    for first in range(0, len(workers), together):
        present = dict(list(workers.items())[first : first + together])
        try:
            measure(load(present, result), log, row, result)
            if BARE in present:
                result.over = use_of(present[BARE], present) - row.limit
        finally:
            for worker in present.values():
                worker.close()
            await_free(free)
    return result


def pooled(teams: list[Result]) -> Result:
    """Only the first team has --spill and the offload."""
    if len(teams) == 1:
        return teams[0]
    means = {arm: statistics.mean(each.milliseconds[arm] for each in teams) for arm in (BARE, COLD)}
    return replace(
        teams[0],
        milliseconds=teams[0].milliseconds | means,
        settled=max(each.settled for each in teams),
        ratios=[each.ratio(BARE) for each in teams],
    )


def figures_of(name: str, teams: list[Result]) -> list[Figure]:
    row, result = ROWS[name], pooled(teams)
    figures = [Figure("over the limit", result.over, "GiB")]
    figures += [Figure(arm, each, "ms") for arm, each in result.milliseconds.items()]
    figures += [Figure(f"{arm}, one request: over", STEP_SECONDS, "s") for arm in result.too_slow]
    figures.append(Figure("settled after", result.settled, "s", at_most=SETTLE_SECONDS))
    figures.append(row.target(result))
    if (doubt := two_standard_errors(result.ratios)) is not None:
        figures.append(Figure("two standard errors of the ratio", doubt))
    if OFFLOAD in result.milliseconds:
        most = 1 if row.must_beat_offload else None
        figures.append(Figure("against its own offload", result.ratio(OFFLOAD), at_most=most))
    is_same = all(each.checks[COLD] == each.checks[BARE] for each in teams)
    figures.append(Figure("gives the same results", is_same, at_least=1))
    for figure in figures:
        figure.what = f"{name}: {figure.what}"
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--alone", action="store_true", help="leave out --spill and own offload")
    parser.add_argument(
        "--logs", type=Path, help="keep the guard's logs and each turn's time there"
    )
    parser.add_argument("--json", type=Path, help="write the figures there")
    arguments = parser.parse_args()
    if not (card := open_card()):
        sys.exit("cold.py needs a GPU")
    results: dict[str, list[Result]] = {}
    failures: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.logs or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)

        def begin(name: str, team: int) -> tuple[dict[str, Worker], Path]:
            arms = [BARE, COLD] if arguments.alone or team else [BARE, COLD, SPILL, OFFLOAD]
            log = folder / f"{name}.{team + 1}.log"
            return start(name, log, arms, Path(scratch)), log

        teams = [(name, team) for name in arguments.rows for team in range(ROWS[name].teams)]
        coming = begin(*teams[0])
        for at, (name, _) in enumerate(teams, 1):
            (workers, log), began = coming, time.monotonic()
            if at < len(teams):
                coming = begin(*teams[at])  # it imports its framework while this one loads
            try:
                result = run(name, workers, log)
                results.setdefault(name, []).append(result)
                failures |= {f"{name}, {arm}": why for arm, why in result.failures.items()}
                outcome = str(result.milliseconds)
            except WorkerError as error:
                outcome = failures[name] = str(error)
            finally:
                for worker in workers.values():
                    worker.close()
            print(f"{name}, {time.monotonic() - began:.0f} s: {outcome}", file=sys.stderr)
    figures = [figure for name in results for figure in figures_of(name, results[name])]
    return conclude(card, figures, failures, arguments.json)


if __name__ == "__main__":
    sys.exit(main())
