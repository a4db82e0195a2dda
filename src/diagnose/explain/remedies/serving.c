/* Engines that plan their memory as a share of the card. */
#include "diagnose/explain/remedies/shorthand.h"

#define NO_CACHE CAUSE(NO_ROOM_FOR_KV_CACHE)
#define OVER_SHARE (TOO_BIG | CAUSE(WINDOWS_REFUSED_ALLOCATION) | CAUSE(MEMORY_HELD_ELSEWHERE))
#define SGLANG_ARGS .source = "SGLang: sglang/srt/server_args.py and arg_groups"
#define TRAINERS_VLLM .source = "Unsloth: unsloth/models/loader.py; TRL: trl/trainer/grpo_config.py"
#define VERL_CONFIG .source = "verl: verl/trainer/config"
#define TGI_ARGS .source = "TGI: launcher/src/main.rs"

/* The cache is made last, so its size plays no part in an earlier failure. */
#define AFTER_CACHE .unless = (IS(LOADING) | IS(PROFILING) | IS(FIXED_CACHE))

#define SMALL_WORKSPACE .sign = "available in AlignedAllocator"

#define OLDER_ENGINE .source = "vLLM 0.10: vllm/envs.py", .unless = IS(LOADING), .joins = true
#define ON_OLDER_ENGINE "V0 LLM engine|VLLM_USE_V1=0|in determine_num_available_blocks|vllm/worker/"
#define OF_LATER_RELEASES "(EngineCore pid|(EngineCore_DP|configuration/conserving_memory"

static bool hides_vllms_version(const struct tv_situation *s)
{
    return s->setting->versions[TV_PROGRAM_VLLM] == 0 && s->setting->programs & FOR(VLLM);
}

static bool has_startup_figures(const struct tv_situation *s)
{
    return tv_has(s->f.share);
}

static bool has_vllm(const struct tv_situation *s)
{
    return s->programs & FOR(VLLM);
}

static bool cache_is_empty(const struct tv_situation *s)
{
    return !(s->f.room > 0 || s->f.tokens > 0);
}

static bool deficit_dwarfs_the_model(const struct tv_situation *s)
{
    return -s->f.room > 2 * s->f.weights && -s->f.room > TV_GIBS(8);
}

