/* Facts that show the platform, the programs and what they were doing. */
#include "diagnose/explain/signature.h"

#define SHOWS(mark) NULL, TV_FACT, .marks = TV_MARK(mark)
#define NAMES(program) NULL, TV_FACT, .programs = TV_PROGRAM(program)
#define PREFIX_OF(program) NAMES(program), .traits = TV_IN_PREFIX
#define VERSION_OF(program) "[:=(]* v? %version", TV_FACT, .programs = TV_PROGRAM(program)

/* Squeezed text has no backslashes, so a Windows path reads as its parts run together. */
#define PATH(folder, name) folder "/" name "|" folder name "|"
#define PACKAGE(name) PATH("packages", name)

const struct tv_signature tv_signatures_setting[] = {
    {"microsoft-standard|/usr/lib/wsl|WSL is detected|misc dxg: dxgk|dxgk:err|/mnt/c/|/mnt/d/|"
     "/mnt/e/|/dev/dxg|libdxcore|wsl.localhost|.wslconfig|on WSL2|in WSL2|under WSL|WSL version|"
     "@DESKTOP-|@LAPTOP-",
     SHOWS(WSL)},
    {"TCC/WDDM|Driver-Model|Docker Desktop for Windows", SHOWS(WINDOWS)},
    {"C:\\Users|C:/Users|Lib\\site-packages|python_embeded|python.exe|nvcuda.dll|ollama.exe|"
     "server.exe|cli.exe|main.exe|ggml-cuda.dll|ggml-vulkan.dll|C:/a/ollama|D:/a/llama.cpp|"
     "Platform: Windows|[MSC v.|with MSVC|WinError|AppData\\Local|exit status 0xc|"
     "c10\\core|c10\\cuda|Press any key to continue",
     SHOWS(WINDOWS_PATH)},
    {"/lib/python3|/lib/python2|/lib64/python|/usr/local/|/usr/lib/|/usr/share/ollama|File "
     "\"/home/|"
     "File \"/root/|/root/.|Platform: Linux|-linux-gnu|(core dumped)|systemd[",
     SHOWS(POSIX)},
    {"docker run|docker compose|docker-compose|kubepods|/docker/|OOMKilled|kubectl",
     SHOWS(CONTAINER)},

    {"unrecognized arguments:|Unknown vLLM environment variable|invalid argument: -|"
     "unknown argument:|No such option:|ambiguous option:|is no longer supported|"
     "Unrecognized CachingAllocator option|got an unexpected keyword argument",
     NULL, TV_FACT, .traits = TV_REJECTION},

    {"PyTorch version|torch version|torch==", VERSION_OF(PYTORCH)},
    {"LLM engine|vLLM API server version|vLLM server version|vLLM version", VERSION_OF(VLLM)},
    {"SGLang version|sglang:|sglang==", VERSION_OF(SGLANG)},
    {"ComfyUI version", VERSION_OF(COMFYUI)},
    {":11434 (version|ollama version is", VERSION_OF(OLLAMA)},
    {"Unsloth", VERSION_OF(UNSLOTH)},
    {"jaxlib:|jaxlib==", VERSION_OF(JAX)},
    {"TensorFlow version|tensorflow==", VERSION_OF(TENSORFLOW)},
    {"TensorRT version", VERSION_OF(TENSORRT)},
    {"Transformers:|transformers==|transformers version", VERSION_OF(TRANSFORMERS)},
    {"Blender", VERSION_OF(BLENDER)},
    {"build:|build =|build_info:", "b? (?<version>\\d{4,5}) [(-] [\\da-f\\ \\n]{7}", TV_FACT,
     .programs = TV_PROGRAM(LLAMA_CPP)},

    {PACKAGE("vllm") PATH("vllm", "v1") PATH("vllm", "worker") PATH("vllm", "engine")
         PATH("vllm",
              "model_executor") "vllm serve|vllm.entrypoints|vLLM API server|"
                                "non-default args: "
                                "{|gpu_model_runner.py|EngineDeadError|capture_model|("
                                "EngineCore|EngineCore "
                                "failed|gpu_worker.py|VllmWorker|RayWorkerVllm|multiproc_executor."
                                "py|llm_engine.py|from vllm import|--max-model-len|--enforce-eager",
     NAMES(VLLM)},
    {PATH("sglang", "srt") "sglang.launch_server|sglang serve|server_args=ServerArgs|"
                           "Scheduler hit an exception",
     NAMES(SGLANG)},
    /* vLLM's logger puts the month after the level. */
    {"(Worker_TP|(Worker_PP|(Worker_DP|(APIServer|(RayWorkerWrapper|vllm-1|ERROR 01-|ERROR "
     "02-|ERROR 03-|ERROR 04-|ERROR 05-|ERROR 06-|ERROR 07-|ERROR 08-|ERROR 09-|ERROR 10-|ERROR "
     "11-|ERROR 12-",
     PREFIX_OF(VLLM)},
    {"ollama", PREFIX_OF(OLLAMA)},
    {"sglang", PREFIX_OF(SGLANG)},
    {"(WorkerDict", PREFIX_OF(VERL)},
    {"text_generation_server|text_generation_launcher|text_generation_router", NAMES(TGI)},
    {"tensorrt_llm|[TensorRT-LLM]|[TRT-LLM]", NAMES(TENSORRT_LLM)},
    {"lmdeploy|turbomind", NAMES(LMDEPLOY)},
    {"exllamav2|exllamav3|tabbyAPI|exllama/|exllama\\model.py|exllama_hf", NAMES(EXLLAMA)},
    {"/ollama|.ollama|ollama[|ollama run|ollama serve|ollama "
     "ps|ollama._types|ollama\\llm|ollama\\ml|ollama\\llama|Ollama\\lib|OLLAMA_HOST|OLLAMA_NUM|"
     "OLLAMA_DEBUG|blobs/sha256-|blobs\\sha256-|memory layout cannot be|llama "
     "runner|source=sched.go|source=server.go|source=ggml.go|source=routes.go|num_ctx|Error: POST "
     "predict",
     NAMES(OLLAMA)},
    {"llama-server|llama-cli|llama-bench|llama-completion|common_init_from_params|"
     "common_init_result|srv load_model|main: loading model|main: error:|llama_params_fit",
     NAMES(LLAMA_CPP)},
    {"llama_cpp/|llama_cppllama.py|llama-cpp-python|Failed to create llama_context|Could not load "
     "Llama model from path",
     NAMES(LLAMA_CPP_PYTHON)},
    {"koboldcpp", NAMES(KOBOLDCPP)},
    {"whisper_init|whisper_model_load|whisper.cpp|whisper_backend", NAMES(WHISPER_CPP)},
    {"stable-diffusion.cpp|ggml_extend.hpp", NAMES(SD_CPP)},
    {"llama_model_load|llama_context|llama_new_context|llama_kv_cache|ggml_cuda|ggml-cuda|"
     "ggml_backend|ggml_gallocr",
     NAMES(GGML)},
    {"ComfyUI|comfy/|custom_nodes|Exception during processing|Error occurred when executing|"
     "Got an OOM, unloading|Prompt executed in|Node "
     "Type:|KSampler|WanVideoSampler|SamplerCustom|VAEDecode",
     NAMES(COMFYUI)},
    {"webui-forge|webui_forge|modules_forge|ldm_patched|[Memory Management]|Required Inference "
     "Memory:|Remaining GPU Memory:|Patching LoRAs|GPU Weights|"
     "Version: f2.|Version: f0.|forge_objects|" PATH("backend", "memory_management") "sd-forge",
     NAMES(FORGE)},
    {"stable-diffusion-webui|Launching Web UI with|Error completing request|COMMANDLINE_ARGS|"
     "webui-user|sd.webui|AUTOMATIC1111|Torch active/reserved|sd_hijack|Stable diffusion model "
     "failed to load|GB, Sys:|Sys VRAM:|" PATH("modules", "call_queue.py")
         PATH("modules", "sd_models.py") "sd_samplers",
     NAMES(A1111)},
    /* Not its bare name, which ComfyUI's nodes and Forge's extensions borrow. */
    {"Fooocus version:|[Fooocus]|[Fooocus Model Management]|entry_with_update.py|" PATH(
         "modules", "async_worker.py") "fcbh.model_management",
     NAMES(FOOOCUS)},
    {"sd-scripts|kohya_ss|train_network.py|sdxl_train|flux_train|musubi", NAMES(KOHYA)},
    {PACKAGE("unsloth") PATH(
         "unsloth",
         "models") "unsloth_zoo|unsloth_compiled|Unsloth:|Unsloth - "
                   "2x|save_pretrained_gguf(|push_to_hub_gguf(|FastLanguageModel|FastVisionModel",
     NAMES(UNSLOTH)},
    {PATH("transformers", "trainer") PATH("trl", "trainer") "_inner_training_loop|llamafactory|"
                                                            "axolotl|per_device_train_batch_size",
     NAMES(TRAINER)},
    {PATH("deepspeed", "runtime") PATH("deepspeed", "ops") "deepspeed.initialize",
     NAMES(DEEPSPEED)},
    {"verl/trainer|verl/workers|verl.trainer|verl/single_controller|actor_rollout_ref",
     NAMES(VERL)},
    /* Its bare name is also that of a backbone in other programs. */
    {"darknet detect|darknet.exe|darknet: ./src|dark_cuda.c|Try to set subdivisions",
     NAMES(DARKNET)},
    {"ultralytics|yolov5|yolov7|yolov8", NAMES(ULTRALYTICS)},
    {PACKAGE("diffusers") PATH("diffusers", "pipelines") PATH(
         "diffusers",
         "models") "Loading pipeline components|DiffusionPipeline|FluxPipeline|DiffusionXLPipeline",
     NAMES(DIFFUSERS)},
    {PACKAGE("transformers") PATH("transformers", "model")
         PATH("transformers", "generation") "transformers_modules|Loading checkpoint "
                                            "shards|AutoModelFor|AutoModel.from_pretrained",
     NAMES(TRANSFORMERS)},
    {PATH("whisper", "transcribe.py") PATH("whisper", "__init__.py")
         PATH("whisper", "model.py") "whisper.load_model",
     NAMES(WHISPER)},
    {"faster_whisper|faster-whisper|whisperx", NAMES(FASTER_WHISPER)},
    {"realesrgan|real-esrgan", NAMES(REAL_ESRGAN)},
    {"rasterize_gaussians|diff_gaussian_rasterization|simple_knn|distCUDA2|Loading Training "
     "Cameras",
     NAMES(SPLATTING)},
    {"alphafold|colabfold", NAMES(ALPHAFOLD)},
    {PATH("intern", "cycles") "Blender quit|Scene, ViewLayer", NAMES(BLENDER)},
    {PACKAGE("torch") "torch.cuda.|torch.OutOfMemoryError|torch.AcceleratorError|"
                      "CUDA_LAUNCH_BLOCKING=1|TORCH_USE_CUDA_DSA|RuntimeError: CUDA error:|"
                      "RuntimeError: CUDA out of|RuntimeError: cuDNN "
                      "error|torch.distributed.|THCudaCheck|cuda runtime error "
                      "(|aten/src/|aten\\src\\ATen|Triton "
                      "Error [CUDA]",
     NAMES(PYTORCH)},
    {PATH("jax", "_src") "XlaRuntimeError|JaxRuntimeError|jaxlib.|import jax|CudaDevice(id=|"
                         "pjrt_stream_executor|external/org_tensorflow",
     NAMES(JAX)},
    /* Not the lines that it prints on import, which many PyTorch programs' logs have. */
    {PATH("tensorflow", "python")
         PACKAGE("keras") "tensorflow\\core\\common_runtime|tensorflow\\core\\framework|"
                          "tensorflow\\core\\kernels|tensorflow\\stream_executor\\cuda\\cuda_d|"
                          "tensorflow.python|tensorflow/core/common_runtime|tensorflow/core/"
                          "framework|tensorflow/core/kernels|tensorflow/stream_executor/cuda/"
                          "cuda_d|/job:localhost|Dst tensor is not|GEMM launch failed|Failed to "
                          "get convolution algorithm|OOM when allocating tensor|allocate memory "
                          "[Op:|Graph execution error",
     NAMES(TENSORFLOW)},
    {"ctranslate2", NAMES(CTRANSLATE2)},
    {"onnxruntime", NAMES(ONNX_RUNTIME)},
    {"tensorrt_execution_provider", SHOWS(TENSORRT_PROVIDER)},
    {"[TRT] [|: [TRT]:|[TensorRT]|trtexec|nvinfer1", NAMES(TENSORRT)},
    {PACKAGE("paddle") PATH("paddle", "phi")
         PATH("paddle", "fluid") "paddleocr|paddlex|PaddlePaddle|(External) CUDA "
                                 "error|(PreconditionNotMet)",
     NAMES(PADDLE)},
    {PACKAGE("cudf") PACKAGE("cuml")
         PACKAGE("cugraph") "RMM_ERROR_|rmm/mr/|include/rmm/|RMM "
                            "failure|dask_cuda|libcudf|rmm::out|bad_alloc: out_of_memory",
     NAMES(RAPIDS)},
    {PATH("cupy", "cuda") "cupy.cuda|cupy_backends", NAMES(CUPY)},
    {"xgboost", NAMES(XGBOOST)},
    {PATH("faiss", "gpu") "faiss::gpu|StandardGpuResources", NAMES(FAISS)},

    {"in load_model|in from_pretrained|in create_weights|in load_weights|return t.to(|"
     "in set_module_tensor_to_device|in _load_state_dict_into_meta_model|in "
     "caching_allocator_warmup",
     SHOWS(LOADING)},
    {"in default_restore_location|in _cuda_deserialize|in restore_location|in persistent_load",
     SHOWS(CHECKPOINT)},
    {"in profile_run|in determine_available_memory|in determine_num_available_blocks|"
     "in profile_num_available_blocks",
     SHOWS(PROFILING)},
    {"capture_model|in init_cuda_graphs|in capture_one_batch_size", SHOWS(CAPTURING)},
    {"in backward|.backward(|in training_step|optimizer.step(|in train_|train.py|trainer.py|"
     "finetune.py|train_dreambooth|train_text_to_image|***** Running "
     "training|training_epoch_loop|epoch_based_runner|in run_iter|in _init_group|trainer.train(",
     SHOWS(TRAINING)},
    {"in evaluation_loop|in nested_concat|pad_and_concatenate", SHOWS(EVALUATING)},
    /* Only a frame has a line number before it: squeezed prose says "invalidate" too. */
    {"in evaluate|in validate", "(?<=\\dinevaluate|\\dinvalidate)", TV_FACT,
     .marks = TV_MARK(EVALUATING)},
    {"in validation_step|in val_one_epoch|in val_epoch|in valid_epoch|in eval_epoch",
     SHOWS(EVALUATING)},
    {"in unsloth_save|in save_pretrained_merged|in "
     "_merge_lora|save_pretrained_gguf(|push_to_hub_gguf(|Merging 4bit and LoRA",
     SHOWS(SAVING)},
    {"VAEDecode|VAE "
     "Decode|vae.decode(|first_stage_model.decode|WanVideoDecode|VAEEncode|vae.encode(|"
     "regular VAE decoding",
     SHOWS(DECODING)},
    {"dataloader.py|DataLoader worker|in "
     "_worker_loop|multiprocessing/reductions|multiprocessing/synchronize|multiprocessing/"
     "heap|multiprocessing/queues|"
     "multiprocessing\\reductions|multiprocessing\\queues|multiprocessingspawn.py|dataloader's "
     "workers",
     SHOWS(DATA_LOADER)},
    {"cpp_extension.py|ninja: build stopped|cc1plus|Building wheel for", SHOWS(COMPILING)},
    {"in _execute_mm_encoder|in embed_multimodal|get_multimodal_embeddings|self.visual(|"
     "clip_model_loader|clip_ctx:|clip_init:",
     SHOWS(MULTIMODAL)},
    {"NCCL WARN|NCCL error|ncclSystemError|using device CUDA1|CUDA1 model buffer|"
     "using device Vulkan1|using device ROCm1",
     SHOWS(SEVERAL_GPUS)},
    {"/xla_run}}|tf_xla_auto_jit=", SHOWS(AUTO_JIT)},
    {"vram state to: HIGH_VRAM|--highvram", SHOWS(HIGH_VRAM)},
    {"comfy_aimdo|comfy-aimdo|DynamicVRAM|dynamic VRAM loading", SHOWS(DYNAMIC_VRAM)},
    {"GGML_CUDA_ENABLE_UNIFIED_MEMORY=1|TF_FORCE_UNIFIED_MEMORY=1|TF_FORCE_UNIFIED_MEMORY=true",
     SHOWS(MANAGED)},

    {"AutoBatch: Using batch-size|Finished batch size finder", NULL, TV_FACT,
     .marks = TV_MARK(RETRY) | TV_MARK(STARTED)},
    {"retrying with|and trying again|applying backoff|Reducing to batch|Decreasing batch size|"
     "falling back to CPU",
     SHOWS(RETRY)},
    {"graph splits =|compute buffer size =|server is listening|model loaded|warming up the model|"
     "llama runner started|Model loading took|Loading model weights took|Load weight end|Graph "
     "capturing finished|reserve took|listening on http|Application startup "
     "complete|initializing, n_slots|initializing slots|"
     "fired up and ready to roll|Starting training for|ms/step|s/step|completions HTTP/1.1\" 200",
     SHOWS(STARTED)},
    {"TypeError:|KeyError:|AttributeError:|ImportError:|ModuleNotFoundError:|NotImplementedError|"
     "AssertionError|ValueError:|IndexError:|FileNotFoundError|ValidationError|CalledProcessError|"
     "unknown model architecture|GGML_ASSERT|wrong number of tensors|missing tensor|"
     "Ninja build failed|Address already in use|illegal instruction|undefined symbol|"
     "not supported|invalid magic|shapes cannot be multiplied|is invalid for input of size",
     SHOWS(OTHER_ERROR)},
    /* Unless it is a wrapper's, or may be about the GPU. */
    {"RuntimeError:",
     "(?! .{0,60}? (?: engine | worker | process | runner | server | cuda | cublas | cudnn | nccl "
     "| hip | gpu | device | mem | alloc | oom ) ) [a-z]",
     TV_FACT, .marks = TV_MARK(OTHER_ERROR)},
    {0},
};
