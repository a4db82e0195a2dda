/* Who else has the card, and how the program gets its memory: caps, pools, pinning. */
#include "diagnose/explain/remedies/shorthand.h"

#define HELD CAUSE(MEMORY_HELD_ELSEWHERE)
#define CAPPED CAUSE(PROCESS_CAP_REACHED)
#define PINNED CAUSE(PINNED_MEMORY_LIMIT)
#define MANAGED CAUSE(MANAGED_MEMORY_LIMIT)
#define VMM CAUSE(VMM_ALLOCATOR_FAILURE)
#define FRAGMENTED CAUSE(ALLOCATOR_FRAGMENTATION)

#define TENSORFLOW_ALLOCATOR .source = "TensorFlow: core/common_runtime/gpu/gpu_process_state.cc"

static bool others_hold_enough(const struct tv_situation *s)
{
    const struct tv_figures *f = &s->f;
    return tv_has(f->own + f->others) && f->others > f->request && f->others > 0.1 * f->total;
}

const struct tv_remedy tv_remedies_allocators[] = {
    {HELD, FOR(PYTORCH), ON(NONE),
     "If the program also loads TensorFlow or JAX, stop that from taking the card: "
     "`TF_FORCE_GPU_ALLOW_GROWTH=true XLA_PYTHON_CLIENT_PREALLOCATE=false`.",
     BOTH_POOLS, .holds = tv_holder_is_in_process},
    {HELD | CAUSE(STARTUP_FREE_MEMORY_CHECK), ANY, ON(HOLDER),
     "Close the other programs that use the GPU, and end leftover processes: Task Manager's "
     "Details tab shows each one's dedicated GPU memory. Or choose another card with "
     "CUDA_VISIBLE_DEVICES.",
     CUDA_VARIABLES, .platforms = TV_ON_WINDOWS, .second = true},
    {HELD | CAUSE(STARTUP_FREE_MEMORY_CHECK), ANY, ON(HOLDER),
     "Stop the other processes that hold the card, in Windows too: `truevram doctor` lists them, "
     "and `wsl --shutdown` kills leftovers. Or choose another card with CUDA_VISIBLE_DEVICES.",
     CUDA_VARIABLES, .platforms = TV_ON_WSL, .second = true},
    {HELD | CAUSE(STARTUP_FREE_MEMORY_CHECK), ANY, ON(HOLDER),
     "Stop or kill the other process that holds the card, such as an earlier run or a notebook's "
     "kernel (restart it): `truevram status` or `nvidia-smi` lists it, and on Linux `sudo fuser -v "
     "/dev/nvidia*` finds unlisted ones. Or choose another card with CUDA_VISIBLE_DEVICES.",
     CUDA_VARIABLES, .second = true},
    {CAUSE(WORKLOAD_TOO_LARGE), ANY, ON(HOLDER),
     "Stop the other processes on the card, which hold enough to cover this request; `truevram "
     "status` lists them.",
     .holds = others_hold_enough, .second = true},
    {HELD | TV_BARE_SHORTAGE | CAUSE(WORKLOAD_TOO_LARGE), FOR(PYTORCH), ON(CAUSE),
     "Load the checkpoint into RAM, not onto the GPU that saved it: `torch.load(path, "
     "map_location=\"cpu\")`. Delete it once the state is loaded.",
     .source = "PyTorch manual: torch.load", .when = IS(CHECKPOINT)},

    {CAPPED, ANY, ON(CAUSE),
     "Raise the limit: `truevram run --limit {least_limit}G` covers this request, but the log "
     "cannot show what comes after it. `truevram run --observe` measures the whole need, and for a "
     "language model `truevram fit MODEL` works it out.",
     TRUEVRAM, .not_programs = ENGINES | FOR(GGML), .when = IS(GUARDED), .unless = IS(LOADING)},
    {CAPPED, ANY, ON(CAUSE),
     "Raise or remove the limit. The log does not show how much is needed: `truevram fit MODEL` "
     "works that out, and `truevram run --observe` measures it.",
     TRUEVRAM, .not_programs = ENGINES | FOR(GGML), .when = IS(GUARDED)},
    {CAPPED, FOR(PYTORCH), ON(CAUSE),
     "Raise the cap to `torch.cuda.set_per_process_memory_fraction({torch_fraction})` or more, or "
     "remove it.",
     .source = "PyTorch manual: torch.cuda", .unless = IS(GUARDED)},
    {CAPPED, FOR(CUPY), ON(CAUSE),
     "Raise the limit: `CUPY_GPU_MEMORY_LIMIT={cupy_limit}` or more, or the pool's `set_limit`.",
     .source = "CuPy manual: Memory management"},
    {CAPPED, FOR(RAPIDS), ON(CAUSE),
     "Raise or remove RMM's `maximum_pool_size`; with Dask, `rmm_pool_size` and "
     "`rmm_maximum_pool_size`.",
     RMM_AND_DASK},
    {CAPPED, FOR(ONNX_RUNTIME), ON(CAUSE), "Raise or remove the CUDA provider's `gpu_mem_limit`.",
     .source = "ONNX Runtime: cuda_execution_provider_info.cc"},
    {CAPPED, FOR(TENSORRT), ON(CAUSE),
     "Raise the builder's workspace, with `setMemoryPoolLimit` or trtexec's --memPoolSize.",
     TENSORRT_BUILDER},
    {CAPPED, FOR(UNKNOWN), ON(CAUSE), "Raise or remove the cap that was set for the process."},

    {FRAGMENTED, ANY, ON(CAUSE),
     "Let truevram build the block from pieces: `truevram run --stitch`.", TRUEVRAM,
     .when = IS(ONE_BLOCK)},
    {FRAGMENTED, FOR(PYTORCH), ON(CAUSE),
     "Set `PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128`. Also delete tensors that are done with "
     "and call `torch.cuda.empty_cache()` between phases.",
     TORCH_CUDA, .platforms = TV_ON_WINDOWS},
    {FRAGMENTED, FOR(PYTORCH), ON(CAUSE),
     "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`; on WSL that is safe only under "
     "`truevram run --`. Otherwise set max_split_size_mb:128 there, or delete tensors that are "
     "done with and call `torch.cuda.empty_cache()` between phases.",
     TORCH_CUDA, .platforms = TV_ON_WINDOWS | TV_ON_WSL, .unless = IS(EXPANDABLE) | IS(OLD_TORCH)},
    {FRAGMENTED, FOR(PYTORCH) | FOR(UNKNOWN), ON(CAUSE),
     "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` (or max_split_size_mb:128). Also "
     "delete tensors that are done with and call `torch.cuda.empty_cache()` between phases.",
     TORCH_CUDA, .unless = IS(EXPANDABLE) | IS(OLD_TORCH), .since = TV_VERSION(2, 1, 0)},
    {FRAGMENTED, FOR(PYTORCH), ON(CAUSE),
     "Set `PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128`. Also delete tensors that are done with "
     "and call `torch.cuda.empty_cache()` between phases.",
     TORCH_CUDA, .unless = IS(EXPANDABLE)},
    {FRAGMENTED, MAYBE_TENSORFLOW, ON(CAUSE),
     "In TensorFlow, set `TF_GPU_ALLOCATOR=cuda_malloc_async`.", TENSORFLOW_ALLOCATOR},
    {FRAGMENTED, MAYBE_JAX, ON(NONE),
     "In JAX, set `XLA_PYTHON_CLIENT_ALLOCATOR=platform`, which is slower but frees at once.",
     JAX_MEMORY},

    {VMM, FOR(COMFYUI), ON(CAUSE),
     "Start ComfyUI with `--disable-dynamic-vram`, and update it and comfy-aimdo.", COMFY_ARGS,
     .in_use = "--disable-dynamic-vram", .when = IS(DYNAMIC_VRAM)},
    {VMM, FOR(VLLM), ON(CAUSE),
     "Lower `--gpu-memory-utilization N` (a trainer has its own setting for it). Before waking "
     "vLLM, offload the trainer and call `torch.cuda.empty_cache()`; or start it without "
     "`--enable-sleep-mode`.",
     VLLM_ARGS, .when = IS(SLEEP_MODE)},
    {VMM, FOR(GGML), ON(CAUSE), "Use a build made with `cmake -DGGML_CUDA_NO_VMM=ON`.",
     .source = "llama.cpp: ggml/CMakeLists.txt", .platforms = TV_ON_WINDOWS, .when = IS(ADDRESSES)},
    {VMM, FOR(GGML), ON(CAUSE),
     "Remove any address-space limit (`ulimit -v unlimited`), or use a build made with `cmake "
     "-DGGML_CUDA_NO_VMM=ON`.",
     .source = "llama.cpp: ggml/CMakeLists.txt", .when = IS(ADDRESSES)},
    {VMM, ANY, ON(NONE), "Run `ulimit -n 65536` first, or give Docker `--ulimit nofile=65536`.",
     DOCKER_RUN, .when = IS(DESCRIPTORS)},
    {VMM, FOR(PYTORCH), ON(CAUSE),
     "Turn expandable segments off: `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False`.",
     TORCH_CUDA, .in_use = "expandable_segments:False"},
    {VMM, MAYBE_JAX, ON(CAUSE), "Use another allocator: `XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async`.",
     JAX_CLIENT},
    {VMM, FOR(UNKNOWN), ON(CAUSE),
     "Turn the virtual-memory allocator off: `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False` "
     "in PyTorch, `XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async` in JAX, `NCCL_CUMEM_ENABLE=0` in NCCL, "
     "a build with -DGGML_CUDA_NO_VMM=ON in llama.cpp.",
     .source = "PyTorch manual: CUDA semantics; JAX: jaxlib/xla_client.py; NCCL: "
               "src/misc/cudawrap.cc; llama.cpp: ggml/CMakeLists.txt"},
    {VMM, ANY, ON(NEXT),
     "Update the Windows NVIDIA driver to R615 or later, and run `ulimit -n 65536`. Or start the "
     "program with `truevram run --`, which clears the RDMA flag and raises that limit.",
     TRUEVRAM, .not_programs = FOR(GGML), .platforms = TV_ON_WSL, .unless = IS(GUARDED)},

    {PINNED, ANY, ON(CAUSE),
     "Raise the limit: `truevram run --pinned-limit {least_limit}G` covers this request.", TRUEVRAM,
     .when = IS(GUARDED)},
    {PINNED, ANY, ON(NEXT),
     "Let it lock more RAM: `ulimit -l unlimited`, or Docker's --ulimit memlock=-1. Leave "
     "NCCL_BUFFSIZE at its default.",
     .source = "NCCL: src/init.cc; Docker manual: docker container run", .sign = "Call to ibv_"},
    {PINNED, FOR(COMFYUI), ON(NEXT),
     "Start ComfyUI with `--disable-pinned-memory --disable-dynamic-vram`: dynamic VRAM loads "
     "weights through pinned buffers. Restarting it frees what earlier models hold.",
     COMFY_ARGS, .in_use = "--disable-dynamic-vram", .when = IS(DYNAMIC_VRAM)},
    {PINNED, FOR(COMFYUI), ON(NEXT),
     "Start ComfyUI with `--disable-pinned-memory`, and turn off \"non blocking\" in offloading "
     "nodes.",
     COMFY_ARGS, .in_use = "--disable-pinned-memory", .since = TV_VERSION(0, 3, 69)},
    {PINNED, FOR(FORGE), ON(NEXT),
     "Set Swap Location to CPU, and start Forge without --pin-shared-memory.", FORGE_UI},
    {PINNED, FOR(UNSLOTH), ON(NEXT),
     "Pass `use_gradient_checkpointing=True`, since \"unsloth\" keeps activations in pinned RAM, "
     "and `dataloader_pin_memory=False`.",
     UNSLOTH_TRAINING},
    {PINNED, FOR(KOHYA), ON(NEXT),
     "Swap fewer blocks, since they wait in pinned RAM: lower `--blocks_to_swap N`, or leave it "
     "out, and the older --split_mode too.",
     .source = "sd-scripts: library/custom_offloading_utils.py", .sign = "swap_weight_devices"},
    {PINNED, FOR(DEEPSPEED), ON(NEXT),
     "Set `\"pin_memory\": false` under offload_optimizer and offload_param.",
     .source = "DeepSpeed manual: Configuration JSON"},
    {PINNED, FOR(TRAINER), ON(NEXT), "Pass `dataloader_pin_memory=False`.", TRAINING_ARGS},
    {PINNED, FOR(GGML), ON(NEXT), "Set `GGML_CUDA_NO_PINNED=1`.", GGML_CUDA,
     .in_use = "GGML_CUDA_NO_PINNED=1", .unless = IS(VULKAN)},
    {PINNED, FOR(GGML), ON(WORK),
     "Shorten the context, which sizes the buffers in RAM too, use a smaller model, or put more "
     "layers on the GPU. Free or add RAM: only a part of it can be pinned.",
     .unless = IS(WSL)},
    {PINNED, FOR(PYTORCH), ON(NEXT),
     "Turn pinning off: `pin_memory=False`, and no `non_blocking=True` in copies to the CPU.",
     TORCH_DATA},
    {PINNED, MAYBE_JAX | FOR(TENSORFLOW), ON(NEXT),
     "Move less between the host and the GPU at once, as with a smaller batch or model: XLA stages "
     "it in pinned memory."},
    {PINNED, FOR(UNKNOWN), ON(NEXT),
     "Turn pinning off: `pin_memory=False` in PyTorch, `GGML_CUDA_NO_PINNED=1` in llama.cpp and "
     "Ollama, `--disable-pinned-memory` in ComfyUI.",
     .source = "PyTorch manual: torch.utils.data; llama.cpp: ggml/src/ggml-cuda/ggml-cuda.cu; "
               "ComfyUI: comfy/cli_args.py"},
    {PINNED, ANY, ON(WORK),
     "Offload less to the CPU. Give WSL more RAM (`memory=` in .wslconfig), run `wsl --update`, "
     "and update the Windows NVIDIA driver.",
     WSL_CONFIG, .platforms = TV_ON_WSL},
    {PINNED, ANY, ON(WORK),
     "Offload less to the CPU, use a smaller batch, or free or add RAM: only a part of it can be "
     "pinned."},

    {MANAGED, FOR(GGML), ON(CAUSE),
     "Turn unified memory off: `unset GGML_CUDA_ENABLE_UNIFIED_MEMORY`.", GGML_CUDA},
    {MANAGED, FOR(RAPIDS), ON(CAUSE),
     "Turn managed (unified) memory off: `rmm.reinitialize(managed_memory=False)`; for "
     "cudf.pandas, CUDF_PANDAS_RMM_MODE=pool.",
     .source = "RMM: python/rmm/rmm/rmm.py; cuDF: cudf/pandas/__init__.py"},
    {MANAGED, FOR(TENSORFLOW), ON(CAUSE),
     "Turn unified memory off: keep `per_process_gpu_memory_fraction` at 1 or less, and "
     "`use_unified_memory` false, in the GPU options. Unset TF_FORCE_UNIFIED_MEMORY too, which XLA "
     "reads.",
     TENSORFLOW_ALLOCATOR},
    {MANAGED, MAYBE_JAX, ON(CAUSE),
     "Turn unified memory off: `TF_FORCE_UNIFIED_MEMORY=0`, also where a launch script sets it, "
     "and bring XLA_CLIENT_MEM_FRACTION " OLD_FRACTION " under 1.",
     .source = "AlphaFold 3: docs/performance.md"},
    {MANAGED, FOR(PYTORCH), ON(CAUSE),
     "Use an optimiser that is not paged, as `optim=\"adamw_8bit\"`: paged ones keep their state "
     "in managed (unified) memory.",
     TRAINING_ARGS},
    {MANAGED, ANY, ON(CAUSE),
     "Turn managed (unified) memory off in the program, so that it uses cudaMalloc."},
    {MANAGED, ANY, ON(NEXT),
     "If the job needs more than the card, run it on native Linux, with enough free RAM for the "
     "rest: Windows and WSL cannot oversubscribe managed memory."},

    {CAUSE(JAX_PREALLOCATION), FOR(JAX), ON(CAUSE),
     "Set `XLA_PYTHON_CLIENT_PREALLOCATE=false`, or lower XLA_CLIENT_MEM_FRACTION " OLD_FRACTION
     ".",
     JAX_CLIENT},
    {CAUSE(JAX_PREALLOCATION), FOR(TENSORFLOW), ON(CAUSE),
     "Set `TF_FORCE_GPU_ALLOW_GROWTH=true`, or call `tf.config.experimental.set_memory_growth` "
     "first.",
     TENSORFLOW_GPU},
    {CAUSE(JAX_PREALLOCATION) | CAUSE(UNATTRIBUTED) | TV_BARE_SHORTAGE, FOR(XLA), ON(CAUSE),
     "Take memory as it is needed: `TF_FORCE_GPU_ALLOW_GROWTH=true "
     "XLA_PYTHON_CLIENT_PREALLOCATE=false` (the first is TensorFlow's memory growth, the second "
     "JAX's).",
     BOTH_POOLS, .unless = IS(HAD_ROOM) | IS(POOL_FULL)},
    {CAUSE(UNATTRIBUTED) | TV_BARE_SHORTAGE, FOR(JAX), ON(CAUSE),
     "Leave room outside JAX's pool: `XLA_PYTHON_CLIENT_PREALLOCATE=false`, or a lower "
     "XLA_CLIENT_MEM_FRACTION " OLD_FRACTION ".",
     JAX_CLIENT, .unless = IS(HAD_ROOM) | IS(POOL_FULL)},
    {CAUSE(UNATTRIBUTED) | TV_BARE_SHORTAGE, FOR(TENSORFLOW), ON(CAUSE),
     "Leave room outside TensorFlow's pool: `TF_FORCE_GPU_ALLOW_GROWTH=true`, or call "
     "`tf.config.experimental.set_memory_growth` first.",
     TENSORFLOW_GPU, .unless = IS(HAD_ROOM) | IS(POOL_FULL)},
    {TV_BARE_SHORTAGE, MAYBE_JAX, ON(HOLDER),
     "The call that failed builds a CUDA graph, so do without them: "
     "`XLA_FLAGS=--xla_gpu_enable_command_buffer=` (with nothing after the sign).",
     .source = "XLA: its message for this failure",
     .sign = "instantiate command buffer|Failed to instantiate CUDA graph", .second = true},
    {CAUSE(JAX_PREALLOCATION), ANY, ON(HOLDER),
     "Stop other processes on the card, such as an earlier run or a notebook's kernel: the pool is "
     "sized from the card's total. A smaller batch leaves more room too."},
    {0},
};
