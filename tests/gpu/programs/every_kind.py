"""Takes and returns each kind of memory through the driver API, with a checkpoint at each step."""

import truevram
from facts import GUARDED, MIB, checkpoint, tell

from driver import call, capture_allocation, cu, keep_freed_memory, open_context

SIZE = 128 * MIB
DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED


def plain():
    blocks = [call(cu.cuMemAlloc, size) for size in [MIB + 1, 3 * MIB, 4096, 300_000] * 64]
    blocks.append(call(cu.cuMemAllocPitch, 10_001, 10_000, 4)[0])
    checkpoint("plain and pitched")
    for block in blocks:
        call(cu.cuMemFree, block)


def array():
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth, shape.NumChannels = 500, 300, 100, 2
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    handle = call(cu.cuArray3DCreate, shape)
    checkpoint("array")
    call(cu.cuArrayDestroy, handle)


def pool():
    default = keep_freed_memory(call(cu.cuDeviceGetDefaultMemPool, 0))
    block = call(cu.cuMemAllocAsync, SIZE, stream)
    checkpoint("pool in use")
    call(cu.cuMemFreeAsync, block, stream)
    call(cu.cuStreamSynchronize, stream)
    checkpoint("pool idle")
    call(cu.cuMemPoolTrimTo, default, 0)


def graph():
    captured = capture_allocation(SIZE, stream)
    runnable = call(cu.cuGraphInstantiate, captured, 0)
    call(cu.cuGraphLaunch, runnable, stream)
    call(cu.cuStreamSynchronize, stream)
    checkpoint("graph memory")
    call(cu.cuGraphExecDestroy, runnable)
    call(cu.cuGraphDestroy, captured)
    call(cu.cuDeviceGraphMemTrim, 0)


def virtual():
    properties = cu.CUmemAllocationProp()
    properties.type, properties.location.type = PINNED, DEVICE
    handle = call(cu.cuMemCreate, SIZE, properties, 0)
    address = call(cu.cuMemAddressReserve, SIZE, 0, 0, 0)
    call(cu.cuMemMap, address, SIZE, 0, handle, 0)
    call(cu.cuMemRelease, handle)
    checkpoint("released but mapped")
    call(cu.cuMemUnmap, address, SIZE)
    call(cu.cuMemAddressFree, address, SIZE)


def second_context():
    other = call(cu.cuCtxCreate, None, 0, 0)
    call(cu.cuMemAlloc, SIZE)
    checkpoint("second context")
    call(cu.cuCtxDestroy, other)
    call(cu.cuCtxSetCurrent, context)


def local_memory():
    call(cu.cuCtxSetLimit, cu.CUlimit.CU_LIMIT_STACK_SIZE, 2048)


def pinned():
    block = call(cu.cuMemHostAlloc, SIZE, 0)
    tell(pinned=truevram.budget().pinned_bytes if GUARDED else None)
    call(cu.cuMemFreeHost, block)


context = open_context()
stream = call(cu.cuStreamCreate, 1)
checkpoint("context")
for kind in (plain, array, pool, graph, virtual, second_context, local_memory, pinned):
    kind()
    checkpoint(f"after {kind.__name__}")
tell(result="done")
