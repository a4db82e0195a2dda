/* Faults of the machine and its drivers, which no smaller batch cures. */
#include "diagnose/explain/remedies/shorthand.h"

#define ON_WINDOWS_OR_WSL .platforms = (TV_ON_WINDOWS | TV_ON_WSL)
#define ON_WSL_OR_LINUX .platforms = (TV_ON_WSL | TV_ON_LINUX)

static bool may_be_linux(const struct tv_situation *s)
{
    return tv_platforms(s->marks) != TV_ON_WINDOWS;
}

const struct tv_remedy tv_remedies_machine[] = {
    {CAUSE(WINDOWS_REFUSED_ALLOCATION), ANY, ON(CAUSE),
     "Enlarge the Windows pagefile by at least {pagefile_gibs} GiB, to back the rest of the card. "
     "Set its initial size equal to the maximum, on a drive with room."},
    {CAUSE(WINDOWS_REFUSED_ALLOCATION), ANY, ON(CAUSE),
     "Enlarge the Windows pagefile (\"virtual memory\") by the size of the card or more. Set its "
     "initial size equal to the maximum, on a drive with room."},

    {CAUSE(GPU_LOST), ANY, ON(WORK),
     "If the program is llama.cpp, give the card shorter pieces of work: `-ub 128`, or a shorter "
     "context.",
     LLAMA_ARGS, .sign = "DeviceLostError|ErrorDeviceLost",
     .not_programs = TV_APPLICATIONS & ~FOR(LLAMA_CPP),
     .elsewhere = "In Ollama, lower `num_batch`."},
    {CAUSE(GPU_LOST), ANY, ON(CAUSE),
     "Reboot Windows if `wsl --shutdown` is not enough, then update or reinstall its NVIDIA driver "
     "and run `wsl --update`.",
     .platforms = TV_ON_WSL},
    {CAUSE(GPU_LOST), ANY, ON(CAUSE),
     "Reboot the machine, then update or reinstall the NVIDIA driver."},
    {CAUSE(GPU_LOST), ANY, ON(NONE),
     "If it recurs, check the power supply, its cables and the cooling; reseat the card, its riser "
     "and any NVLink bridge; undo any overclock, or lower the power limit with `nvidia-smi -pl`.",
     .source = "nvidia-smi manual"},

    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(CAUSE),
     "Update the NVIDIA driver (or go back to the last that worked) and Windows, and run `wsl "
     "--update` for a newer kernel.",
     .platforms = TV_ON_WSL},
    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(CAUSE),
     "Update the NVIDIA driver (or go back to the last that worked) and the operating system."},
    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(WORK),
     "If it happens with the card full, load less at once; `truevram run --` keeps each Linux "
     "program within the budget.",
     TRUEVRAM, .holds = may_be_linux},
    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(WORK),
     "If it happens with the card full, load less at once."},
    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(NEXT), "Report it with the dump in C:\\Windows\\Minidump.",
     ON_WINDOWS_OR_WSL, .when = IS(BUGCHECK)},
    {CAUSE(GPU_KERNEL_CRASH), ANY, ON(NEXT), "Report it with the whole crash dump or trace."},

    {CAUSE(WRONG_LIBCUDA), ANY, ON(CAUSE),
     "Put the real one first: `export LD_LIBRARY_PATH=/usr/lib/wsl/lib:$LD_LIBRARY_PATH`, with no "
     "`stubs` or `compat` folder before it.",
     .source = "CUDA on WSL user guide", .platforms = TV_ON_WSL},
    {CAUSE(WRONG_LIBCUDA), ANY, ON(NEXT),
     "Remove Linux driver packages (nvidia-driver-*, libnvidia-compute-*), and update the driver "
     "in Windows and Docker Desktop. `truevram doctor` shows which libcuda is loaded.",
     .platforms = TV_ON_WSL},
    {CAUSE(WRONG_LIBCUDA), ANY, ON(CAUSE),
     "Update the NVIDIA driver, and delete any nvcuda.dll that lies beside the program.",
     .platforms = TV_ON_WINDOWS},
    {CAUSE(WRONG_LIBCUDA), ANY, ON(CAUSE),
     "Take any `stubs` or `compat` folder out of LD_LIBRARY_PATH, so that the driver's own libcuda "
     "is found.",
     .platforms = TV_ON_LINUX},
    {CAUSE(WRONG_LIBCUDA), ANY, ON(CAUSE),
     "Take any `stubs` or `compat` folder out of LD_LIBRARY_PATH. On WSL, put /usr/lib/wsl/lib "
     "first in it, and remove Linux driver packages."},
    {CAUSE(WRONG_LIBCUDA), ANY, ON(NEXT),
     "Reboot if the driver was just updated, or else update or reinstall it. A container needs "
     "`docker run --gpus all`.",
     DOCKER_RUN},

    {CAUSE(CUDA_INIT_OOM), ANY, ON(NONE),
     "Show the program fewer GPUs, as with `CUDA_VISIBLE_DEVICES=0`.", CUDA_VARIABLES},
    {CAUSE(CUDA_INIT_OOM), FOR(PYTORCH), ON(NONE),
     "Call `torch.cuda.device_count()` before `torch.cuda.is_available()`, or set "
     "`PYTORCH_NVML_BASED_CUDA_CHECK=1`.",
     TORCH_CUDA},
    {CAUSE(CUDA_INIT_OOM), ANY, ON(NEXT), "Update the NVIDIA driver, and reboot.",
     .platforms = TV_ON_WINDOWS},
    {CAUSE(CUDA_INIT_OOM), ANY, ON(NEXT),
     "Remove any address-space limit (`ulimit -v unlimited`). Then update the NVIDIA driver, and "
     "reboot."},

    {CAUSE(WSL_UVA_DISABLED), FOR(VLLM), ON(CAUSE),
     "Set `VLLM_WSL2_ENABLE_PIN_MEMORY=1`, inside the container if there is one.",
     .source = "vLLM: vllm/envs.py", .since = TV_VERSION(0, 24, 0)},
    {CAUSE(WSL_UVA_DISABLED), FOR(VLLM), ON(CAUSE),
     "Upgrade vLLM, or its image, to 0.24 or newer: this one cannot be told to pin memory on WSL. "
     "Then start it with VLLM_WSL2_ENABLE_PIN_MEMORY=1.",
     .source = "vLLM: vllm/envs.py"},
    {CAUSE(WSL_UVA_DISABLED), FOR(VLLM), ON(NONE),
     "Or use the older model runner: `VLLM_USE_V2_MODEL_RUNNER=0`.",
     .source = "vLLM 0.33: vllm/envs.py", .before = TV_VERSION(0, 34, 0)},

    {CAUSE(IMPOSSIBLE_REQUEST_SIZE), FOR(GGML), ON(CAUSE),
     "Set a context of a sane size (`-c 4096`), and download the model again: its file may be "
     "damaged.",
     LLAMA_ARGS, .not_programs = FOR(OLLAMA) | FOR(SD_CPP) | FOR(WHISPER_CPP)},
    {CAUSE(IMPOSSIBLE_REQUEST_SIZE), ANY, ON(NONE),
     "Check the shapes and sizes that reach the failing call: a negative, uninitialised or "
     "overflowed dimension, an unintended broadcast, or a damaged file. If the size is meant, as "
     "for all pairs of a large input, work in chunks."},
    {CAUSE(IMPOSSIBLE_REQUEST_SIZE), ANY, ON(NONE),
     "If the input is right, the library has a bug or a mismatched build: upgrade or downgrade it, "
     "to a version built for this CUDA, cuDNN and GPU."},

    {CAUSE(CONTAINER_SHM_TOO_SMALL), ANY, ON(NONE),
     "Give the container more shared memory: `docker run --shm-size=8g` or `--ipc=host`; "
     "`shm_size` in Compose; in Kubernetes, an emptyDir with `medium: Memory` at /dev/shm.",
     DOCKER_RUN},
    {CAUSE(CONTAINER_SHM_TOO_SMALL), FOR(PADDLE), ON(NEXT),
     "Or give the DataLoader `use_shared_memory=False`, or num_workers=0.",
     .source = "Paddle manual: paddle.io.DataLoader"},
    {CAUSE(CONTAINER_SHM_TOO_SMALL), ANY, ON(NEXT),
     "Or load data in the main process: `num_workers=0`. Fewer workers or a smaller batch may do.",
     TORCH_DATA, .when = IS(DATA_LOADER)},
    {CAUSE(CONTAINER_SHM_TOO_SMALL), ANY, ON(NEXT),
     "Or have NCCL do without it, more slowly: `NCCL_SHM_DISABLE=1`.",
     .source = "NCCL: src/transport/shm.cc", .when = IS(SEVERAL_GPUS)},
    {CAUSE(CONTAINER_SHM_TOO_SMALL), ANY, ON(NONE),
     "Outside a container, look at `df -h /dev/shm`, and delete what crashed runs left there."},

    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT),
     "Have vLLM set less RAM aside: `--swap-space 1`, in GiB for each GPU.",
     .source = "vLLM 0.10: vllm/engine/arg_utils.py", .sign = "Too large swap space"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT),
     "Give SGLang's hierarchical cache less RAM: lower `--hicache-size N` (in GB) or "
     "--hicache-ratio.",
     .source = "SGLang: sglang/srt/arg_groups/fields/memory.py",
     .sign = "size of the hierarchical cache|hierarchical cache. Requesting"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(UNSLOTH), ON(NEXT),
     "Tokenise in the main process: `UNSLOTH_DATASET_NUM_PROC=0`.",
     .source = "Unsloth: unsloth/dataset_num_proc.py", .sign = "because a dataset worker died"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT),
     "Use smaller partitions, or fewer Dask workers with a higher `memory_limit` each.",
     .source = "Dask-CUDA: dask_cuda/local_cuda_cluster.py", .sign = "memory budget. Restarting"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Enlarge the Windows pagefile (\"virtual memory\") or let Windows manage it, on a drive with "
     "free space. Closing other programs, a reboot or more RAM does the same.",
     .platforms = TV_ON_WINDOWS},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Give WSL more RAM: raise `memory=` and `swap=` under `[wsl2]` in .wslconfig, then run `wsl "
     "--shutdown`. If the whole VM dies, lower `memory=` instead.",
     WSL_CONFIG, .platforms = TV_ON_WSL},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Raise the container's memory limit: `docker run --memory`, the pod's limit, or Docker "
     "Desktop's (`memory=` in .wslconfig). If it has none, add RAM or swap.",
     DOCKER_RUN, .when = IS(CONTAINER), .unless = IS(LINUX)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Give it more RAM or swap: close other programs, or raise the memory limit of its container "
     "(`docker run --memory`), pod, service or batch job.",
     .platforms = TV_ON_LINUX},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Give it more RAM or swap: close other programs, or raise the memory limit of its container "
     "(`docker run --memory`), pod or batch job. On WSL, raise `memory=` in .wslconfig.",
     WSL_CONFIG, ON_WSL_OR_LINUX},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(CAUSE),
     "Give it more RAM or swap: close other programs, or raise its container's memory limit. On "
     "Windows, enlarge the pagefile; on WSL, raise `memory=` in .wslconfig.",
     WSL_CONFIG},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(OLLAMA), ON(NEXT),
     "Shorten the context (`/set parameter num_ctx 4096`, with OLLAMA_NUM_PARALLEL=1), or use a "
     "smaller or more quantised model.",
     OLLAMA_OPTIONS},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(GGML), ON(NEXT),
     "Shorten the context (`-c 4096`), leave mmap on and mlock off, or use a smaller or more "
     "quantised model.",
     LLAMA_ARGS, .elsewhere = "In Ollama the context is `num_ctx`.",
     .not_programs = FOR(SD_CPP) | FOR(WHISPER_CPP)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(COMFYUI), ON(NONE),
     "Have ComfyUI read the file without mapping it: `--disable-mmap`. Or use an fp8 or GGUF "
     "model, which is smaller.",
     COMFY_ARGS, .sign = "in load_torch_file", .in_use = "--disable-mmap",
     .since = TV_VERSION(0, 3, 45)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(BLENDER), ON(NEXT),
     "Make the scene lighter: turn on Render > Simplify, with smaller textures and less "
     "subdivision, and render at a lower resolution.",
     .source = "Blender: intern/cycles/blender/addon/ui.py"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(COMFYUI), ON(NEXT),
     "Keep less in RAM: start ComfyUI with `--cache-none` (and --disable-pinned-memory, if it has "
     "that), and use fewer frames, a lower resolution, or an fp8 or GGUF model.",
     COMFY_ARGS, .in_use = "--cache-none", .since = TV_VERSION(0, 3, 28)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), FOR(CTRANSLATE2), ON(NEXT),
     "Pass `compute_type=\"int8\"`, or use a smaller model, a smaller batch or shorter audio.",
     .source = "faster-whisper: faster_whisper/transcribe.py"},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT), "Compile fewer files at once: `MAX_JOBS=2`.",
     .source = "PyTorch: torch/utils/cpp_extension.py", .when = IS(COMPILING)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT),
     "Use fewer data-loader workers (`num_workers=0`), each of which is a copy of the program, and "
     "a smaller batch; do not cache the data set in RAM.",
     TORCH_DATA, .when = IS(DATA_LOADER)},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NEXT),
     "Need less RAM: fewer workers or processes, a smaller batch or input, a smaller or quantised "
     "model, less CPU offload."},
    {CAUSE(SYSTEM_RAM_EXHAUSTED), ANY, ON(NONE), "It needs at least {lacking_gibs} GiB more."},
    {0},
};
