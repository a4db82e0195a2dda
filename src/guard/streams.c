/*
 * Synchronisation is when pools give memory back, and when a program that has stopped allocating
 * still passes through us. Captures are counted because nothing may synchronise during one.
 */
#include "base/message.h"
#include "guard/gpus.h"
#include "guard/hooks.h"
#include "guard/pools.h"
#include "guard/sample.h"

#define LOOK_PERIOD (250 * TV_MILLISECOND)
#define EAGER_LOOKS 16
#define WSL_LOOK_PERIOD TV_SECOND

/* Modules load as kernels are first launched, so the first looks come close together. */
static void look_if_due(void)
{
    uint64_t now = tv_tick();
    if (now < tv_guard.next_look)
        return;
    uint64_t period = tv_guard.wsl ? WSL_LOOK_PERIOD : LOOK_PERIOD;
    tv_guard.next_look = now + (++tv_guard.looks < EAGER_LOOKS && !tv_guard.wsl ? 0 : period);
    struct tv_gpu *gpu = tv_current_gpu();
    if (gpu)
        tv_refresh(gpu, false);
}

/* A kernel takes its memory at launch, so we look while it runs, in time that is spent waiting. */
static bool begin_wait(void)
{
    look_if_due();
    return tv_release_begin(false);
}

static CUresult end_wait(bool releases, CUresult result)
{
    tv_release_end(releases);
    if (result == CUDA_ERROR_ILLEGAL_ADDRESS && tv_guard.options.shrink_context)
        TV_ONCE(tv_warn(TV_CAUSE_UNATTRIBUTED,
                        "a kernel faulted. If it is recursive, --shrink-context took away its "
                        "stack: run without that option, or set cudaLimitStackSize."));
    return result;
}

CUresult guard_context_sync(cuCtxSynchronize_fn *real)
{
    bool releases = begin_wait();
    return end_wait(releases, real());
}

CUresult guard_context_sync_v2(cuCtxSynchronize_v2_fn *real, CUcontext context)
{
    bool releases = begin_wait();
    return end_wait(releases, real(context));
}

CUresult guard_event_sync(cuEventSynchronize_fn *real, CUevent event)
{
    bool releases = begin_wait();
    return end_wait(releases, real(event));
}

CUresult guard_stream_sync(cuStreamSynchronize_fn *real, CUstream stream)
{
    bool releases = begin_wait();
    return end_wait(releases, real(stream));
}

static CUresult began(CUresult result)
{
    if (result == CUDA_SUCCESS)
        tv_guard.captures++;
    return result;
}

CUresult guard_begin_capture(cuStreamBeginCapture_fn *real, CUstream stream)
{
    return began(real(stream));
}

CUresult guard_begin_capture_v2(cuStreamBeginCapture_v2_fn *real, CUstream stream, int mode)
{
    return began(real(stream, mode));
}

CUresult guard_capture_into(cuStreamBeginCaptureToGraph_fn *real, CUstream stream, CUgraph graph,
                            const void *nodes, const void *edges, size_t count, int mode)
{
    return began(real(stream, graph, nodes, edges, count, mode));
}

CUresult guard_end_capture(cuStreamEndCapture_fn *real, CUstream stream, CUgraph *out)
{
    enum {
        CAPTURE_INVALIDATED = 901,
        CAPTURE_UNJOINED = 904
    };
    CUresult result = real(stream, out);
    bool ended = !result || result == CAPTURE_INVALIDATED || result == CAPTURE_UNJOINED;
    if (ended && tv_guard.captures > 0)
        tv_guard.captures--;
    return result;
}
