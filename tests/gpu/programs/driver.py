"""NVIDIA's bindings to the driver, with errors raised."""

from cuda.bindings import driver as cu


class DriverError(Exception):
    pass


def call(function, *args):
    error, *values = function(*args)
    if error != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(error.name)
    return values[0] if len(values) == 1 else values


def open_context():
    call(cu.cuInit, 0)
    context = call(cu.cuDevicePrimaryCtxRetain, 0)
    call(cu.cuCtxSetCurrent, context)
    return context


def free_bytes():
    return call(cu.cuMemGetInfo)[0]


def keep_freed_memory(pool):
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(2**64 - 1))
    return pool


def capture_allocation(size, stream):
    """A graph that allocates a block, fills it and frees it."""
    call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    block = call(cu.cuMemAllocAsync, size, stream)
    call(cu.cuMemsetD8Async, block, 1, size, stream)
    call(cu.cuMemFreeAsync, block, stream)
    return call(cu.cuStreamEndCapture, stream)
