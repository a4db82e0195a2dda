/* Programs for images, video, speech and rendering. */
#include "diagnose/explain/remedies/shorthand.h"

#define A1111_ARGS .source = "A1111: modules/cmd_args.py"
#define PIPELINES .source = "Diffusers: diffusers/pipelines/pipeline_utils.py"

#define FOOOCUS_ARGS .source = "Fooocus: readme.md and troubleshoot.md"

#define NOT_THE_CARD                                                         \
    "This wording often means pinned RAM, not the card. Start ComfyUI with " \
    "`--disable-pinned-memory`, and turn off \"non blocking\" in offloading nodes."
#define COMFY_VERSIONS "Update ComfyUI and its custom nodes, or go back if an update broke this."

/* --lowvram does nothing while dynamic VRAM is on. */
#define DYNAMIC_BY_DEFAULT TV_VERSION(0, 16, 0)
#define LOW_VRAM "`--lowvram` (from 0.16, together with --disable-dynamic-vram)"
#define MORE_SLACK(low_vram)                                                                       \
    "Leave ComfyUI's estimates more slack: `--reserve-vram 2 --disable-smart-memory`. Then "       \
    "try " low_vram " or `--disable-cuda-malloc`, and update ComfyUI and its custom nodes, or go " \
    "back if an update broke this.",                                                               \
        COMFY_ARGS, .in_use = "Disabling smart memory management|vram state to: LOW_VRAM"

/* An error report has the whole workflow, and so names a VAE node whichever node failed. */
#define SAMPLER_FAILED \
    "Node Type: KSampler|Node Type: SamplerCustom|Node Type: WanVideoSampler|in common_ksampler"

static bool may_have_dynamic_vram(const struct tv_situation *s)
{
    return s->marks & IS(DYNAMIC_VRAM) || s->setting->versions[TV_PROGRAM_COMFYUI] == 0;
}

/* A rasteriser built for another GPU counts garbage, and asks for room to match. */
static bool size_may_be_garbage(const struct tv_situation *s)
{
    return s->cause != TV_CAUSE_WORKLOAD_TOO_LARGE || s->f.request > TV_GIBS(24);
}

