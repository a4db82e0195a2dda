/* llama.cpp, and the programs that are built on it or on its ggml. */
#include "diagnose/explain/remedies/shorthand.h"

#define OWN_FLAGS \
    (FOR(OLLAMA) | FOR(LLAMA_CPP_PYTHON) | FOR(KOBOLDCPP) | FOR(WHISPER_CPP) | FOR(SD_CPP))
#define IN_LLAMA_CPP LLAMA_ARGS, .not_programs = OWN_FLAGS
#define BINDING .source = "llama-cpp-python: llama_cpp/llama.py"
#define SD_ARGS .source = "stable-diffusion.cpp: examples/common/common.cpp"
#define FLASH_IS_ON                                                                           \
    .in_use = "flash_attn = 1|flash_attn = enabled|Flash Attention was auto, set to enabled|" \
              "OLLAMA_FLASH_ATTENTION:true|FlashAttention:true|FlashAttention:Enabled"

#define LARGE_BATCH(words) words " 2048|" words " 4096|" words " 8192|" words " 16384"

/* The build from which -fa takes a value. */
#define FLASH_TAKES_VALUE TV_VERSION(6325, 0, 0)

/* The oldest builds that were seen to have each flag. */
#define HAS_MMPROJ_OFFLOAD TV_VERSION(5649, 0, 0)
#define HAS_CPU_MOE TV_VERSION(6191, 0, 0)

/* From this release llama.cpp places Ollama's layers, and OLLAMA_GPU_OVERHEAD has no say in it. */
#define RUNS_LLAMA_SERVER TV_VERSION(0, 30, 0)
#define FEWER_IN_OLLAMA "Put fewer layers on the GPU: `/set parameter num_gpu {gpu_layers}`, or "
#define OLLAMAS_ESTIMATES                                                                      \
    "Ollama's estimates change between versions: upgrade it, or downgrade if an update broke " \
    "this."

#define FEWER_LAYERS                                                                             \
    "Put fewer layers on the GPU (`-ngl {gpu_layers}`; 0 leaves them all to the CPU), or use a " \
    "smaller model or quantisation."

#define SMALLER_BLOCKS                                                                        \
    "If the card has room, its Vulkan driver may refuse large blocks. Ask for smaller ones: " \
    "`GGML_VK_FORCE_MAX_ALLOCATION_SIZE=1073741824`. A shorter context and a smaller batch "  \
    "shrink those that cannot be split.",                                                     \
        .source = "llama.cpp: ggml/src/ggml-vulkan/ggml-vulkan.cpp", .when = IS(VULKAN)

static bool shows_ollamas_version(const struct tv_situation *s)
{
    return s->setting->versions[TV_PROGRAM_OLLAMA] > 0;
}

/* Vulkan drivers promise blocks of 2 or 4 GiB, and some cannot give what they promise. */
static bool block_is_near_the_most(const struct tv_situation *s)
{
    return s->f.request > TV_GIBS(1.9) && s->f.request <= TV_GIBS(4);
}