const struct tv_remedy tv_remedies_serving[] = {
    {CAUSE(STARTUP_FREE_MEMORY_CHECK), ANY, ON(SHARE),
     "Set `--gpu-memory-utilization {free_share}`, which leaves room under what is free for graphs "
     "and sampling.",
     VLLM_ARGS},
    {CAUSE(MEMORY_HELD_ELSEWHERE), FOR(VLLM), ON(SHARE),
     "If the model fits in what is free, set `--gpu-memory-utilization {free_share}`.", VLLM_ARGS,
     .holds = has_startup_figures},

    {CAUSE(PROCESS_CAP_REACHED), FOR(SGLANG), ON(CAUSE),
     "Enlarge FlashInfer's workspace: `SGLANG_FLASHINFER_WORKSPACE_SIZE=1073741824`.",
     .source = "SGLang: sglang/srt/environ.py", SMALL_WORKSPACE},
    {CAUSE(PROCESS_CAP_REACHED), ANY, ON(CAUSE),
     "Enlarge FlashInfer's workspace: in vLLM `VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE=1073741824`, "
     "and elsewhere the "
     "buffer that its wrapper is given. Or run fewer requests at once.",
     .source = "vLLM: vllm/envs.py", SMALL_WORKSPACE},
    {NO_CACHE, FOR(VLLM), ON(WORK),
     "Run fewer requests at once (`--max-num-seqs 16`, and a lower `n` or `best_of`), or raise "
     "--swap-space.",
     .source = "vLLM 0.10: vllm/engine/arg_utils.py", .sign = "lack of CPU swap space"},

    {TOO_BIG, FOR(UNSLOTH) | FOR(TRAINER), ON(SHARE),
     "vLLM shares the card with the training, so give it less: Unsloth's `gpu_memory_utilization`, "
     "or TRL's `vllm_gpu_memory_utilization`.",
     TRAINERS_VLLM, .holds = has_vllm},
    {TOO_BIG, FOR(UNSLOTH), ON(SCRATCH),
     "Shorten `max_seq_length`, pass `load_in_4bit=True` or use a smaller model, and train on less "
     "at a time (`per_device_train_batch_size`, `num_generations`).",
     UNSLOTH_TRAINING, .holds = has_vllm},
    {NO_CACHE, FOR(UNSLOTH) | FOR(TRAINER), ON(SHARE),
     "Shorten the sequences (`max_seq_length`), or give vLLM more of the card: Unsloth's "
     "`gpu_memory_utilization`, or TRL's `vllm_gpu_memory_utilization`.",
     TRAINERS_VLLM},
    {TOO_BIG, FOR(VERL), ON(SHARE),
     "The rollout engine shares the card with the training, so give it less: lower "
     "`actor_rollout_ref.rollout.gpu_memory_utilization`.",
     VERL_CONFIG},
    {TOO_BIG, FOR(VERL), ON(SCRATCH),
     "Train on less at a time (the actor's `ppo_micro_batch_size_per_gpu`, shorter sequences), and "
     "turn on `param_offload` and `optimizer_offload` in its fsdp_config.",
     VERL_CONFIG},

    {NO_CACHE, FOR(VLLM), ON(HOLDER),
     "Far more is missing than the model explains. vLLM counts what another process takes during "
     "its start as its own, so start them one at a time, or size the cache yourself with "
     "--kv-cache-memory-bytes.",
     VLLM_ARGS, .holds = deficit_dwarfs_the_model, .unless = IS(MULTIMODAL),
     .since = TV_VERSION(0, 10, 2), .second = true},
    {NO_CACHE, FOR(VLLM), ON(WORK), "Set `--max-num-seqs {fitting_sequences}`.", VLLM_ARGS},
    {NO_CACHE, FOR(VLLM), ON(CONTEXT), "Shorten the context: `--max-model-len {cached_context}`.",
     VLLM_ARGS},
    {NO_CACHE, FOR(VLLM), ON(SHARE),
     "Raise vLLM's share and shorten the context: `--gpu-memory-utilization {higher_share} "
     "--max-model-len {short_context}`.",
     VLLM_ARGS, .holds = cache_is_empty},
    {NO_CACHE, FOR(VLLM), ON(SHARE),
     "Raise vLLM's share: `--gpu-memory-utilization {higher_share}`.", VLLM_ARGS},
    {NO_CACHE, FOR(VLLM), ON(SHARE),
     "Raise vLLM's share, and do without what needs room beside it: `--gpu-memory-utilization "
     "{eager_share} --enforce-eager --max-num-seqs 16 --max-model-len {short_context}`.",
     VLLM_ARGS, .holds = cache_is_empty},
    {NO_CACHE, FOR(VLLM), ON(SHARE),
     "Raise vLLM's share, and do without what needs room beside it: `--gpu-memory-utilization "
     "{eager_share} --enforce-eager --max-num-seqs 16`.",
     VLLM_ARGS},
    {OVER_SHARE, FOR(VLLM), ON(SHARE),
     "Let vLLM take less for its cache: `--gpu-memory-utilization {lower_share} --max-model-len "
     "{context_after_cut}`.",
     VLLM_ARGS, AFTER_CACHE},
    {OVER_SHARE, FOR(VLLM), ON(SHARE),
     "Let vLLM take less for its cache, which fills whatever share it is given: "
     "`--gpu-memory-utilization {lower_share}`.",
     VLLM_ARGS, AFTER_CACHE},
    {OVER_SHARE, FOR(VLLM), ON(SHARE),
     "Give the cache less: `--kv-cache-memory-bytes {smaller_cache}`.", VLLM_ARGS,
     .when = IS(FIXED_CACHE)},
    {CAUSE(PROCESS_CAP_REACHED), ENGINES, ON(CAUSE),
     "The weights alone pass the limit, and the log does not say by how much: `truevram fit MODEL` "
     "gives the size. Set the limit to that, or remove it.",
     .source = "truevram: docs/fit.md", .when = IS(LOADING)},
    {TOO_BIG, FOR(VLLM), ON(MODEL),
     "The weights do not fit, so no utilisation will help. Use a quantised (AWQ, GPTQ, FP8) or "
     "smaller model, spread it with `--tensor-parallel-size N`, or keep part in RAM with "
     "`--cpu-offload-gb N`. `truevram fit MODEL` says what is needed.",
     VLLM_ARGS, .when = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(SCRATCH),
     "Cut the working memory: `--max-num-seqs 16 --max-model-len {short_context} --enforce-eager`, "
     "and allow fewer images with `--limit-mm-per-prompt`.",
     VLLM_ARGS, .when = IS(MULTIMODAL), .unless = IS(LOADING)},
    {TOO_BIG, FOR(VLLM), ON(SCRATCH),
     "vLLM does not plan for the log-probabilities of prompts. Have it work out fewer at once: "
     "`--enable-chunked-prefill --max-num-batched-tokens 512 --max-num-seqs 16`.",
     VLLM_ARGS,
     .sign = "in _get_prompt_logprobs|in compute_prompt_logprobs|in _get_logprobs|in get_logprobs",
     .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(SCRATCH),
     "Cut the working memory: `--max-num-seqs 16 --max-model-len {short_context} --enforce-eager`, "
     "and a lower `--max-num-batched-tokens`. That wins a few GiB at most; past it, only a "
     "quantised model or more GPUs will do.",
     VLLM_ARGS, .in_use = "enforce_eager=True|enforce_eager: True", .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(SCRATCH),
     "Cut the working memory: `--max-num-seqs 16 --max-model-len {short_context}`, and a lower "
     "`--max-num-batched-tokens`. That wins a few GiB at most; past it, only a quantised model or "
     "more GPUs will do.",
     VLLM_ARGS, .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(MODEL),
     "Use a quantised or smaller model, or more GPUs with `--tensor-parallel-size N`; `truevram "
     "fit MODEL` says what fits.",
     VLLM_ARGS, .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(ENGINE),
     "This release also has an older engine, which needs less beside the weights: `VLLM_USE_V1=0`.",
     OLDER_ENGINE, .in_use = ON_OLDER_ENGINE, .since = TV_VERSION(0, 8, 0),
     .before = TV_VERSION(0, 11, 0)},
    {TOO_BIG | NO_CACHE, FOR(VLLM), ON(ENGINE),
     "On vLLM 0.8 to 0.10, `VLLM_USE_V1=0` selects an older engine that needs less.", OLDER_ENGINE,
     .in_use = ON_OLDER_ENGINE "|" OF_LATER_RELEASES, .holds = hides_vllms_version},
    {NO_CACHE, FOR(VLLM), ON(NONE), "Halve the cache's size: `--kv-cache-dtype fp8`.", VLLM_ARGS,
     .in_use = "kv_cache_dtype=fp8|kv_cache_dtype: fp8"},

    {CAUSE(MEMORY_HELD_ELSEWHERE), FOR(SGLANG), ON(MODEL),
     "If the model fits in what the fullest GPU has free, skip this check: "
     "`SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK=0`.",
     .source = "SGLang 1.0: sglang/srt/environ.py", .sign = "memory capacity is unbalanced"},
    {NO_CACHE, FOR(SGLANG), ON(SHARE),
     "Raise SGLang's share: `--mem-fraction-static {higher_share}`.", SGLANG_ARGS},
    {NO_CACHE, FOR(SGLANG), ON(WORK), "Run fewer requests at once: `--max-running-requests 16`.",
     SGLANG_ARGS,
     .sign = "Prefill out of memory|Decode out of memory|alloc_req_slots runs "
             "out|max_mamba_cache_size|SWA pool cap"},
    {OVER_SHARE, FOR(SGLANG), ON(SHARE),
     "Let SGLang take less for its cache: `--mem-fraction-static {lower_share}`.", SGLANG_ARGS,
     .unless = IS(LOADING)},
    {TOO_BIG, FOR(SGLANG), ON(SCRATCH),
     "Capture fewer CUDA graphs: `--cuda-graph-max-bs 16`, or none with `--disable-cuda-graph`.",
     SGLANG_ARGS, .when = IS(CAPTURING), .before = TV_VERSION(0, 5, 14)},
    {TOO_BIG, FOR(SGLANG), ON(SCRATCH),
     "Capture fewer CUDA graphs: `--cuda-graph-max-bs-decode 16`, or none with "
     "`--disable-cuda-graph`.",
     SGLANG_ARGS, .when = IS(CAPTURING), .before = TV_VERSION(1, 0, 0)},
    {TOO_BIG, FOR(SGLANG), ON(SCRATCH),
     "Capture fewer CUDA graphs: `--cuda-graph-max-bs-decode 16`, or none with "
     "`--disable-decode-cuda-graph --disable-prefill-cuda-graph`. Older releases call these "
     "--cuda-graph-max-bs and --disable-cuda-graph.",
     SGLANG_ARGS, .when = IS(CAPTURING)},
    {TOO_BIG, FOR(SGLANG), ON(WORK),
     "Do less in a step: `--chunked-prefill-size 2048 --max-running-requests 16`.", SGLANG_ARGS,
     .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(SGLANG), ON(MODEL),
     "Use a quantised or smaller model, more GPUs with `--tp-size N`, or a shorter "
     "`--context-length`; `truevram fit MODEL --engine sglang` says what fits.",
     SGLANG_ARGS},

    {TOO_BIG | NO_CACHE, FOR(TGI), ON(WORK),
     "Do less in a step: `--max-batch-prefill-tokens 2048 --max-input-tokens 2047 "
     "--max-total-tokens 3072`, or lower `--cuda-memory-fraction`.",
     TGI_ARGS, .unless = IS(LOADING)},
    {TOO_BIG | NO_CACHE, FOR(TGI), ON(MODEL),
     "Use a smaller model, more GPUs with `--num-shard N`, or `--quantize`.", TGI_ARGS},
    {TOO_BIG, FOR(LMDEPLOY), ON(SHARE),
     "Let LMDeploy take less for its cache: `--cache-max-entry-count 0.2`, and a shorter "
     "`--session-len`.",
     .source = "LMDeploy: lmdeploy/cli/utils.py"},
    {TOO_BIG | NO_CACHE, FOR(TENSORRT_LLM), ON(WORK),
     "Lower `max_batch_size`, `max_num_tokens` and `max_seq_len`, and the cache's "
     "`free_gpu_memory_fraction`.",
     .source = "TensorRT-LLM manual: Memory usage"},

    {TOO_BIG, FOR(EXLLAMA), ON(WORK),
     "Shorten the context (`max_seq_len`, and the cache's size with it), quantise the cache "
     "(`cache_mode: Q4`), and lower `chunk_size`.",
     .source = "ExLlamaV2: exllamav2/config.py; TabbyAPI: config_sample.yml"},
    {TOO_BIG, FOR(EXLLAMA), ON(MODEL),
     "Use a quant with fewer bits per weight, or offload experts to the CPU "
     "(`cpu_moe_offload_layers`). With several GPUs, raise `gpu_split` if it adds up to less than "
     "they have; if the first one is full, give it less there, or raise `autosplit_reserve`.",
     .source = "ExLlamaV2: exllamav2/model_init.py; TabbyAPI: config_sample.yml"},
    {0},
};
