/* llama.cpp and Ollama. */
#include "diagnose/explain/signature.h"

#define GGML .programs = TV_PROGRAM(GGML)
#define OLLAMA .programs = TV_PROGRAM(OLLAMA)
#define OF_A_BUFFER TV_IS(GGML_BUFFER_ALLOC_FAILED, HIGH), GGML, .traits = TV_SHORTAGE
#define MAYBE_A_BUFFER TV_MAY_BE(GGML_BUFFER_ALLOC_FAILED, MEDIUM), GGML, .traits = TV_SHORTAGE

/* If the program crashed before it said, the lines before show how far it had got. */
static uint64_t purpose_of(const struct tv_case *c)
{
    return c->f.for_cache > 0                  ? TV_MARK(FOR_CACHE)
           : c->f.for_scratch > 0              ? TV_MARK(FOR_SCRATCH)
           : c->f.for_weights > 0              ? TV_MARK(LOADING)
           : c->near & TV_MARK(BEFORE_SCRATCH) ? TV_MARK(FOR_SCRATCH)
           : c->near & TV_MARK(BEFORE_CACHE)   ? TV_MARK(FOR_CACHE)
           : c->near & TV_MARK(BEFORE_WEIGHTS) ? TV_MARK(LOADING)
                                               : 0;
}

static void judge_buffer(struct tv_case *c)
{
    const struct tv_figures *f = &c->f;
    double card_free = f->device > 0 ? NAN : f->card_free; /* the facts are about the first GPU */
    c->new_marks |= f->device > 0 ? TV_MARK(SEVERAL_GPUS) : 0;
    uint64_t purpose = purpose_of(c);
    c->new_marks |= purpose;
    TV_SAY(c, "The driver refused %s%s.", TV_SIZE(f->request),
           purpose == TV_MARK(FOR_CACHE)     ? " for the KV cache"
           : purpose == TV_MARK(FOR_SCRATCH) ? " of scratch space"
           : purpose == TV_MARK(LOADING)     ? " for the weights"
                                             : "");
    if (c->later & TV_MARK(RETRY))
        TV_SAY(c,
               "The program tried again with a smaller plan; the log shows no start after that.");
    if (tv_has(card_free))
        TV_SAY(c, "The card had %s free when the program started.", TV_SIZE(card_free));
    if (purpose == TV_MARK(LOADING) && f->request < 0.8 * card_free && c->marks & TV_MARK(WINDOWS))
        TV_SAY(c, "That should have been enough, which points at Windows' commit limit.");
}

/* Other programs print the same words. */
static void judge_whose_words(struct tv_case *c)
{
    if (tv_programs_behind(c->programs, 0) & (TV_PROGRAM(GGML) | TV_PROGRAM(UNKNOWN)))
        return;
    tv_decide(c, TV_ROLE_SYMPTOM, TV_CAUSE_UNATTRIBUTED, TV_CONFIDENCE_LOW);
    TV_SAY(c, "cudaMalloc found no room, and the log does not say for how much.");
}

/* Ollama's figure for free memory may date from before it unloaded another model. */
static void judge_loaded(struct tv_case *c)
{
    const struct tv_figures *f = &c->f;
    if (!(f->used > f->card_free + TV_MIBS(256)) || c->programs & TV_PROGRAM(OLLAMA)) {
        tv_dismiss(c);
        return;
    }
    TV_SAY(
        c,
        "llama.cpp loaded %s of weights onto a card with %s free, so at least %s is in system RAM.",
        TV_SIZE(f->used), TV_SIZE(f->card_free), TV_SIZE(f->used - f->card_free));
}

static void judge_pinning(struct tv_case *c)
{
    TV_SAY(c,
           "llama.cpp could not pin %s of host memory. It goes on with ordinary memory, so "
           "alone this only costs speed.",
           TV_SIZE(c->f.request));
}

/* The lines after the failure say which buffer it was. */
#define WHICH_BUFFER                                                                              \
    "(?= .{0,360}? (?: (?<for_cache>buffer for (?:kv|rs) cache | llama_kv_cache_init) | "         \
    "(?<for_scratch>ggml_gallocr_reserve_n | compute (?:pp|tg)? buffers) | (?<for_weights>error " \
    "loading model | unable to allocate) ) )?"