const struct tv_remedy tv_remedies_ggml[] = {
    {TV_BARE_SHORTAGE, ANY, ON(NONE),
     "ggml sized one of its own pools too small, which no free memory cures. Upgrade the program; "
     "until then, use a smaller batch, a shorter context or a lower resolution.",
     .sign =
         "not enough space in the context's|not enough space in the scratch|out of free blocks"},

    {USE_LESS, FOR(WHISPER_CPP), ON(MODEL),
     "Use a smaller or quantised model (medium, small, q5_0), or the CPU with `--no-gpu`.",
     .source = "whisper.cpp: examples/cli/cli.cpp"},
    {USE_LESS, FOR(SD_CPP), ON(WORK),
     "Add `--vae-tiling --diffusion-fa`, or use a lower resolution.", SD_ARGS},
    {USE_LESS, FOR(SD_CPP), ON(MODEL),
     "Keep weights in RAM with `--offload-to-cpu`, run the text encoder there with `--backend "
     "te=cpu` (formerly --clip-on-cpu), or use a quantised model.",
     SD_ARGS},

    {USE_LESS, FOR(OLLAMA), ON(CONTEXT),
     "Shorten the context: `/set parameter num_ctx {ggml_context}`, or OLLAMA_CONTEXT_LENGTH on "
     "the server. OLLAMA_NUM_PARALLEL=1, OLLAMA_FLASH_ATTENTION=1 and a lower `num_batch` shrink "
     "the same buffers.",
     OLLAMA_OPTIONS, .when = IS(FOR_CACHE) | IS(FOR_SCRATCH)},
    {USE_LESS, FOR(OLLAMA), ON(MODEL),
     FEWER_IN_OLLAMA "OLLAMA_GPU_OVERHEAD=1073741824 on the server. " OLLAMAS_ESTIMATES,
     OLLAMA_OPTIONS, .before = RUNS_LLAMA_SERVER},
    {USE_LESS, FOR(OLLAMA), ON(MODEL),
     FEWER_IN_OLLAMA "LLAMA_ARG_FIT_TARGET=2048 on the server. " OLLAMAS_ESTIMATES, OLLAMA_OPTIONS,
     .holds = shows_ollamas_version},
    {USE_LESS, FOR(OLLAMA), ON(MODEL),
     FEWER_IN_OLLAMA "LLAMA_ARG_FIT_TARGET=2048 on the server (before 0.30, "
                     "OLLAMA_GPU_OVERHEAD=1073741824). " OLLAMAS_ESTIMATES,
     OLLAMA_OPTIONS},
    {USE_LESS, FOR(OLLAMA), ON(CONTEXT),
     "Shorten the context (`/set parameter num_ctx {ggml_context}`), set OLLAMA_NUM_PARALLEL=1, "
     "OLLAMA_FLASH_ATTENTION=1 and OLLAMA_KV_CACHE_TYPE=q8_0 on the server, or use a smaller "
     "model. Unload other models (`ollama stop`, or restart the server), and close other programs: "
     "what is off the card needs free RAM.",
     OLLAMA_OPTIONS},
    {USE_LESS, FOR(OLLAMA), ON(HOLDER),
     "Keep one model loaded at a time (`ollama ps`, `ollama stop`, OLLAMA_MAX_LOADED_MODELS=1), "
     "and stop other programs on the card.",
     OLLAMA_OPTIONS},

    {USE_LESS, FOR(LLAMA_CPP_PYTHON), ON(MODEL),
     "Put fewer layers on the GPU: `n_gpu_layers={gpu_layers}`. Close one model before loading the "
     "next.",
     BINDING},
    {USE_LESS, FOR(LLAMA_CPP_PYTHON), ON(CONTEXT),
     "Shorten the context (`n_ctx={ggml_context}`), lower `n_batch`, and pass `flash_attn=True`.",
     BINDING},
    {USE_LESS, FOR(KOBOLDCPP), ON(MODEL),
     "Put fewer layers on the GPU: `--gpulayers {gpu_layers}`.",
     .source = "KoboldCpp: koboldcpp.py"},
    {USE_LESS, FOR(KOBOLDCPP), ON(CONTEXT),
     "Shorten the context (`--contextsize {ggml_context}`), lower `--batchsize` (formerly "
     "--blasbatchsize), and have flash attention on.",
     .source = "KoboldCpp: koboldcpp.py"},

    {USE_LESS, FOR(GGML), ON(CONTEXT),
     "Shorten the context: `-c {ggml_context}`. The KV cache shrinks in proportion; `-ctk q8_0 "
     "-ctv q8_0` halves it, and `--no-kv-offload` keeps it in RAM.",
     IN_LLAMA_CPP, .elsewhere = "In Ollama the context is `num_ctx`.", .when = IS(FOR_CACHE)},
    {USE_LESS, FOR(GGML) | FOR(LLAMA_CPP), ON(SCRATCH),
     "Shrink the scratch space with flash attention and a smaller batch: `-fa -ub 128`. A shorter "
     "context (`-c`) and fewer slots (`-np 1`) shrink it too.",
     IN_LLAMA_CPP, FLASH_IS_ON, .when = IS(FOR_SCRATCH), .before = FLASH_TAKES_VALUE},
    {USE_LESS, FOR(GGML), ON(SCRATCH),
     "Shrink the scratch space with flash attention and a smaller batch: `-fa on -ub 128`. A "
     "shorter context (`-c`) and fewer slots (`-np 1`) shrink it too.",
     IN_LLAMA_CPP, FLASH_IS_ON, .elsewhere = "In Ollama, lower `num_batch` and `num_ctx`.",
     .when = IS(FOR_SCRATCH)},
    {USE_LESS, FOR(GGML), ON(SCRATCH),
     "Shrink the scratch space with a smaller batch and context: `-ub 128 -c {ggml_context}`.",
     IN_LLAMA_CPP, .when = IS(FOR_SCRATCH)},
    {USE_LESS, FOR(GGML), ON(SCRATCH),
     "Go back to the default batch, `-ub 512`: the scratch space grows with it.", IN_LLAMA_CPP,
     .sign = LARGE_BATCH("-ub") "|" LARGE_BATCH("--ubatch-size") "|" LARGE_BATCH("n_ubatch ="),
     .unless = IS(LOADING) | IS(FOR_CACHE)},
    {USE_LESS, FOR(GGML), ON(NONE),
     "Pipelining keeps four copies of that space. Use a build made with `cmake "
     "-DGGML_SCHED_MAX_COPIES=1`, or put fewer layers on the GPUs (`-ngl`), which turns it off.",
     .source = "llama.cpp: ggml/CMakeLists.txt", .not_programs = OWN_FLAGS, .when = IS(PIPELINED),
     .unless = IS(LOADING) | IS(FOR_CACHE)},
    {USE_LESS, FOR(GGML) | FOR(LLAMA_CPP), ON(NONE),
     "Keep the vision model on the CPU: `--no-mmproj-offload`.", IN_LLAMA_CPP,
     .in_use = "CLIP using CPU backend", .when = IS(MULTIMODAL), .unless = IS(LOADING),
     .since = HAS_MMPROJ_OFFLOAD},
    {TV_BARE_SHORTAGE | CAUSE(VMM_ALLOCATOR_FAILURE), FOR(GGML), ON(MODEL),
     "llama.cpp placed the layers itself, and left too little free. Raise its margin with "
     "`--fit-target 2048`, or put fewer layers on the GPU (`-ngl`).",
     IN_LLAMA_CPP, .sign = "fitting params to device memory", .in_use = "failed to fit params",
     .unless = IS(ADDRESSES)},
    {USE_LESS, FOR(GGML) | FOR(LLAMA_CPP), ON(MODEL),
     "Put fewer layers on the GPU: `-ngl {gpu_layers}`. For a model with experts like this one it "
     "is faster to keep those in RAM, with `--n-cpu-moe N`.",
     IN_LLAMA_CPP, .when = IS(EXPERTS), .since = HAS_CPU_MOE},
    {USE_LESS, FOR(GGML), ON(MODEL),
     "Put fewer layers on the GPU: `-ngl {gpu_layers}`, or give the full GPU less with "
     "`--tensor-split`, or leave it out with CUDA_VISIBLE_DEVICES.",
     IN_LLAMA_CPP, .when = IS(SEVERAL_GPUS)},
    {USE_LESS, FOR(GGML), ON(MODEL),
     "Put fewer layers on the GPU (`-ngl {gpu_layers}`), or use a smaller model or quantisation. "
     "An integrated GPU shares the RAM, so there try the CPU alone, with `--device none`.",
     IN_LLAMA_CPP, .elsewhere = "In Ollama the setting is `num_gpu`.", .when = IS(VULKAN)},
    {USE_LESS, FOR(GGML), ON(MODEL),
     FEWER_LAYERS " With several GPUs, give the full one less with `--tensor-split`.", IN_LLAMA_CPP,
     .elsewhere = "In Ollama the setting is `num_gpu`.",
     .in_use = "found 1 CUDA device|found 1 ROCm device"},
    {USE_LESS, FOR(GGML), ON(MODEL), FEWER_LAYERS, IN_LLAMA_CPP,
     .elsewhere = "In Ollama the setting is `num_gpu`."},
    {USE_LESS, FOR(GGML), ON(CONTEXT),
     "Shorten the context (`-c {ggml_context}`), turn flash attention on (the `-fa` option), "
     "quantise the KV cache (`-ctk q8_0 -ctv q8_0`), and lower the batch (`-ub`) and the parallel "
     "slots (`-np`).",
     IN_LLAMA_CPP, FLASH_IS_ON, .elsewhere = "In Ollama these are `num_ctx` and `num_batch`.",
     .unless = IS(FOR_SCRATCH)},
    {USE_LESS, FOR(GGML), ON(CONTEXT),
     "Shorten the context (`-c {ggml_context}`), quantise the KV cache (`-ctk q8_0 -ctv q8_0`), "
     "and lower the batch (`-ub`) and the parallel slots (`-np`).",
     IN_LLAMA_CPP, .unless = IS(FOR_SCRATCH)},

    {TOO_BIG, FOR(GGML), ON(NONE),
     "llama.cpp would have made the model fit, but your own placement stopped it. Leave out -ngl, "
     "--tensor-split, -ot and --cpu-moe, so that `--fit on` can choose.",
     IN_LLAMA_CPP, .sign = "already set by user", .second = true},
    {TV_BARE_SHORTAGE, FOR(GGML), ON(NONE),
     "The call that failed builds a CUDA graph, so do without them: `GGML_CUDA_DISABLE_GRAPHS=1`.",
     .source = "llama.cpp: ggml/src/ggml-cuda/graph.cuh",
     .sign = "cudaGraphInstantiate(|cudaGraphLaunch(", .second = true},
    {CAUSE(GGML_BUFFER_ALLOC_FAILED), ANY, ON(NEXT), SMALLER_BLOCKS,
     .unless = IS(FOR_CACHE) | IS(FOR_SCRATCH), .holds = block_is_near_the_most, .second = true},
    {CAUSE(GGML_BUFFER_ALLOC_FAILED), ANY, ON(NEXT), SMALLER_BLOCKS},

    {CAUSE(UNATTRIBUTED), FOR(GGML), ON(WORK),
     "To see whether it is memory, try a shorter context and fewer layers on the GPU. If that "
     "changes nothing, upgrade the program."},
    {CAUSE(PROCESS_CAP_REACHED), FOR(GGML), ON(CAUSE),
     "Or raise the limit to `truevram run --limit {least_limit}G` or more; `truevram fit MODEL` "
     "gives the whole need.",
     TRUEVRAM, .when = IS(GUARDED), .second = true},
    {CAUSE(VMM_ALLOCATOR_FAILURE), FOR(GGML), ON(CAUSE),
     "If it fails with room on the card, use a build made with `cmake -DGGML_CUDA_NO_VMM=ON`.",
     .source = "llama.cpp: ggml/CMakeLists.txt"},
    {0},
};
