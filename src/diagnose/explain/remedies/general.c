/* What holds for any program. */
#include "diagnose/explain/remedies/shorthand.h"

#define UNEXPLAINED CAUSE(UNATTRIBUTED)

#define FALLBACK_NOTE .source = "NVIDIA support: System Memory Fallback for Stable Diffusion"

#define WORKER_DIED .sign = ") exited unexpectedly", .when = IS(DATA_LOADER)

/* One of the first two fixes is then about that suspect, so the other has all the ways to use less.
 */
#define HAS_OTHER_SUSPECT                                                             \
    (TV_BARE_SHORTAGE | CAUSE(VMM_ALLOCATOR_FAILURE) | CAUSE(MEMORY_HELD_ELSEWHERE) | \
     CAUSE(ALLOCATOR_FRAGMENTATION) | CAUSE(WINDOWS_REFUSED_ALLOCATION))

#define ALL_WAYS_IN_TORCH                                                                        \
    "Use a smaller batch size, smaller inputs (resolution, sequence length, frames), a smaller " \
    "model or half precision (fp16). Run inference under `torch.no_grad()`, and train with "     \
    "gradient checkpointing. Failing that, it needs a larger GPU or the CPU.",                   \
        TORCH_NO_GRAD

#define NO_OTHER_HOLDER                                                                            \
    "Check with `nvidia-smi` that no other process holds the card: stop it or restart, or choose " \
    "a free GPU with CUDA_VISIBLE_DEVICES."

#define SINCE_AN_UPDATE "If this began with an update, go back a version or upgrade past it."

#define USED_TO_FIT                                                                           \
    "If the same job used to fit, or grows from step to step, suspect a version: update the " \
    "program, its libraries and the driver, or go back."

#define PINNED_OR_DRIVER(more_ram)                                                               \
    NO_OTHER_HOLDER " If the card has room, suspect pinned RAM (try `pin_memory=False`, no "     \
                    "non_blocking copies, and fewer workers), too little RAM" more_ram           \
                    ", or a driver or PyTorch that does not suit the GPU.",                      \
        TORCH_DATA, .not_programs = ENGINES | WEB_UIS | FOR(SPLATTING), .unless = IS(POOL_FULL), \
                    .second = true

#define MAY_BE_A_HOLDER                                                               \
    (TV_BARE_SHORTAGE | CAUSE(WORKLOAD_TOO_LARGE) | CAUSE(GGML_BUFFER_ALLOC_FAILED) | \
     CAUSE(NO_ROOM_FOR_KV_CACHE))

/* Nothing says how much of the card was the program's own, and a card could hold the request. */
static bool hides_the_holders(const struct tv_situation *s)
{
    const struct tv_figures *f = &s->f;
    bool is_shown = tv_has(f->allocated) || tv_has(f->card_free) || tv_has(f->free_gibs) ||
                    tv_has(f->pool_limit);
    return !is_shown && !(f->request > fmin(f->total, TV_GIBS(80)));
}

/*
 * The program plans its own memory, so that a failure may be a fault in the plan. Or the log has
 * none of the figures that would show the job's own settings to be at fault.
 */
static bool may_be_a_regression(const struct tv_situation *s)
{
    bool plans = s->programs & (ENGINES | WEB_UIS | FOR(EXLLAMA)) && !(s->marks & IS(LOADING));
    if (plans && s->cause == TV_CAUSE_WORKLOAD_TOO_LARGE)
        return true;
    return !tv_has(s->f.allocated) && !tv_has(s->f.needed) && !tv_has(s->f.pool_used);
}

/* The figures show the job's own need, but not whether it should be that large. */
static bool may_have_fitted_before(const struct tv_situation *s)
{
    return !(s->f.request > s->f.total) && !(s->marks & IS(LOADING));
}

static bool may_be_wsl(const struct tv_situation *s)
{
    return tv_platforms(s->marks) & TV_ON_WSL;
}

static bool holder_may_be_a_process(const struct tv_situation *s)
{
    return !tv_holder_is_in_process(s);
}