const struct tv_remedy tv_remedies_media[] = {
    {TOO_BIG, FOR(COMFYUI), ON(MODEL),
     "Start ComfyUI without --highvram and --gpu-only, which keep every model on the card.",
     COMFY_ARGS, .when = IS(HIGH_VRAM)},
    {TV_BARE_SHORTAGE, FOR(COMFYUI), ON(CAUSE),
     NOT_THE_CARD " On Windows, enlarge the pagefile too.", COMFY_ARGS,
     .in_use = "--disable-pinned-memory", .unless = IS(POOL_FULL) | IS(LINUX),
     .since = TV_VERSION(0, 3, 69)},
    {TV_BARE_SHORTAGE, FOR(COMFYUI), ON(CAUSE), NOT_THE_CARD, COMFY_ARGS,
     .in_use = "--disable-pinned-memory", .unless = IS(POOL_FULL), .since = TV_VERSION(0, 3, 69)},
    {TV_BARE_SHORTAGE, FOR(COMFYUI), ON(NEXT),
     "Have ComfyUI move weights the plain way: `--disable-dynamic-vram --disable-async-offload "
     "--disable-cuda-malloc`. " COMFY_VERSIONS,
     COMFY_ARGS, .in_use = "--disable-dynamic-vram", .unless = IS(POOL_FULL) | IS(DECODING),
     .holds = may_have_dynamic_vram},
    {TV_BARE_SHORTAGE, FOR(COMFYUI), ON(NEXT),
     "Have ComfyUI move weights the plain way: `--disable-async-offload "
     "--disable-cuda-malloc`. " COMFY_VERSIONS,
     COMFY_ARGS, .in_use = "--disable-async-offload", .unless = IS(POOL_FULL) | IS(DECODING),
     .since = TV_VERSION(0, 3, 76)},
    {USE_LESS, FOR(COMFYUI), ON(WORK),
     "The text encoder does not fit. Set `device` to cpu in the Load CLIP node, or load an fp8 or "
     "GGUF one.",
     .source = "ComfyUI: nodes.py",
     .sign = "Node Type: CLIPTextEncode|executing CLIPTextEncode|CLIPTextEncode "
             "Allocation|CLIPTextEncode torch.|in encode_from_tokens"},
    {USE_LESS, FOR(COMFYUI), ON(WORK),
     "Use the VAE Decode (Tiled) node, or the node's own VAE tiling, with a smaller tile size. A "
     "lower resolution, fewer frames or smaller models help too, and `--cpu-vae` keeps the VAE off "
     "the card.",
     .source = "ComfyUI: nodes.py and comfy/cli_args.py", .in_use = SAMPLER_FAILED,
     .when = IS(DECODING)},
    {USE_LESS, FOR(COMFYUI), ON(WORK),
     "Raise `blocks_to_swap` in the WanVideo BlockSwap node, use a lower resolution or fewer "
     "frames, and load the model as fp8. Try it without the torch.compile node too.",
     .source = "ComfyUI-WanVideoWrapper: nodes.py",
     .sign = "Node Type: WanVideoSampler|WanVideoSampler "
             "Allocation|wanvideo/modules/model.py|wanvideo\\modules\\model.py"},
    {USE_LESS, FOR(COMFYUI), ON(WORK),
     "Use a lower resolution, fewer frames or a batch_size of 1, and an fp8 or GGUF model. Where a "
     "loader node offers block swap or offloading, raise it."},
    {USE_LESS, FOR(COMFYUI), ON(MODEL),
     "Leave ComfyUI's estimates more slack: `--reserve-vram 2 --disable-smart-memory`. Then try "
     "`--disable-dynamic-vram --lowvram`, and update ComfyUI and its custom nodes, or go back if "
     "an update broke this.",
     COMFY_ARGS, .in_use = "Disabling smart memory management", .when = IS(DYNAMIC_VRAM)},
    {USE_LESS, FOR(COMFYUI), ON(MODEL), MORE_SLACK("`--lowvram`"), .before = DYNAMIC_BY_DEFAULT},
    {USE_LESS, FOR(COMFYUI), ON(MODEL), MORE_SLACK(LOW_VRAM)},
    {USE_LESS, FOR(COMFYUI), ON(MODEL),
     "Leave ComfyUI's estimates more slack: `--reserve-vram 2`. Then try `--novram` or "
     "`--disable-cuda-malloc`, and update ComfyUI and its custom nodes, or go back if an update "
     "broke this.",
     COMFY_ARGS},

    {USE_LESS, FOR(FORGE), ON(NONE),
     "Merging the LoRA into the weights did not fit. Skip it: under Diffusion in Low Bits, choose "
     "\"Automatic (fp16 LoRA)\".",
     FORGE_UI, .sign = "ERROR lora diffusion_model|Patching LoRA weights|in merge_lora_to_weight"},
    {USE_LESS, FOR(FORGE), ON(MODEL),
     "Lower GPU Weights, at the top of the page, by 2 GB or more: what it leaves is all that "
     "sampling has. Choose an fp8 or nf4 model under Diffusion in Low Bits.",
     FORGE_UI},
    {USE_LESS, FOR(FORGE), ON(WORK),
     "Use a lower resolution or batch size, tick \"Enabled for VAE\" under Never OOM Integrated, "
     "which tiles it, or start Forge with `--always-offload-from-vram`.",
     .source = "Forge: extensions-builtin/sd_forge_neveroom and backend/args.py"},

    {USE_LESS, FOR(A1111), ON(MODEL),
     "Add `--medvram --xformers` to COMMANDLINE_ARGS (then try `--lowvram`), and take out "
     "--no-half and --precision full unless the card needs them.",
     A1111_ARGS, .in_use = "--medvram|--lowvram"},
    {USE_LESS, FOR(A1111), ON(MODEL),
     "Put `--lowvram --xformers` in COMMANDLINE_ARGS, and take out --no-half and --precision full "
     "unless the card needs them.",
     A1111_ARGS, .in_use = "--lowvram"},
    {USE_LESS, FOR(A1111), ON(MODEL),
     "Add `--xformers` to COMMANDLINE_ARGS, and take out --no-half and --precision full unless the "
     "card needs them.",
     A1111_ARGS, .in_use = "--xformers"},
    {USE_LESS, FOR(A1111), ON(WORK),
     "Use a lower resolution, upscale factor or batch size, a tiled VAE, and fewer ControlNets and "
     "extensions."},

    {TOO_BIG, FOR(PYTORCH), ON(NONE),
     "These words come from an allocator that ComfyUI turns on. If that is the program, start it "
     "with `--reserve-vram 2 --disable-smart-memory`, then try " LOW_VRAM
     " or `--disable-cuda-malloc`.",
     COMFY_ARGS, .sign = "Allocation on device", .not_programs = TV_APPLICATIONS},
    {TOO_BIG, FOR(UNKNOWN) | FOR(PYTORCH), ON(NONE),
     "If this is A1111 or ComfyUI on DirectML, start it with `--lowvram`; A1111 may do with "
     "`--medvram --opt-sub-quad-attention`. Failing that, ComfyUI has `--cpu`.",
     A1111_ARGS, .sign = "not enough GPU video memory available", .not_programs = TV_APPLICATIONS},
    {USE_LESS, FOR(FOOOCUS), ON(MODEL),
     "Start Fooocus with `--attention-split --always-low-vram`, then try `--always-no-vram`.",
     FOOOCUS_ARGS, .in_use = "--always-low-vram"},
    {USE_LESS, FOR(FOOOCUS), ON(WORK),
     "Fooocus keeps its models in RAM, so give the system 40 GB of swap (virtual memory). Use a "
     "lower resolution, no refiner and fewer image prompts.",
     FOOOCUS_ARGS},

    {CAUSE(WORKLOAD_TOO_LARGE) | TV_BARE_SHORTAGE | CAUSE(IMPOSSIBLE_REQUEST_SIZE), FOR(SPLATTING),
     ON(CAUSE),
     "Rebuild diff-gaussian-rasterization and simple-knn on this machine: delete their build "
     "folders, put this GPU in TORCH_CUDA_ARCH_LIST, and use PyTorch's own CUDA version.",
     .source = "PyTorch: torch/utils/cpp_extension.py", .holds = size_may_be_garbage},
    {USE_LESS, FOR(SPLATTING), ON(WORK),
     "Keep the images in RAM, at a lower resolution: `--data_device cpu -r 2`. A higher "
     "`--densify_grad_threshold` makes fewer Gaussians.",
     .source = "Gaussian Splatting: README.md"},

    {USE_LESS, FOR(DIFFUSERS), ON(WORK),
     "Decode in pieces: `pipe.vae.enable_tiling()` and `enable_slicing()`. A lower resolution or "
     "fewer frames helps too.",
     .source = "Diffusers: diffusers/models/autoencoders/vae.py", .when = IS(DECODING)},
    {USE_LESS, FOR(DIFFUSERS), ON(MODEL),
     "Call `pipe.enable_model_cpu_offload()` in place of `pipe.to(\"cuda\")`, or the slower "
     "`enable_sequential_cpu_offload()`. Load with `dtype=torch.float16` (torch_dtype, in older "
     "releases), or quantised.",
     PIPELINES},
    {USE_LESS, FOR(DIFFUSERS), ON(WORK),
     "Use a lower resolution, fewer frames or a smaller batch, with VAE tiling and "
     "`enable_attention_slicing()` or xformers.",
     PIPELINES},

    {USE_LESS, FOR(FASTER_WHISPER) | FOR(CTRANSLATE2), ON(WORK),
     "Pass `compute_type=\"int8\"`, lower `batch_size` and `beam_size` (or best_of), or use a "
     "smaller model (for Whisper: turbo, medium, small). A server should run one request at a "
     "time. Failing that, use `device=\"cpu\"`.",
     .source = "faster-whisper: faster_whisper/transcribe.py; WhisperX: whisperx/__main__.py"},
    {USE_LESS, FOR(FASTER_WHISPER) | FOR(CTRANSLATE2), ON(HOLDER),
     "Check with `nvidia-smi` that no other process holds the card, or choose a free GPU. "
     "CTranslate2 cannot use PyTorch's cache either: after alignment or diarisation, delete that "
     "model, and call `gc.collect()` and `torch.cuda.empty_cache()`.",
     TORCH_CUDA, .second = true},
    {USE_LESS, FOR(FASTER_WHISPER) | FOR(CTRANSLATE2), ON(MODEL),
     "Load one model at a time, and split long audio into chunks."},
    {USE_LESS, FOR(WHISPER), ON(MODEL),
     "Use a smaller model, as `--model small`: large needs about 10 GB, turbo 6, medium 5 and "
     "small 2. Or run it with `--device cpu`.",
     .source = "Whisper: README.md and whisper/transcribe.py"},
    {USE_LESS, FOR(WHISPER), ON(WORK),
     "Load the model once, in one process: a notebook that has loaded it before needs its kernel "
     "restarted. faster-whisper runs the same models in less memory."},

    {USE_LESS, FOR(NCNN) | FOR(REAL_ESRGAN), ON(WORK),
     "Work in smaller tiles: set the tile size (--tile, or -t) to 256 or less. If a small tile "
     "fails too, update the program and the driver, or choose another GPU.",
     .source = "Real-ESRGAN: README.md"},

    {USE_LESS, FOR(BLENDER), ON(MODEL),
     "Make the scene lighter: turn on Render > Simplify, set a Texture Size Limit (formerly "
     "Texture Limit) and lower Max Subdivision; use instances, and fewer particles.",
     .source = "Blender: intern/cycles/blender/addon/ui.py"},
    {USE_LESS, FOR(BLENDER), ON(WORK),
     "Under Render > Performance, lower Tile Size to 512 and turn Persistent Data off. Denoise on "
     "the CPU, leave the rendered viewport, try CUDA in place of OptiX, or render on the CPU.",
     .source = "Blender: intern/cycles/blender/addon/ui.py"},
    {0},
};
