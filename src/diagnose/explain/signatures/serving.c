/* vLLM and SGLang, which plan their memory as a share of the card. */
#include "diagnose/explain/signature.h"

#define VLLM .programs = TV_PROGRAM(VLLM)
#define SGLANG .programs = TV_PROGRAM(SGLANG)

/* In "(30.12/31.84 GiB)" one unit serves both figures. */
static void judge_startup(struct tv_case *c)
{
    struct tv_figures *f = &c->f;
    f->free = TV_GIBS(f->free);
    double taken = f->total - f->free;
    TV_SAY(c, "%g x %s = %s was asked for and %s is free: %s short.", f->share, TV_SIZE(f->total),
           TV_SIZE(f->needed), TV_SIZE(f->free), TV_SIZE(f->needed - f->free));
    if (!(taken > TV_GIBS(4) || (taken > TV_GIBS(2) && taken > 0.25 * f->total))) {
        TV_SAY(c, "The %s already in use is what a CUDA context and a desktop take, not a leak.",
               TV_SIZE(taken));
        return;
    }
    tv_decide_also(c, TV_CAUSE_MEMORY_HELD_ELSEWHERE,
                   taken > 0.25 * f->total ? TV_CONFIDENCE_HIGH : TV_CONFIDENCE_MEDIUM);
    TV_SAY(c, "%s - %s = %s was in use before vLLM loaded anything.", TV_SIZE(f->total),
           TV_SIZE(f->free), TV_SIZE(taken));
    /* No share of what is left is likely to hold a model, so the holder has to go. */
    if (taken > 0.5 * f->total)
        c->verdicts[0].confidence = TV_CONFIDENCE_MEDIUM;
}

static void judge_cache_too_small(struct tv_case *c)
{
    const struct tv_figures *f = &c->f;
    TV_SAY(c, "One request of %.0f tokens needs %s of KV cache, and %s is left: %s short.",
           f->length, TV_SIZE(f->needed), TV_SIZE(f->room), TV_SIZE(f->needed - f->room));
}

static void judge_too_few_tokens(struct tv_case *c)
{
    TV_SAY(c, "The KV cache holds %.0f tokens, and one request may have %.0f.", c->f.tokens,
           c->f.length);
}

/* The same line reports a healthy start, with a figure above zero. */
static void judge_cache_room(struct tv_case *c)
{
    const struct tv_figures *f = &c->f;
    if (f->room > 0) {
        tv_dismiss(c);
        return;
    }
    double budget = f->engine_share * f->card_total;
    if (tv_has(budget) && tv_has(f->weights))
        TV_SAY(c, "%g x %s = %s, less %s of weights and %s of working memory, leaves %s.",
               f->engine_share, TV_SIZE(f->card_total), TV_SIZE(budget), TV_SIZE(f->weights),
               TV_SIZE(budget - f->weights - f->room), TV_SIZE(f->room));
    else if (tv_has(f->weights))
        TV_SAY(c, "After %s of weights and the working memory, %s is left for the KV cache.",
               TV_SIZE(f->weights), TV_SIZE(f->room));
    else
        TV_SAY(c, "%s is left for the KV cache.", TV_SIZE(f->room));
    TV_SAY(c, "With no room at all, a shorter context alone may not be enough.");
}

static void judge_mamba_blocks(struct tv_case *c)
{
    TV_SAY(c, "Each of %.0f sequences needs a block of state, and %.0f fit.", c->f.length,
           c->f.sequences);
}

