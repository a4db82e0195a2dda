/* cuMemAlloc and its kin. */
#include "guard/composite.h"
#include "guard/credit.h"
#include "guard/gpus.h"
#include "guard/hooks.h"
#include "guard/pages.h"
#include "guard/refuse.h"
#include "guard/wsl.h"

#define PITCH_UNIT 512

static bool is_small(const struct tv_claim *claim)
{
    return claim->request <= TV_LARGEST_SHARED;
}

static bool cover(struct tv_claim *claim)
{
    return is_small(claim) && tv_cover_if_ample(claim->gpu, TV_PAGE, &claim->cover);
}

/* A small block most likely goes in a page that is charged already, but may need a new one. */
static bool admit(struct tv_claim *claim)
{
    if (!is_small(claim))
        return tv_admit(claim);
    return tv_try_admit(claim) || tv_credit_page(claim) || tv_admit(claim);
}

/* False if the block may not be kept; it is then freed. */
static bool keep(struct tv_claim *claim, CUdeviceptr *out, uint64_t bytes)
{
    if (is_small(claim) && tv_page_join(*out)) {
        if (claim->reserved)
            tv_settle(claim, 0);
        tv_uncover(&claim->cover);
        return true;
    }
    struct tv_block block = {*out / TV_PAGE, tv_round_up(bytes, TV_PAGE),
                             .context = tv_current_context()};
    if (tv_admit_taken(claim, block.bytes)) {
        tv_block_add(&tv_guard.pages, block, claim);
        return true;
    }
    tv_cuda.cuMemFree_v2(*out);
    tv_settle(claim, 0);
    *out = 0;
    return false;
}

static CUresult settle(struct tv_claim *claim, CUresult result, CUdeviceptr *out, uint64_t bytes)
{
    tv_credit_end(claim);
    if (result == CUDA_SUCCESS)
        return keep(claim, out, bytes) ? CUDA_SUCCESS : tv_refuse(claim);
    if (!tv_driver_refused(claim, result))
        return result;
    return claim->api == TV_API_PLAIN ? tv_composite_rescue(claim, out) : tv_give_up(claim);
}

CUresult guard_mem_alloc(cuMemAlloc_v2_fn *real, CUdeviceptr *out, size_t bytes)
{
    if (!out || !bytes)
        return real(out, bytes);
    struct tv_gpu *sole = tv_sole_gpu();
    struct tv_claim claim =
        tv_claim_for(sole ? sole : tv_current_gpu(), TV_DEVICE, TV_API_PLAIN, bytes, TV_PAGE);
    if (claim.gpu && cover(&claim))
        return settle(&claim, real(out, bytes), out, bytes);
    if (!claim.gpu || (sole && !tv_current_gpu()))
        return real(out, bytes);
    if (tv_guard.options.spill && tv_composite_spill(&claim, out))
        return CUDA_SUCCESS;
    if (!admit(&claim))
        return claim.reason == TV_REASON_BREAKER ? tv_composite_rescue(&claim, out)
                                                 : tv_refuse(&claim);
    return settle(&claim, real(out, bytes), out, bytes);
}

CUresult guard_mem_alloc_pitch(cuMemAllocPitch_v2_fn *real, CUdeviceptr *out, size_t *pitch,
                               size_t width, size_t height, unsigned element)
{
    struct tv_gpu *gpu = tv_current_gpu();
    uint64_t bytes = tv_times(tv_round_up(width, PITCH_UNIT), height);
    if (!gpu || !out || !pitch || !bytes)
        return real(out, pitch, width, height, element);
    struct tv_claim claim = tv_claim_for(gpu, TV_DEVICE, TV_API_NONE, bytes, TV_PAGE);
    if (!cover(&claim) && !admit(&claim))
        return tv_refuse(&claim);
    CUresult result = real(out, pitch, width, height, element);
    return settle(&claim, result, out, result == CUDA_SUCCESS ? *pitch * height : 0);
}

CUresult guard_mem_alloc_managed(cuMemAllocManaged_fn *real, CUdeviceptr *out, size_t bytes,
                                 unsigned flags)
{
    struct tv_gpu *gpu = tv_current_gpu();
    if (!gpu || !out || !bytes)
        return real(out, bytes, flags);
    struct tv_claim claim = tv_claim_for(gpu, TV_MANAGED, TV_API_NONE, bytes, TV_PAGE);
    return admit(&claim) ? settle(&claim, real(out, bytes, flags), out, bytes) : tv_refuse(&claim);
}

/* A pointer that we do not know is still the driver's to judge. */
CUresult guard_mem_free(cuMemFree_v2_fn *real, CUdeviceptr address)
{
    struct tv_composite *composite = tv_composite_take(address);
    if (composite)
        return tv_composite_free(composite);
    struct tv_cover cover;
    if (tv_page_leave(address, &cover))
        return tv_page_left(address, &cover, real(address));
    struct tv_freeing freeing = tv_page_free_begin(address);
    return tv_page_free_end(&freeing, real(address));
}
