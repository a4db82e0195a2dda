"""--spill-cold, on a driver that charges time for reading the host's memory."""

import json
import re
import statistics
from ctypes import c_char, c_uint64

import pytest
from support import GIB, MIB, truevram
from support.guard import SANITIZED, charged, host_alloc, said, share
from support.sim import CONTEXT
from support.sim_client import OUT_OF_MEMORY, POSIX_FD, UNKNOWN
from support.sim_clock import Clock
from support.sim_model import ONCE, Model
from support.sim_park import SHRUNK, Marked

CARD = 4 * GIB
LAYER = 256 * MIB
EMBEDDING = 768 * MIB
# Of the card's 4 GiB, a context takes 526 MiB and 256 stay free. So 622 MiB must go to the host.
LAYERS = 12
WORKSPACE = 96 * MIB


@pytest.fixture
def stage(machine, tmp_path):
    """Starts a client with those options under a limit of 4 GiB, and gives its model."""
    gpus = machine(24 * GIB)

    def start(*options, graph=True, limit=CARD, **more):
        log = tmp_path / "log"
        client = gpus.start("--limit", f"{limit // MIB}M", "--spill-log", log, *options, **more)
        model = Model(client, clock, graph)
        model.gpus, model.log = gpus, lambda: log.read_text() if log.exists() else ""
        return model

    with Clock(gpus) as clock:
        yield start