#define BACKENDS(words) words " CUDA|" words " Vulkan|" words " ROCm|" words " SYCL"
#define IN_CALL(calls) ".{0,40}? current device: .{0,300}? (?:" calls ")\\("

const struct tv_signature tv_signatures_ggml[] = {
    {"allocating",
     "$request on device %device : (?:cuda|hip)Malloc failed (?::out of memory)?" WHICH_BUFFER,
     OF_A_BUFFER, .judge = judge_buffer},
    {"Device memory allocation of size", "%request failed" WHICH_BUFFER, OF_A_BUFFER,
     .marks = TV_MARK(VULKAN), .judge = judge_buffer},
    {"allocateMemory: ErrorOutOfDeviceMemory|ggml_vulkan: ErrorOutOfDeviceMemory|Requested buffer "
     "size exceeds device",
     NULL, MAYBE_A_BUFFER, .marks = TV_MARK(VULKAN)},
    {BACKENDS("unable to allocate"), "\\d+ buffer", OF_A_BUFFER, .marks = TV_MARK(LOADING)},
    {BACKENDS("failed to allocate"), "\\d+ buffer", OF_A_BUFFER},
    {"cudaMalloc failed: out of memory", NULL, TV_IS(GGML_BUFFER_ALLOC_FAILED, HIGH),
     .traits = TV_SHORTAGE, .judge = judge_whose_words},
    {"failed to allocate buffer for kv cache|failed to allocate buffer for rs "
     "cache|llama_kv_cache_init() failed",
     NULL, MAYBE_A_BUFFER, .marks = TV_MARK(FOR_CACHE)},
    {"failed to allocate compute buffers|failed to allocate compute pp buffers|failed to allocate "
     "compute tg buffers|failed to allocate the compute buffer",
     NULL, MAYBE_A_BUFFER, .marks = TV_MARK(FOR_SCRATCH)},
    {"unable to allocate backend buffer|error loading model: failed to allocate buffer", NULL,
     MAYBE_A_BUFFER, .marks = TV_MARK(LOADING)},
    {"data != NULL && \"failed to allocate buffer", NULL, MAYBE_A_BUFFER},
    {"memory layout cannot be allocated|insufficient memory - required allocations|unable to load "
     "full model on GPU",
     NULL, MAYBE_A_BUFFER},
    {"failed to allocate|failed to register", "$request of pinned memory (?::out of memory)?",
     TV_IS(PINNED_MEMORY_LIMIT, MEDIUM), .traits = TV_SURVIVABLE | TV_RETRIED,
     .judge = judge_pinning, GGML},

    {"ggml_vulkan: Failed to allocate pinned memory", "(?: \\( [^)]{0,80} \\) )?",
     TV_IS(PINNED_MEMORY_LIMIT, MEDIUM), GGML, .traits = TV_SURVIVABLE | TV_RETRIED,
     .marks = TV_MARK(VULKAN),
     .meaning = "llama.cpp goes on with ordinary memory, so alone this only costs speed."},
    {"CUDA error:", IN_CALL("cuMemAddressReserve"), TV_IS(VMM_ALLOCATOR_FAILURE, HIGH),
     .marks = TV_MARK(ADDRESSES),
     .meaning = "llama.cpp's scratch pool could not reserve its 32 GiB of addresses. That takes no "
                "memory, so a smaller model will not help.",
     GGML},
    {"cuMemAddressReserve(&pool_addr", NULL, TV_IS(VMM_ALLOCATOR_FAILURE, HIGH),
     .marks = TV_MARK(ADDRESSES),
     .meaning = "llama.cpp's scratch pool could not reserve its 32 GiB of addresses. That takes no "
                "memory, so a smaller model will not help.",
     GGML},
    {"CUDA error:", IN_CALL("cuMemCreate|cuMemMap|cuMemSetAccess"),
     TV_IS(VMM_ALLOCATOR_FAILURE, MEDIUM), .traits = TV_SHORTAGE,
     .meaning = "llama.cpp's scratch pool could not grow, most often because the buffers left it "
                "no room.",
     GGML},
    {"CUDA error:", IN_CALL("cudaMallocHost|cudaHostRegister|cudaHostAlloc"),
     TV_IS(PINNED_MEMORY_LIMIT, HIGH), .meaning = "The call that failed asks for pinned memory.",
     GGML},
    {"CUDA error: out of memory", IN_CALL("cudaMemGetInfo|cudaSetDevice"),
     TV_MAY_BE(MEMORY_HELD_ELSEWHERE, MEDIUM), .traits = TV_SHORTAGE,
     .meaning = "The call that failed takes nothing but a CUDA context, so that GPU was full "
                "beforehand. llama.cpp opens every GPU that it can see.",
     GGML},

    {"vk::DeviceLostError|: ErrorDeviceLost", NULL, TV_MAY_BE(GPU_LOST, MEDIUM),
     .marks = TV_MARK(VULKAN),
     .meaning = "The Vulkan driver reset the card, most often because one piece of work outlasted "
                "its time limit."},
    {"failed to find free space in the KV cache|could not find a KV slot", NULL, TV_HARMLESS, GGML,
     .meaning = "The requests filled llama.cpp's context, which has a fixed size: the card did not "
                "run out. A larger `-c` or fewer slots (`-np`) make room."},
    {"CUDA error: the resource allocation failed", NULL, TV_SYMPTOM, GGML, .traits = TV_SHORTAGE,
     .meaning = "The buffers left cuBLAS no room for its own memory."},
    {"CUDA0 model buffer size =", "$used", TV_IS(SYSMEM_FALLBACK, MEDIUM), .judge = judge_loaded,
     GGML},
    {"Failed to create llama_context|failed to create context with model", NULL, TV_SYMPTOM, GGML,
     .meaning =
         "The weights loaded and the context did not, most often for lack of room for its cache."},
    {"llama runner process has terminated|model runner has unexpectedly stopped|llama runner "
     "process no longer running|llama-server process has terminated",
     NULL, TV_SYMPTOM, OLLAMA, .traits = TV_WRAPPER,
     .meaning = "Ollama's runner died. The server's own log says why: `journalctl -u ollama`, "
                "`docker logs` or server.log."},
    {"insufficient VRAM to load any model layers|gpu has too little memory to allocate any layers",
     NULL, TV_HARMLESS, OLLAMA,
     .meaning = "Ollama found no room on the card for a layer, so the model runs on the CPU. A "
                "shorter context (`num_ctx`) or a smaller model brings it back."},

    {"loading model tensors", NULL, TV_FACT, .marks = TV_MARK(BEFORE_WEIGHTS)},
    {"freq_scale =", NULL, TV_FACT, .marks = TV_MARK(BEFORE_CACHE)},
    {"KV self size|llama_kv_cache: size|llama_kv_cache_unified: size", NULL, TV_FACT,
     .marks = TV_MARK(BEFORE_SCRATCH)},
    {"ggml_gallocr_reserve_n", "(?:_impl)? : failed", TV_FACT, .marks = TV_MARK(FOR_SCRATCH)},
    {"using device CUDA0|using device Vulkan0|using device ROCm0", ".{0,100}? - $card_free free",
     TV_FACT},
    {"memory.available=", "\\[? $card_free", TV_FACT, OLLAMA},
    {"n_layer =|layers.model=", "(?<layers>\\d+)", TV_FACT},
    {"offloaded", "(?<offloaded>\\d+) / \\d+ layers to GPU", TV_FACT},
    {"n_ctx =|--ctx-size", "(?<context>[1-9]\\d*)", TV_FACT},
    {"n_ctx_train =", "(?<trained_context>\\d+)", TV_FACT},
    {"n_embd_k_gqa =", "(?<cache_width>\\d+)", TV_FACT},
    {"current device:", "[1-9]", TV_FACT, .marks = TV_MARK(SEVERAL_GPUS)},
    {"pipeline parallelism enabled", NULL, TV_FACT, .marks = TV_MARK(PIPELINED)},
    {"msg=\"inference compute|msg=\"gpu memory", ".{0,300}? available= $card_free", TV_FACT,
     OLLAMA},
    {"n_expert =", "[1-9]", TV_FACT, .marks = TV_MARK(EXPERTS)},
    {"CUDA0 model buffer size =|Vulkan0 model buffer size =|ROCm0 model buffer size =", "$weights",
     TV_FACT},
    {0},
};
