"""Usage: brim.py WHAT. Under `--limit 8G`, it leaves itself little room before it uses WHAT."""

import contextlib
import random
import sys
from functools import partial

from cuda.bindings import driver as cu
from facts import GIB, MIB, failure, tell

from driver import (
    DriverError,
    call,
    capture_allocation,
    free_bytes,
    keep_freed_memory,
    open_context,
)

ROOM = 2 * GIB
ATTRIBUTE = cu.CUmemPool_attribute


def leave(room):
    call(cu.cuCtxSynchronize)
    if free_bytes() >= 8 * GIB:
        return 0
    return call(cu.cuMemAlloc, free_bytes() // (2 * MIB) * 2 * MIB - room)


def change_streams(first, second):
    """What a busy stream has freed is idle, but the driver would rather grow than wait for it."""
    size = ROOM * 5 // 8
    for stream in (first, second):
        block = call(cu.cuMemAllocAsync, size, stream)
        for _ in range(300):
            call(cu.cuMemsetD8Async, block, 1, size, stream)
        call(cu.cuMemFreeAsync, block, stream)


def random_traffic(dice, streams):
    """Blocks of many sizes, never more than 70% of the room at once."""
    live = []
    for _ in range(1000):
        size, stream = 1 + dice.randrange(ROOM // dice.choice([2, 8])), dice.choice(streams)
        while size + sum(each for _, each, _ in live) > 0.7 * ROOM:
            block, _, its_stream = live.pop(dice.randrange(len(live)))
            call(cu.cuMemFreeAsync, block, its_stream)
        live.append((call(cu.cuMemAllocAsync, size, stream), size, stream))
        call(cu.cuMemsetD8Async, live[-1][0], 1, size, stream)
    for block, _, stream in live:
        call(cu.cuMemFreeAsync, block, stream)


def use_pool():
    pool = keep_freed_memory(call(cu.cuDeviceGetDefaultMemPool, 0))
    streams = [call(cu.cuStreamCreate, 1) for _ in range(2)]
    leave(ROOM)
    change_streams(*streams)
    random_traffic(random.Random(1), streams)
    peak = call(cu.cuMemPoolGetAttribute, pool, ATTRIBUTE.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    tell(pool_peak=int(peak))


def use_small_blocks():
    """Tells how many pages the blocks were ever in, and how full they got."""
    leave(8 * MIB)
    dice = random.Random(2)
    live, most_pages, most_bytes = [], 0, 0
    for _ in range(1500):
        if live and dice.random() < 0.4:
            call(cu.cuMemFree, live.pop(dice.randrange(len(live)))[0])
        else:
            with contextlib.suppress(DriverError):
                size = 1 + dice.randrange(MIB // 8)
                live.append((int(call(cu.cuMemAlloc, size)), size))
        most_pages = max(most_pages, len({block // (2 * MIB) for block, _ in live}))
        most_bytes = max(most_bytes, sum(size for _, size in live))
    tell(most_pages=most_pages, most_bytes=most_bytes)


def use_graphs():
    """Any two of the graphs are larger than the room, and so is the fourth alone."""
    stream = call(cu.cuStreamCreate, 1)
    captured = [capture_allocation(eighths * ROOM // 8, stream) for eighths in (5, 5, 6, 9, 4)]
    graphs = [call(cu.cuGraphInstantiate, each, 0) for each in captured]
    leave(ROOM)
    tell(errors=[failure(partial(call, cu.cuGraphLaunch, each, stream)) for each in graphs * 2])
    call(cu.cuStreamSynchronize, stream)
    peak = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH
    tell(graph_peak=int(call(cu.cuDeviceGetGraphMemAttribute, 0, peak)))


def use_contexts():
    """The driver numbers its contexts in turn, so a later one tells how many were made between."""
    filler = leave(300 * MIB)
    tell(error=failure(lambda: call(cu.cuCtxDestroy, call(cu.cuCtxCreate, None, 0, 0))))
    call(cu.cuMemFree, filler)
    later = call(cu.cuCtxCreate, None, 0, 0)
    tell(made_between=call(cu.cuCtxGetId, later) - call(cu.cuCtxGetId, context) - 1)


def use_host_pool():
    """For `--pinned-limit 1G`, which holds either the pool's block or the pinned one."""
    size = 768 * MIB
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
    error, pool = cu.cuMemPoolCreate(properties)
    tell(pool=error.name)
    if error:
        return
    stream = call(cu.cuStreamCreate, 1)
    take = partial(call, cu.cuMemAllocFromPoolAsync, size, keep_freed_memory(pool), stream)
    call(cu.cuMemFreeAsync, take(), stream)
    call(cu.cuMemHostAlloc, size, 0)
    kept = call(cu.cuMemPoolGetAttribute, pool, ATTRIBUTE.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
    tell(kept=int(kept), error=failure(take))


context = open_context()
globals()[f"use_{sys.argv[1]}"]()