def load(model, place=lambda size: None):
    """The embedding is neither first nor last, and looks like the head that lies before it."""
    for _ in range(LAYERS // 2 - 3):
        model.add(LAYER, "gemm", place(LAYER))
    model.add(EMBEDDING, "head", place(EMBEDDING))
    embedding = model.add(EMBEDDING, "gather", place(EMBEDDING), reads=0)
    for _ in range(LAYERS // 2):
        model.add(LAYER, "gemm", place(LAYER))
    model.add(WORKSPACE, "norm", place(WORKSPACE), launches=20, is_written=True)
    return embedding


def in_one_block(model):
    free = model.client.alloc(LAYERS * LAYER + EMBEDDING + WORKSPACE)

    def place(size):
        nonlocal free
        free += size
        return free - size

    return place


def in_mappings(model, piece=32 * MIB):
    """As PyTorch's expandable segments."""
    client = model.client
    free = client.reserve(8 * GIB)

    def place(size):
        nonlocal free
        for _ in range(size // piece):
            client.map(client.create(piece, handle_types=POSIX_FD), piece, free)
            free += piece
        return free - size

    return place


def in_one_handle(model):
    """As XLA's pool."""
    size = LAYERS * LAYER + EMBEDDING + WORKSPACE
    free = model.client.map(model.client.create(size, handle_types=POSIX_FD), size)

    def place(size):
        nonlocal free
        free += size
        return free - size

    return place


def in_blocks(model):
    return lambda size: None


def in_a_pool(model):
    return lambda size: model.client.alloc_async(size)


def all_on_device(stage):
    model = stage(limit=8 * GIB)
    load(model)
    time = model.step()
    model.client.close()
    return time


def moves(model):
    return len(re.findall("moved|tried", model.log()))


@pytest.mark.parametrize(
    ("layout", "graph"),
    [
        (in_blocks, True),
        (in_blocks, False),
        (in_one_block, True),
        (in_mappings, True),
        (in_one_handle, False),
        (in_a_pool, True),
    ],
)
def test_it_finds_the_embedding_where_spill_takes_the_workspace(stage, layout, graph):
    best = all_on_device(stage)
    if layout is not in_a_pool:
        plain = stage("--spill", "1G", graph=graph)
        load(plain, layout(plain))
        assert plain.step() > 10 * best
        plain.client.close()

    model = stage("--spill-cold", "1G", graph=graph)
    load(model, layout(model))
    assert model.run(20) == pytest.approx(best, rel=0.02), model.log()
    assert model.is_whole()
    assert model.gpus.used(model.client) == charged(model.client) <= CARD
    before = moves(model)
    model.run(5)
    assert moves(model) == before, model.log()
    (message,) = said(model.client)
    assert "MiB read in small part). By timed trials, that takes about 0% of" in message


def settled(stage, *options, **more):
    model = stage("--spill-cold", "1G", *options, **more)
    embedding = load(model)
    return model, embedding, model.run(12)


def on_host(model):
    return share(model.client).spilled


@pytest.mark.parametrize("route", ["linked", "dlsym", "proc1", "proc2+ptsz", "linked+ptsz"])
def test_it_sees_launches_by_every_route(stage, route):
    *_, time = settled(stage, graph=False, route=route)
    assert time == pytest.approx(all_on_device(stage), rel=0.02)


def test_the_figures_grow_as_under_spill_and_all_of_them_can_be_had(stage):
    plain, model = stage("--spill", "1G"), stage("--spill-cold", "1G")
    free, total = model.client.mem_info()
    assert (free, total) == plain.client.mem_info() == (5 * GIB - CONTEXT, 5 * GIB)
    blocks = [model.add(LAYER, "gemm") for _ in range(free // LAYER)]
    model.add(free % LAYER, "norm")
    assert model.client.try_alloc(4 * MIB) == OUT_OF_MEMORY
    model.change(blocks[0], launches=30)
    model.change(blocks[-1], launches=0)
    first = model.step()
    assert model.run(15) < first / 4, model.log()
    assert on_host(model) <= GIB and model.gpus.used(model.client) <= CARD
    assert model.is_whole()


def test_the_newcomer_gets_the_device(stage):
    model = stage("--spill-cold", "1G")
    model.add(3 * GIB, "gemm", launches=0)
    model.add(512 * MIB, "norm")
    assert on_host(model) > 0
    assert model.step() < 1


def test_memory_returns_when_there_is_room(stage):
    model, _, _ = settled(stage)
    for layer in model.tensors[:3]:
        model.remove(layer)
    model.run(2)
    assert on_host(model) == 0 == share(model.client).pinned
    assert model.is_whole()
    events = model.gpus.calls("cuEventCreate", model.client)
    model.run(5)
    assert model.gpus.calls("cuEventCreate", model.client) == events


@pytest.mark.parametrize("layers", [10, 13])
def test_a_block_that_comes_and_goes_seldom_moves_anything(stage, layers):
    model = stage("--spill-cold", "2G")
    for _ in range(layers):
        model.add(LAYER, "gemm")
    end, rounds = model.clock.now + 40, 0
    while model.clock.now < end:
        model.client.free(model.client.alloc(GIB))
        model.run(0.5)
        rounds += 1
    assert model.log().count("moved") < rounds / 4, model.log()


@pytest.mark.parametrize("graph", [True, False])
def test_a_tower_that_comes_into_use_comes_back(stage, graph):
    model = stage("--spill-cold", "1G", graph=graph)
    tower = model.add(EMBEDDING, "convolution", launches=0)
    decoder = [model.add(LAYER, "gemm") for _ in range(LAYERS)]
    assert model.run(10) < 2
    model.change(tower, launches=1)
    for layer in decoder[:3]:
        model.change(layer, launches=0)
    assert model.step() > 10
    assert model.run(30) < 2, model.log()
    assert model.is_whole()


def samples_a_second(model, seconds, pause=0):
    """In the median second, since a check reads every launch for a moment."""

    def samples():
        return sum(model.gpus.calls(f"cu{kind}GetParamInfo") for kind in ("Func", "Kernel")) / 3

    counts = []
    for _ in range(seconds):
        before, end = samples(), model.clock.now + 1
        while model.clock.now < end:
            model.step()
            model.clock.advance(pause, steps=1)
        counts.append(samples() - before)
    return statistics.median(counts)


@pytest.mark.parametrize("option", ["--spill", "--spill-cold"])
def test_a_tower_inside_one_block_comes_back_in_a_job_of_many_launches(stage, option):
    model = stage(option, "1G", graph=False)
    model.add(MIB, "norm", reads=0, launches=200)
    block = model.client.alloc(LAYERS * LAYER + EMBEDDING)
    decoder = [model.add(LAYER, "gemm", block + at * LAYER) for at in range(LAYERS)]
    addresses = range(block + LAYERS * LAYER, block + LAYERS * LAYER + EMBEDDING, 32 * MIB)
    tower = [model.add(32 * MIB, "convolution", address, launches=0) for address in addresses]
    assert model.run(15) < 4
    for tensor in tower:
        model.change(tensor, launches=1)
    for layer in decoder[:3]:
        model.change(layer, launches=0)
    assert model.step() > 10
    time = model.run(30)
    assert time < 4 if option == "--spill-cold" else time > 10, model.log()


def test_a_settled_job_is_sampled_less_and_more_of_it_when_it_slows(stage):
    model = stage("--spill-cold", "1G", graph=False)
    load(model)
    model.add(MIB, "norm", reads=0, launches=200)
    model.run(1)
    assert samples_a_second(model, 1) > 1500
    model.run(18)
    moved = moves(model)
    assert 300 < samples_a_second(model, 9) < 600
    assert 150 < samples_a_second(model, 7, pause=0.2) < 600
    assert moves(model) == moved, model.log()


def test_a_quick_job_that_fits_is_not_sampled_and_is_placed_once_it_is_slow_and_too_large(stage):
    model = stage("--spill-cold", "1G", graph=False)
    quick = model.add(MIB, "norm", reads=0, launches=20000)
    assert samples_a_second(model, 1) == 0
    model.remove(quick)
    load(model)
    assert model.step() > 10
    assert samples_a_second(model, 3, pause=0.3) > 30
    assert model.run(15) == pytest.approx(all_on_device(stage), rel=0.02), model.log()


def test_a_cache_that_fills_comes_back(stage):
    model = stage("--spill-cold", "1G")
    cache = model.add(EMBEDDING, "attention", blank=True, reads=0)
    model.add(EMBEDDING, "experts", reads=ONCE // 6)
    for _ in range(LAYERS - 3):
        model.add(LAYER, "gemm")
    assert model.run(10) < 2
    model.change(cache, reads=ONCE, is_written=True)
    assert model.step() > 10
    assert model.run(30) < 4, model.log()


def test_memory_that_grows_dear_unseen_comes_back(stage):
    """Neither its content nor the launches that refer to it change."""
    model = stage("--spill-cold", "1G", graph=False)
    index = model.add(EMBEDDING, "search", reads=ONCE // 100)
    model.add(EMBEDDING, "experts", reads=ONCE // 6)
    for _ in range(LAYERS - 3):
        model.add(LAYER, "gemm")
    assert model.run(15) < 2
    model.change(index, reads=2 * ONCE)
    assert model.step() > 20
    assert model.run(30) < 4.5, model.log()


def test_memory_that_no_launch_names_is_timed_before_it_is_trusted(stage):
    model = stage("--spill-cold", "1G")
    model.add(EMBEDDING, "chase")
    model.add(EMBEDDING, "unused", launches=0)
    for _ in range(LAYERS - 3):
        model.add(LAYER, "gemm")
    assert model.step() > 10
    assert model.run(20) < 2, model.log()


@pytest.mark.parametrize("graph", [True, False])
def test_a_stray_address_in_an_argument_makes_no_weight_look_cheap(stage, graph):
    """Real kernels' arguments have padding, in which old addresses linger."""
    model = stage("--spill-cold", "1G", graph=graph)
    load(model)
    model.add(8, "fill", model.tensors[3].address + 64 * MIB, blank=True, reads=0)
    assert model.run(20) == pytest.approx(all_on_device(stage), rel=0.02), model.log()


def test_the_launches_that_load_a_model_do_not_lengthen_the_trials_of_its_graph(stage):
    model = stage("--spill-cold", "1G")
    for _ in range(LAYERS + 3):
        model.add(LAYER, "gemm", reads=4 * ONCE)
    model.launch_as_if_loading(5000)
    model.run(8)
    steps = float(re.search(r"([\d.]+) references took", model.log())[1])
    assert 4 <= steps <= 10, model.log()


def test_a_model_that_is_refused_without_it_loads(stage):
    size = LAYERS * LAYER + EMBEDDING + WORKSPACE
    assert stage().client.try_alloc(size) == OUT_OF_MEMORY
    assert stage("--spill-cold", "1G").client.try_alloc(size) == 0


def test_the_message_status_and_the_report_give_the_cost(stage, tmp_path):
    model = stage("--spill-cold", "1G", "--report", tmp_path / "report")
    for _ in range(LAYERS + 3):
        model.add(LAYER, "gemm")
    time = model.run(15)
    truth = 100 * (time - 1.7) / (time + 20)
    (message,) = said(model.client)
    told = re.search(r"read often\). By timed trials, that takes about (\d+)% of the job", message)
    (process,) = json.loads(truevram("status", "--json", env=model.gpus.env(LD_PRELOAD="")).stdout)[
        "gpus"
    ][0]["processes"]
    assert process["spilled_bytes"] == on_host(model) > 0
    table = truevram("status", env=model.gpus.env(LD_PRELOAD="")).stdout
    assert " COST " in table and f" {process['spill_cost_percent']}% " in table
    model.client.close()
    report = json.loads((tmp_path / "report").read_text())
    assert report["spilled_peak_bytes"] > 0
    for cost in int(told[1]), process["spill_cost_percent"], report["spill_cost_percent"]:
        assert cost == pytest.approx(truth, abs=4)


def test_the_cost_stays_true_when_few_launches_are_sampled(stage, tmp_path):
    model = stage("--spill-cold", "1G", "--report", tmp_path / "report", graph=False)
    for _ in range(LAYERS + 3):
        model.add(LAYER, "gemm")
    model.add(MIB, "norm", reads=0, launches=400)
    time = model.run(90)
    model.client.close()
    cost = json.loads((tmp_path / "report").read_text())["spill_cost_percent"]
    assert cost == pytest.approx(100 * (time - 2) / (time + 20), rel=0.4), model.log()


def test_work_that_varies_too_much_gets_a_range_and_no_figure(stage, tmp_path):
    model = stage("--spill-cold", "1G", "--report", tmp_path / "report", graph=False)
    for _ in range(LAYERS + 3):
        model.add(LAYER, "gemm")
    for step in range(600):
        for tensor in model.tensors:
            model.change(tensor, reads=4 * ONCE if step % 2 else ONCE // 16)
        model.step()
    (message,) = said(model.client)
    least, most = map(int, re.search(r"that takes (\d+)% to (\d+)% of the job", message).groups())
    assert least + 20 <= most
    model.client.close()
    assert json.loads((tmp_path / "report").read_text())["spill_cost_percent"] is None


def test_a_job_too_short_to_time_says_what_was_on_the_host(stage, tmp_path):
    model = stage("--spill-cold", "1G", "--report", tmp_path / "report")
    load(model)
    model.client.close()
    assert "was in host memory. The job ended before its cost was timed" in model.client.stderr
    assert json.loads((tmp_path / "report").read_text())["spill_cost_percent"] is None


def test_a_pinned_limit_makes_it_plain_spill(stage):
    model, _, time = settled(stage, "--pinned-limit", "1536M")
    assert "does what --spill does, because --pinned-limit" in said(model.client)[0]
    assert time > 20 and moves(model) == 0 and model.is_whole()


def test_a_driver_without_host_vmm_makes_it_plain_spill(wsl):
    client = wsl("pinned-cap").start("--limit", "4G", "--spill-cold", "512M")
    client.alloc(3 * GIB)
    late = Marked(client, size=400 * MIB)
    assert "does what --spill does, because this driver cannot place VMM" in said(client)[0]
    assert share(client).spilled == late.size and late.is_whole()


def test_a_driver_that_refuses_more_host_memory_makes_it_plain_spill(stage):
    model = stage("--spill-cold", "1G")
    load(model)
    model.gpus.fail("cuMemCreate", times=1000)
    model.run(5)
    assert "does what --spill does, because the driver caps pinned memory" in model.client.stderr
    assert model.is_whole() and share(model.client).pinned == 0


def test_a_driver_before_12_5_makes_it_plain_spill(machine):
    client = machine(24 * GIB, missing=["cuCtxRecordEvent"]).start(
        "--limit", "4G", "--spill-cold", "1G"
    )
    client.alloc(3 * GIB)
    late = Marked(client, size=400 * MIB)
    assert "because this driver is older than CUDA 12.5" in said(client)[0]
    assert share(client).spilled > 0 and late.is_whole()


def test_each_gpu_has_its_own_search(machine):
    gpus = machine(24 * GIB, 24 * GIB)
    with Clock(gpus) as clock:
        client = gpus.start("--limit", "4G", "--spill-cold", "2G")
        models = []
        for device in 0, 1:
            client.use(device)
            models.append(Model(client, clock))
            load(models[-1])
        times = [0, 0]
        for _ in range(400):
            for device, model in enumerate(models):
                client.check("cuCtxSetCurrent", model.context)
                times[device] = model.step()
        assert max(times) < 3 and all(model.is_whole() for model in models)


def test_other_threads_launch_and_allocate_while_chunks_move(stage):
    model = stage("--spill-cold", "1G", graph=False)
    client = model.client
    embedding = load(model)
    counter = embedding.address + 128 * MIB + 64
    values = (c_uint64 * 3)(*(client.keep(c_uint64(each)) for each in (counter, 1, 1)))
    add = client.kernel("add"), 1, 1, 1, 1, 1, 1, 0, client.stream(), client.keep(values), None
    with client.thread(1):
        client.check("cuCtxSetCurrent", model.context)
    for _ in range(101):
        client.begin(1, "cuLaunchKernel", *add, times=201)
        client.free(client.alloc(4 * MIB))
        model.run(0.1)
        assert client.finish(1) == 0
    client.synchronize()
    assert "tried" in model.log() and " back in" in model.log()
    assert client.read(counter, 1)[0] == 101 * 201 % 256 and model.is_whole()


def test_a_child_forked_in_a_trial_takes_nothing_of_it(stage):
    model = stage("--spill-cold", "1G")
    load(model)
    run_until_a_loan(model)
    child = model.client.fork()
    if SANITIZED:  # a child leaves its parent's regions unfreed on purpose
        child.kill()
    else:
        child.close()
    assert model.run(12) < 3 and model.is_whole()


def test_what_the_program_put_on_the_host_stays_there(stage):
    """As under --cold-embeddings, which `fit` may put beside this option."""
    model = stage("--spill-cold", "1G")
    model.add(LAYER, "lookup", host_alloc(model.client, LAYER), reads=0)
    load(model)
    assert model.run(12) < 3
    for layer in model.tensors[1:5]:
        model.remove(layer)
    model.run(3)
    assert on_host(model) == LAYER and model.is_whole()


def test_it_works_on_the_model_of_wsl(wsl):
    machine = wsl("healthy")
    with Clock(machine) as clock:
        model = Model(machine.start("--limit", "4G", "--spill-cold", "1G"), clock)
        load(model)
        assert model.run(12) < 3 and model.is_whole()


def run_until_a_loan(model):
    """Returns while a trial has chunks on the host that keep their memory on the device."""
    for _ in range(500):
        model.step()
        (process,) = [each for each in model.gpus.set()["process"] if each["host"]]
        if process["host"] > on_host(model) + share(model.client).pinned:
            return
    pytest.fail("no trial began")


@pytest.mark.parametrize("meanwhile", ["park", "free", "share", "reset"])
def test_a_trial_outlives_what_the_program_does_meanwhile(stage, meanwhile):
    model = stage("--spill-cold", "1G", "--park")
    client = model.client
    load(model)
    run_until_a_loan(model)
    if meanwhile == "park":
        assert client.call("truevram_park", 1000, None, 0) == 0
        assert model.gpus.used(client) == SHRUNK
    elif meanwhile == "share":
        for tensor in model.tensors:
            client.check("cuIpcGetMemHandle", (c_char * 64)(), tensor.address)
    elif meanwhile == "free":
        for tensor in model.tensors[:]:
            model.remove(tensor)
        assert model.gpus.used(client) == CONTEXT
        load(model)
    else:
        client.check("cuDevicePrimaryCtxReset_v2", 0)
        client.use()
        model, gpus = Model(client, model.clock), model.gpus
        model.gpus = gpus
        load(model)
    time = model.run(15)
    assert meanwhile == "share" or time < 3
    assert model.is_whole()
    assert model.gpus.used(client) == charged(client) <= CARD
    assert share(client).pinned == 0 or meanwhile == "park"


@pytest.mark.parametrize(
    "call",
    [
        "cuMemCreate",
        "cuMemAddressReserve",
        "cuMemMap",
        "cuMemSetAccess",
        "cuMemcpyAsync",
        "cuMemUnmap",
        "cuEventCreate",
        "cuCtxRecordEvent",
        "cuMemAlloc",
    ],
)
def test_a_failing_call_loses_nothing(stage, call):
    model = stage("--spill-cold", "1G")
    load(model)
    model.step()
    for nth in 1, 2, 3, 4, 5, 9:
        model.gpus.fail(call, nth=nth, code=UNKNOWN)
        model.run(1)
    model.gpus.stop_failing()
    assert model.gpus.failures(call) > 0
    assert model.run(15) < 3, model.log()
    assert model.is_whole()
    assert model.gpus.used(model.client) == charged(model.client)


def test_a_kernel_that_never_ends_stops_only_the_search(stage):
    model = stage("--spill-cold", "1G")
    release = model.client.hold(model.client.stream())
    load(model)
    start, steps = model.clock.now, 0
    while model.clock.now < start + 60:
        model.step()
        steps += 1
    assert model.log().count("would not go quiet") <= 5
    release()
    assert model.is_whole()
