/* Stream-ordered allocation. What counts is what the pool keeps, not what the program asks for. */
#include "guard/composite.h"
#include "guard/credit.h"
#include "guard/gpus.h"
#include "guard/hooks.h"
#include "guard/pages.h"
#include "guard/pools.h"
#include "guard/refuse.h"
#include "guard/wsl.h"

struct request {
    bool names_pool;
    cuMemAllocAsync_fn *from_current;
    cuMemAllocFromPoolAsync_fn *from_pool;
    CUdeviceptr *out;
    size_t bytes;
    CUmemoryPool pool;
    CUstream stream;
    CUstream named_stream; /* the same stream, to functions that are not _ptsz */
};

static inline CUresult ask_driver(const struct request *request)
{
    if (!request->names_pool)
        return request->from_current(request->out, request->bytes, request->stream);
    return request->from_pool(request->out, request->bytes, request->pool, request->stream);
}

/* A block inside chunks that have held blocks before cannot have made its pool grow. */
static _Atomic uint64_t *known_chunk(CUdeviceptr address)
{
    return &tv_guard.known_chunks[address / TV_POOL_STEP % TV_KNOWN_CHUNKS];
}

static bool is_known(CUdeviceptr address)
{
    return atomic_load_explicit(known_chunk(address), memory_order_relaxed) ==
           address / TV_POOL_STEP;
}

static void make_known(CUdeviceptr address)
{
    atomic_store_explicit(known_chunk(address), address / TV_POOL_STEP, memory_order_relaxed);
}

static inline bool is_captured(CUstream stream)
{
    if (tv_guard.captures == 0)
        return false;
    int status = CU_STREAM_CAPTURE_STATUS_NONE;
    tv_cuda.cuStreamIsCapturing(stream, &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static struct tv_claim claim_for(struct request *request, struct tv_gpu *gpu)
{
    if (!request->pool)
        tv_cuda.cuDeviceGetMemPool(&request->pool, gpu->device);
    struct tv_pool pool = {.gpu = gpu};
    if (request->pool)
        pool = tv_pool_enrol(request->pool, gpu);
    return tv_claim_for(pool.gpu, pool.kind, TV_API_POOL, request->bytes, TV_POOL_STEP);
}

static inline bool stayed_in_known_chunks(const struct request *request)
{
    return !tv_guard.releasing && is_known(*request->out) &&
           is_known(*request->out + request->bytes - 1);
}

/* False if the pool grew by more than it may keep. The block is then freed. */
static bool keep(const struct request *request, struct tv_claim *claim)
{
    CUdeviceptr address = *request->out;
    if (request->pool && !tv_pool_settle(request->pool, claim)) {
        tv_cuda.cuMemFreeAsync(address, request->named_stream);
        tv_pools_trim(claim->gpu, 0);
        return false;
    }
    if (!request->pool)
        tv_settle(claim, 0);
    make_known(address);
    make_known(address + request->bytes - 1);
    if (claim->kind == TV_DEVICE)
        tv_driver_granted(claim);
    return true;
}

static CUresult settle(const struct request *request, struct tv_claim *claim, CUresult result)
{
    if (result != CUDA_SUCCESS)
        return tv_driver_failed(claim, result);
    return keep(request, claim) ? CUDA_SUCCESS : tv_refuse(claim);
}

/* The whole size is reserved, since the pool may grow by that much whatever it keeps. */
static TV_OUT_OF_LINE CUresult allocate_in_full(struct request *request, struct tv_gpu *gpu)
{
    struct tv_claim claim = claim_for(request, gpu);
    claim.reuses = request->pool && tv_pool_idle(request->pool, claim.gpu) >= request->bytes;
    if (tv_try_admit(&claim))
        return settle(request, &claim, ask_driver(request));
    if (claim.reuses && tv_credit_pool(&claim, request->pool)) {
        CUresult result = ask_driver(request);
        tv_credit_end(&claim);
        if (result != CUDA_SUCCESS)
            return tv_driver_failed(&claim, result);
        if (keep(request, &claim))
            return result;
        tv_credit_withdraw();
        claim = claim_for(request, gpu);
    }
    if (!tv_admit(&claim))
        return tv_refuse(&claim);
    if (claim.reuses)
        tv_credit_trimmed_for(request->bytes);
    return settle(request, &claim, ask_driver(request));
}

static TV_OUT_OF_LINE CUresult settle_covered(struct request *request, struct tv_gpu *gpu,
                                              struct tv_cover cover, CUresult result)
{
    struct tv_claim claim = claim_for(request, gpu);
    claim.cover = cover;
    return settle(request, &claim, result);
}

static TV_IN_LINE CUresult allocate(struct request *request)
{
    struct tv_gpu *gpu = tv_gpu_of_stream(request->named_stream);
    /* A captured allocation takes no memory until its graph is launched. */
    if (!gpu || !request->out || !request->bytes || is_captured(request->named_stream))
        return ask_driver(request);

    /* The pool serves most requests in under a microsecond, which leaves no time for a census. */
    struct tv_cover cover;
    if (request->bytes > TV_POOL_STEP ||
        (request->names_pool && !tv_pool_is_on(gpu, request->pool)) ||
        !tv_cover_if_ample(gpu, TV_POOL_STEP, &cover))
        return allocate_in_full(request, gpu);
    CUresult result = ask_driver(request);
    if (result != CUDA_SUCCESS || !stayed_in_known_chunks(request))
        return settle_covered(request, gpu, cover, result);
    tv_uncover(&cover);
    return result;
}

static CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

CUresult guard_alloc_async(cuMemAllocAsync_fn *real, CUdeviceptr *out, size_t bytes,
                           CUstream stream)
{
    return allocate(&(struct request){false, real, NULL, out, bytes, NULL, stream, stream});
}

CUresult guard_alloc_async_ptsz(cuMemAllocAsync_fn *real, CUdeviceptr *out, size_t bytes,
                                CUstream stream)
{
    return allocate(
        &(struct request){false, real, NULL, out, bytes, NULL, stream, per_thread(stream)});
}

CUresult guard_alloc_from_pool(cuMemAllocFromPoolAsync_fn *real, CUdeviceptr *out, size_t bytes,
                               CUmemoryPool pool, CUstream stream)
{
    struct request request = {true, NULL, real, out, bytes, pool, stream, stream};
    return pool ? allocate(&request) : ask_driver(&request);
}

CUresult guard_alloc_from_pool_ptsz(cuMemAllocFromPoolAsync_fn *real, CUdeviceptr *out,
                                    size_t bytes, CUmemoryPool pool, CUstream stream)
{
    struct request request = {true, NULL, real, out, bytes, pool, stream, per_thread(stream)};
    return pool ? allocate(&request) : ask_driver(&request);
}

/* cuMemFreeAsync also accepts blocks from cuMemAlloc. */
static TV_OUT_OF_LINE CUresult free_unknown(cuMemFreeAsync_fn *real, CUdeviceptr address,
                                            CUstream stream)
{
    struct tv_composite *composite = tv_composite_take(address);
    if (composite)
        return tv_composite_free(composite);
    struct tv_freeing freeing = tv_page_free_begin(address);
    return tv_page_free_end(&freeing, real(address, stream));
}

CUresult guard_free_async(cuMemFreeAsync_fn *real, CUdeviceptr address, CUstream stream)
{
    return is_known(address) ? real(address, stream) : free_unknown(real, address, stream);
}