static bool card_had_room(const struct tv_situation *s)
{
    return s->marks & IS(WINDOWS) && s->f.request < 0.8 * s->f.card_free && s->marks & IS(LOADING);
}

static bool one_request_is_large(const struct tv_situation *s)
{
    return s->f.request > fmin(s->f.total / 4, TV_GIBS(12));
}

/* A driver that falls back to RAM would have served so small a request. */
static bool stopped_at_the_cards_size(const struct tv_situation *s)
{
    return s->f.allocated <= s->f.total && s->f.request < TV_GIBS(1);
}

static bool one_request_dwarfs_the_rest(const struct tv_situation *s)
{
    return s->f.request > TV_GIBS(32) && !(s->f.request < 20 * s->f.allocated);
}

const struct tv_remedy tv_remedies_general[] = {
    {USE_LESS, ANY, ON(MODEL),
     "The model itself does not fit. Use a smaller or quantised one, load it in half precision "
     "(fp16), offload part to the CPU, or use a larger GPU; `truevram fit MODEL` says what a "
     "language model needs.",
     .not_programs = ENGINES, .when = IS(LOADING)},
    {TOO_BIG, ANY, ON(HOLDER),
     "Free the card of other models and processes, and load the model once. Or use a larger GPU, "
     "or more of them.",
     .not_programs = FOR(GGML), .when = IS(LOADING)},
    {HAS_OTHER_SUSPECT, FOR(PYTORCH), ON(WORK), ALL_WAYS_IN_TORCH, .not_programs = ENGINES,
     .unless = IS(POOL_FULL)},
    {HAS_OTHER_SUSPECT, FOR(UNKNOWN), ON(WORK), ALL_WAYS_IN_TORCH, .sign = "CUDA out of memory"},
    {TV_BARE_SHORTAGE, FOR(UNKNOWN), ON(WORK),
     "PyTorch and llama.cpp both print these words. In PyTorch, use a smaller batch size or "
     "smaller inputs. In llama.cpp or Ollama, put fewer layers on the GPU (`-ngl`, `num_gpu`), "
     "shorten the context or quantise its KV cache. A smaller model helps in both.",
     LLAMA_ARGS, .sign = "CUDA error: out of memory"},
    {HAS_OTHER_SUSPECT, ANY, ON(WORK),
     "Use a smaller batch size, smaller inputs (resolution, sequence length, frames) or a smaller "
     "model, or split the work into chunks or tiles. Failing that, it needs a larger GPU or the "
     "CPU.",
     .not_programs = ENGINES | FOR(GGML), .unless = IS(POOL_FULL)},
    {USE_LESS, FOR(PYTORCH), ON(WORK),
     "Use a smaller batch size or smaller inputs (resolution, sequence length, frames), or split "
     "them into chunks or tiles. Run inference under `torch.no_grad()`.",
     TORCH_NO_GRAD, .not_programs = ENGINES},
    {USE_LESS, ANY, ON(WORK),
     "Use a smaller batch size, or smaller inputs: a lower resolution, a shorter sequence length, "
     "fewer frames. Split large inputs into chunks or tiles.",
     .not_programs = ENGINES | FOR(GGML)},
    {CAUSE(MEMORY_HELD_ELSEWHERE), ANY, ON(NONE),
     "To keep both programs, start each with `truevram run --park --`: they then take turns on the "
     "card. If each can do with a part of it, give them `truevram run --limit SIZE --` instead.",
     .source = "truevram: docs/sharing.md", .platforms = TV_ON_WSL | TV_ON_LINUX,
     .holds = holder_may_be_a_process},
    {USE_LESS, FOR(PYTORCH), ON(MODEL),
     "One tensor takes much of the card. Shrink it with half precision (fp16), a smaller model or, "
     "if it is attention's, flash attention or xformers. Failing that, it needs a larger GPU or "
     "the CPU.",
     .not_programs = ENGINES, .holds = one_request_is_large},
    {USE_LESS, FOR(PYTORCH), ON(MODEL),
     "Keep less on the card: half precision (fp16), fewer, smaller or quantised models, "
     "memory-efficient attention (xformers, flash or split attention), or CPU offload (a low-VRAM "
     "mode). To train, add gradient checkpointing, LoRA or DeepSpeed ZeRO. If it fails only after "
     "earlier jobs, free their results or restart. Failing that, it needs a larger GPU or the CPU.",
     .not_programs = ENGINES},
    {USE_LESS, ANY, ON(MODEL),
     "Use a smaller or quantised model or half precision (fp16), load fewer at once, or use a "
     "larger GPU or the CPU.",
     .not_programs = FOR(VLLM)},

    {CAUSE(WORKLOAD_TOO_LARGE), FOR(PYTORCH), ON(NONE),
     "If it misses by little and may run slower, let the driver use RAM: update it to 536.40 or "
     "later, and set \"CUDA - Sysmem Fallback Policy\" to \"Driver Default\" in the NVIDIA Control "
     "Panel.",
     FALLBACK_NOTE, .not_programs = ENGINES, .platforms = TV_ON_WINDOWS,
     .holds = stopped_at_the_cards_size},
    {CAUSE(WORKLOAD_TOO_LARGE), ANY, ON(NONE),
     "If it misses by little and may run slower, keep what it uses least in RAM: `truevram run "
     "--spill-cold {spill_gibs}G --` covers this request, but the log cannot show what comes after "
     "it.",
     .source = "truevram: docs/spill-cold.md", .in_use = "run --spill",
     .not_programs = ENGINES | FOR(GGML), .platforms = TV_ON_LINUX},

    {CAUSE(MEMORY_HELD_ELSEWHERE), FOR(PYTORCH), ON(NONE),
     "The holders may be this job's other ranks: start no more processes than there are GPUs, each "
     "on its own, or try a single one.",
     .sign = "distributed.elastic", .not_programs = ENGINES, .joins = true},
    {CAUSE(WINDOWS_REFUSED_ALLOCATION), FOR(PYTORCH), ON(NONE),
     "Each data-loader worker commits RAM of its own, so use fewer workers too.",
     .not_programs = ENGINES | WEB_UIS | FOR(EXLLAMA), .joins = true},
    {CAUSE(WINDOWS_REFUSED_ALLOCATION), ANY, ON(NEXT),
     "Close Windows programs that commit much RAM, such as browsers. Lower `memory=` in .wslconfig "
     "rather than raise it: the VM's RAM is commit too. `truevram doctor` gives the figures.",
     WSL_CONFIG, .platforms = TV_ON_WSL},
    {CAUSE(WINDOWS_REFUSED_ALLOCATION), ANY, ON(NEXT),
     "Close programs that commit much RAM, such as browsers and data-loader workers, or add RAM."},
    {CAUSE(GGML_BUFFER_ALLOC_FAILED), ANY, ON(CAUSE),
     "Enlarge the Windows pagefile: the card had room for this buffer.", .holds = card_had_room,
     .second = true},
    {CAUSE(WSL_RESIDENCY_REFUSED), FOR(PYTORCH) | FOR(UNKNOWN), ON(CAUSE),
     "If PyTorch's expandable segments are on, set "
     "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False`.",
     TORCH_CUDA, .in_use = "expandable_segments:False", .second = true},
    {CAUSE(WSL_RESIDENCY_REFUSED), ANY, ON(HOLDER),
     "Close Windows programs that use the GPU; `truevram doctor` shows what they hold."},
    {CAUSE(SYSMEM_FALLBACK), ANY, ON(CAUSE),
     "To get an error in place of a slowdown, set \"CUDA - Sysmem Fallback Policy\" to \"Prefer No "
     "Sysmem Fallback\" in the NVIDIA Control Panel. It is reported to have no effect on WSL.",
     FALLBACK_NOTE, .unless = IS(WSL)},
    {CAUSE(WINDOWS_REFUSED_ALLOCATION) | CAUSE(WSL_RESIDENCY_REFUSED) | CAUSE(SYSMEM_FALLBACK), ANY,
     ON(NONE),
     "Start the program with `truevram run --`, so that it plans within the real ceiling and gets "
     "an ordinary out-of-memory error at it.",
     TRUEVRAM, .platforms = TV_ON_WSL, .unless = IS(GUARDED)},
    {CAUSE(MEMORY_HELD_ELSEWHERE), ANY, ON(NONE),
     "If the other will end soon, let this one wait for it: `truevram run --wait 10m --`.",
     TRUEVRAM, .platforms = TV_ON_WSL | TV_ON_LINUX, .holds = holder_may_be_a_process},

    {TV_BARE_SHORTAGE, FOR(UNKNOWN), ON(CAUSE),
     "A kernel's code needs room outside any framework's pool. In JAX or TensorFlow, leave some: "
     "`XLA_PYTHON_CLIENT_PREALLOCATE=false TF_FORCE_GPU_ALLOW_GROWTH=true`, or a lower memory "
     "fraction.",
     BOTH_POOLS, .sign = "cudaFuncSetAttribute|cuModuleLoad|load in-memory CUBIN", .joins = true},
    {TV_BARE_SHORTAGE, FOR(PYTORCH) | FOR(UNKNOWN), ON(HOLDER),
     "On WSL, pinned host memory is the first suspect: try `pin_memory=False`, and raise `memory=` "
     "in .wslconfig. Check too that no other process holds the card (`truevram doctor`). Native "
     "Windows and Linux have no such limit.",
     TORCH_DATA, .not_programs = ENGINES | FOR(COMFYUI), .platforms = TV_ON_WSL,
     .unless = IS(POOL_FULL), .second = true},
    {TV_BARE_SHORTAGE, FOR(PYTORCH), ON(HOLDER),
     PINNED_OR_DRIVER(" (on WSL, raise memory= in .wslconfig)"), .holds = may_be_wsl},
    {TV_BARE_SHORTAGE, FOR(PYTORCH), ON(HOLDER), PINNED_OR_DRIVER("")},
    {TV_BARE_SHORTAGE, FOR(UNKNOWN), ON(HOLDER),
     NO_OTHER_HOLDER " If the card has room, suspect pinned RAM (in PyTorch, try "
                     "`pin_memory=False`) or the driver: update it.",
     TORCH_DATA, .sign = "CUDA error: out of memory", .unless = IS(POOL_FULL), .second = true},
    {TV_BARE_SHORTAGE, FOR(UNKNOWN), ON(HOLDER),
     NO_OTHER_HOLDER " If the card has room, PyTorch's cache may be in pieces: set "
                     "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128.",
     TORCH_CUDA, .sign = "CUDA out of memory", .in_use = "max_split_size_mb:", .second = true},
    {TV_BARE_SHORTAGE, ANY, ON(HOLDER), NO_OTHER_HOLDER " If the card has room, update the driver.",
     CUDA_VARIABLES, .not_programs = (TV_APPLICATIONS & ~FOR(DARKNET)) | FOR(GGML) | FOR(TENSORRT),
     .unless = IS(POOL_FULL), .second = true},
    {TV_BARE_SHORTAGE, FOR(ONNX_RUNTIME), ON(NONE),
     "Check too that CUDA and cuDNN are the versions that this ONNX Runtime was built for.",
     .source = "ONNX Runtime manual: CUDA execution provider", .in_use = "DmlExecutionProvider",
     .unless = IS(POOL_FULL), .joins = true},
    {MAY_BE_A_HOLDER, ANY, ON(HOLDER), NO_OTHER_HOLDER, CUDA_VARIABLES, .unless = IS(GUARDED),
     .holds = hides_the_holders, .joins = true},
    {TV_BARE_SHORTAGE | CAUSE(GGML_BUFFER_ALLOC_FAILED) | CAUSE(NO_ROOM_FOR_KV_CACHE), ANY,
     ON(HOLDER), NO_OTHER_HOLDER, CUDA_VARIABLES},
    {TV_BARE_SHORTAGE | CAUSE(GGML_BUFFER_ALLOC_FAILED), ANY, ON(CAUSE),
     "If the card has room, enlarge the Windows pagefile, which has to back GPU memory too.",
     .when = IS(WINDOWS)},
    {CAUSE(WORKLOAD_TOO_LARGE) | TV_BARE_SHORTAGE, FOR(PYTORCH), ON(NONE),
     "If the input is too small to need that much, a CUDA extension that was built for another GPU "
     "may be reading garbage: rebuild it with this GPU in TORCH_CUDA_ARCH_LIST.",
     .source = "PyTorch: torch/utils/cpp_extension.py", .not_programs = FOR(SPLATTING),
     .holds = one_request_dwarfs_the_rest},
    {MAY_BE_A_HOLDER | CAUSE(VMM_ALLOCATOR_FAILURE), ANY, ON(VERSION), SINCE_AN_UPDATE,
     .not_programs = FOR(COMFYUI) | FOR(OLLAMA), /* their own rows say so */
     .unless = IS(GUARDED), .holds = may_be_a_regression, .joins = true},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(COMFYUI) | FOR(OLLAMA), ON(VERSION), SINCE_AN_UPDATE,
     .joins = true},
    {TV_BARE_SHORTAGE | CAUSE(WORKLOAD_TOO_LARGE), ANY, ON(VERSION), USED_TO_FIT,
     .not_programs = FOR(COMFYUI) | FOR(OLLAMA), .unless = IS(GUARDED),
     .holds = may_have_fitted_before, .joins = true},
    {TV_BARE_SHORTAGE | CAUSE(WORKLOAD_TOO_LARGE), ANY, ON(VERSION), USED_TO_FIT},
    {CAUSE(NO_ROOM_FOR_KV_CACHE), ANY, ON(MODEL),
     "Shorten the context, or use a smaller or quantised model; `truevram fit MODEL` says what "
     "fits."},

    {UNEXPLAINED, ANY, ON(WORK),
     "Load data in the main process (`num_workers=0`), which also shows the worker's own error. "
     "Fewer workers or a smaller batch may do.",
     TORCH_DATA, WORKER_DIED},
    {UNEXPLAINED, ANY, ON(NEXT),
     "Give the workers more RAM, and in a container more shared memory: `docker run "
     "--shm-size=8g`.",
     DOCKER_RUN, WORKER_DIED},
    {UNEXPLAINED, ANY, ON(WORK),
     "Try a smaller batch size or input, on a GPU that no other process holds "
     "(restart any notebook's kernel, or set CUDA_VISIBLE_DEVICES): these libraries fail this way "
     "when it is full. If it is not, suspect the CUDA or cuDNN version.",
     .when = IS(LIBRARY), .unless = IS(HAD_ROOM)},
    {UNEXPLAINED, ANY, ON(NEXT),
     "Check that the CUDA and cuDNN versions match the framework's build and the GPU (upgrade, "
     "downgrade or reinstall it), and that LD_LIBRARY_PATH or PATH does not put other copies "
     "first.",
     .when = IS(LIBRARY)},
    {UNEXPLAINED, FOR(UNKNOWN), ON(NONE),
     "If the program loads TensorFlow or JAX, keep that from taking the whole card: "
     "TF_FORCE_GPU_ALLOW_GROWTH=true XLA_PYTHON_CLIENT_PREALLOCATE=false.",
     BOTH_POOLS, .when = IS(LIBRARY), .unless = IS(HAD_ROOM), .joins = true},
    {UNEXPLAINED, ANY, ON(NEXT),
     "Restart the program with less on the card. If that fails too, reboot, and update the NVIDIA "
     "driver."},
    {UNEXPLAINED | TV_BARE_SHORTAGE, ANY, ON(NONE),
     "Give `truevram explain` the whole log, with `nvidia-smi` from straight after the failure.",
     .platforms = TV_ON_WINDOWS},
    {UNEXPLAINED | TV_BARE_SHORTAGE, ANY, ON(NONE),
     "Give `truevram explain` the whole log, with `nvidia-smi` and, on Linux or WSL, `dmesg` from "
     "straight after the failure. Under `truevram run --`, the log says which memory ran out.",
     TRUEVRAM, .unless = IS(WINDOWS_PATH)},
    {0},
};
