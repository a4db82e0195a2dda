"""The driver's own allocators, at the brim of a limit."""

import pytest
from gpu.harness import BARE, need, python
from support import GIB, MIB

OUT_OF_MEMORY = "DriverError: CUDA_ERROR_OUT_OF_MEMORY"


def use(gpu, what, options="--limit 8G"):
    need("cuda")
    return [run.ended_well() for run in gpu.run(python("brim.py", what), BARE, options)]


def test_a_pool_that_grows_in_pieces_never_passes_the_limit(gpu):
    bare, limited = use(gpu, "pool")
    assert bare["pool_peak"] > 2 * GIB
    assert limited["pool_peak"] <= 2 * GIB


def test_small_blocks_fill_the_pages_that_are_paid_for(gpu):
    bare, limited = use(gpu, "small_blocks")
    assert bare["most_pages"] > 4
    assert limited["most_pages"] == 4
    assert limited["most_bytes"] > 7 * MIB


def test_graphs_share_their_memory_and_one_that_is_too_large_is_refused(gpu):
    bare, limited = use(gpu, "graphs")
    assert bare["errors"] == [None] * 10
    assert bare["graph_peak"] > 2 * GIB
    assert limited["errors"] == [None, None, None, OUT_OF_MEMORY, None] * 2
    assert limited["graph_peak"] <= 2 * GIB


def test_a_context_that_cannot_fit_is_never_made(gpu):
    bare, limited = use(gpu, "contexts")
    assert (bare["error"], bare["made_between"]) == (None, 1)
    assert (limited["error"], limited["made_between"]) == (OUT_OF_MEMORY, 0)
    assert limited.peak_bytes <= 8 * GIB


def test_a_first_context_that_turns_out_too_large_is_destroyed_again(gpu):
    need("cuda")
    (bare,) = gpu.run(python("first_context.py"), BARE)
    assert (bare["error"], bare["active"]) == (None, 1)
    if not bare["held"]:
        pytest.skip("NVML does not list this process")
    (limited,) = gpu.run(python("first_context.py"), f"--limit {bare['held'] // MIB - 16}M")
    assert (limited["error"], limited["active"], limited["held"]) == (OUT_OF_MEMORY, 0, None)
    assert f"refused {bare['held'] / MIB:.2f} MiB" in limited.messages[0]


def test_a_pool_on_the_host_is_trimmed_and_capped_at_the_pinned_limit(gpu):
    bare, limited = use(gpu, "host_pool", "--pinned-limit 1G")
    if bare["pool"] != "CUDA_SUCCESS":
        pytest.skip(f"the driver makes no pool on the host: {bare['pool']}")
    assert (bare["kept"], bare["error"]) == (768 * MIB, None)
    assert (limited["kept"], limited["error"]) == (0, OUT_OF_MEMORY)