const struct tv_signature tv_signatures_serving[] = {
    {"Free memory on device",
     "[^(]{0,20} \\( %free / $total \\) on startup is less than desired GPU memory utilization \\( "
     "(?=[01](?!\\d)) %share [\\ ,] $needed",
     TV_IS(STARTUP_FREE_MEMORY_CHECK, HIGH), VLLM, .judge = judge_startup},
    {"is less than desired GPU memory utilization", NULL, TV_IS(STARTUP_FREE_MEMORY_CHECK, HIGH),
     VLLM},
    {"UVA is not available", NULL, TV_IS(WSL_UVA_DISABLED, HIGH), VLLM, .marks = TV_MARK(WSL)},
    {"pin_memory=False' as WSL is detected", NULL, TV_HARMLESS, VLLM, .marks = TV_MARK(WSL),
     .meaning = "vLLM's \"pin_memory=False as WSL is detected\" is harmless alone."},

    {"max seq len",
     "\\( %length \\) \\( $needed KV cache is needed which is larger than the available KV cache "
     "memory \\( $room (?: .{0,60}? estimated maximum model length is (?<tokens>\\d[\\d,\\n]*))?",
     TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM, .judge = judge_cache_too_small},
    {"max seq len",
     "\\( %length \\) is larger than the maximum number of tokens that can be stored in KV cache "
     "\\( %tokens",
     TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM, .judge = judge_too_few_tokens},
    {"Available KV cache memory:|reserved for KV Cache is|kv_cache_size=", "$room",
     TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM, .judge = judge_cache_room},
    {"No available memory for the cache blocks|KV cache is needed, which is larger|"
     "larger than the maximum number of tokens that can be stored|Cannot auto-fit "
     "max_model_len|decreasing `max_model_len` when initializing",
     NULL, TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM},
    {"KV cache needed", "only $room", TV_IS(NO_ROOM_FOR_KV_CACHE, MEDIUM), VLLM},
    {"cuda blocks:|GPU blocks:", "0(?![\\d.])", TV_IS(NO_ROOM_FOR_KV_CACHE, MEDIUM), VLLM},
    {"max_num_seqs (", "%length \\) exceeds available Mamba cache blocks \\( %sequences",
     TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM, .judge = judge_mamba_blocks},
    {"Not enough memory. Please try to increase|Loaded weights leave no GPU memory for the KV "
     "cache|"
     "Not enough GPU memory for hybrid|state cache is too small to serve|leaves no room for the "
     "full KV pool|Memory pool size is too small|cannot fit ONE worst-case request",
     NULL, TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), SGLANG,
     .meaning = "After the weights, nothing was left of SGLang's share for its cache."},

    {"Prefill out of memory|Decode out of memory. Try|alloc_req_slots runs out of memory", NULL,
     TV_IS(NO_ROOM_FOR_KV_CACHE, MEDIUM), SGLANG,
     .meaning = "The requests that SGLang was running filled its cache."},
    {"Aborted due to the lack of CPU swap space", NULL, TV_IS(NO_ROOM_FOR_KV_CACHE, HIGH), VLLM,
     .meaning = "The requests that vLLM was running filled its cache, and the RAM that it sets "
                "them aside in."},
    {"bytes available in AlignedAllocator", NULL, TV_IS(PROCESS_CAP_REACHED, HIGH),
     .meaning = "FlashInfer's workspace has a fixed size, and this batch needs more. The card may "
                "have room."},
    {"Decode out of memory happened|KV cache pool is full. Retract|because there is not enough KV "
     "cache space",
     NULL, TV_HARMLESS,
     .meaning = "The engine's KV cache filled, so it put some requests back to wait. That only "
                "costs speed."},

    {"Error in memory profiling. Initial free memory", NULL, TV_IS(MEMORY_HELD_ELSEWHERE, MEDIUM),
     VLLM, .meaning = "Another process freed memory while vLLM measured its own use.",
     .fix = "Start vLLM when the card's other users are steady."},
    {"The memory capacity is unbalanced", NULL, TV_IS(MEMORY_HELD_ELSEWHERE, MEDIUM), SGLANG,
     .meaning = "One of SGLang's GPUs has over 10% less free than another."},
    {"out of memory occurred when warming up", NULL, TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM), VLLM,
     .traits = TV_SHORTAGE, .meaning = "vLLM's warm-up with a full batch did not fit."},
    {"Failed to load model - not enough GPU memory", NULL, TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM),
     VLLM, .traits = TV_SHORTAGE, .marks = TV_MARK(LOADING),
     .meaning = "vLLM ran out of memory while loading the weights."},
    {"Capture cuda graph failed", NULL, TV_SYMPTOM, SGLANG, .traits = TV_WRAPPER,
     .marks = TV_MARK(CAPTURING),
     .meaning = "SGLang could not capture its CUDA graphs, which need memory beyond its share."},
    {"Engine core initialization failed|WorkerProc initialization failed", NULL, TV_SYMPTOM, VLLM,
     .traits = TV_WRAPPER,
     .meaning = "vLLM's last error only points at an earlier one, from EngineCore or a worker."},
    {"CUDA Error:", ".{0,40}? at .{0,120}? cumem_allocator\\.cpp",
     TV_IS(VMM_ALLOCATOR_FAILURE, MEDIUM), VLLM, .traits = TV_SHORTAGE,
     .marks = TV_MARK(SLEEP_MODE),
     .meaning = "The call failed in the allocator that vLLM uses for sleep mode."},

    {"total_gpu_memory", "[(=] $card_total", TV_FACT, VLLM},
    {"Free memory on device", "[^(]{0,20} \\( %free_gibs / $card_total \\)", TV_FACT, VLLM},
    {"gpu_memory_utilization|gpu-memory-utilization",
     "[(=:]? (?=[01](?!\\d)) %engine_share (?! without)", TV_FACT, VLLM},
    {"mem_fraction_static|mem-fraction-static", "[=:]? (?=[01](?!\\d)) %engine_share", TV_FACT,
     SGLANG},
    {"Model loading took|Loading model weights took|model weights take", "$weights", TV_FACT, VLLM},
    {"Available KV cache memory:|reserved for KV Cache is", "$cache", TV_FACT},
    {"Initial free memory", "$_ reserved $cache memory for KV Cache", TV_FACT,
     .marks = TV_MARK(FIXED_CACHE)},
    {"Maximum concurrency for", "%context tokens per request: %concurrency x", TV_FACT},
    {"max_model_len|Using max model len|max_seq_len", "[=:]? (?<context>[1-9]\\d*)", TV_FACT},
    {"Raise --mem-fraction-static above", "%least_share", TV_FACT},
    {0},
};
