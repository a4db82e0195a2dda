/* Frameworks, for a program that has no rows of its own. */
#include "diagnose/explain/remedies/shorthand.h"

#define ORT_OPTIONS .source = "ONNX Runtime: cuda_execution_provider_info.cc"

/* From this release the pool starts at 75% of the card, and may grow unless it is given a share. */
#define POOL_GROWS TV_VERSION(0, 12, 1)

/* A pool of 75% of the card can be made larger by a quarter at most. */
static bool larger_pool_may_do(const struct tv_situation *s)
{
    if (s->setting->versions[TV_PROGRAM_JAX] >= POOL_GROWS)
        return false;
    const struct tv_figures *f = &s->f;
    double wanted = f->request + (tv_has(f->pool_used) ? f->pool_used : 0);
    return !(f->request > TV_GIBS(80) || fmax(wanted, f->needed) > 1.27 * f->pool_limit);
}

const struct tv_remedy tv_remedies_frameworks[] = {
    {TOO_BIG, FOR(ALPHAFOLD), ON(MODEL),
     "On native Linux, let it run over into RAM with unified memory: `TF_FORCE_UNIFIED_MEMORY=true "
     "XLA_PYTHON_CLIENT_PREALLOCATE=false XLA_CLIENT_MEM_FRACTION=3.2`.",
     .source = "AlphaFold 3: docs/performance.md", .unless = IS(WINDOWS) | IS(MANAGED)},
    {TOO_BIG, FOR(TENSORFLOW), ON(NONE),
     "A compiled cluster takes all its buffers at once, so run without XLA: "
     "`tf.config.optimizer.set_jit(False)`, and no tf_xla_auto_jit in TF_XLA_FLAGS.",
     .source = "TensorFlow manual: tf.config.optimizer.set_jit", .when = IS(AUTO_JIT)},
    {USE_LESS, MAYBE_JAX | FOR(TENSORFLOW), ON(WORK),
     "Use a smaller batch size, or smaller inputs (sequence length, resolution), and feed the data "
     "in batches rather than as one tensor."},
    {CAUSE(WORKLOAD_TOO_LARGE), MAYBE_JAX, ON(SHARE),
     "Before JAX 0.12.1 its pool stops at 75% of the card. Give it more: "
     "`XLA_CLIENT_MEM_FRACTION=.95` " OLD_FRACTION
     ". If other programs share the card, lower it or set XLA_PYTHON_CLIENT_PREALLOCATE=false. "
     "Past the whole card, it needs a larger GPU or more of them.",
     JAX_CLIENT, .holds = larger_pool_may_do},
    {USE_LESS, FOR(JAX) | FOR(XLA), ON(MODEL),
     "Use a smaller model or 16-bit types, shard it over more GPUs or use a larger one, or on "
     "native Linux let it run over into RAM with unified memory. That takes both "
     "TF_FORCE_UNIFIED_MEMORY=true and a memory fraction over 1.",
     .source = "AlphaFold 3: docs/performance.md", .unless = IS(WINDOWS) | IS(MANAGED)},
    {USE_LESS, FOR(TENSORFLOW), ON(MODEL),
     "Use a smaller model or mixed precision, and call `keras.backend.clear_session()` between "
     "models. If other processes share the card, stop them or set TF_FORCE_GPU_ALLOW_GROWTH=true. "
     "A small card may leave only the CPU.",
     .source = "TensorFlow guide: Use a GPU; Keras: keras/src/backend/common/global_state.py"},

    {USE_LESS, FOR(ONNX_RUNTIME), ON(WORK),
     "Use a smaller batch, input or model, and fewer sessions, threads or workers at once. Failing "
     "that, it needs a larger GPU or the CPU provider."},
    {USE_LESS, FOR(ONNX_RUNTIME), ON(MODEL),
     "Give the CUDA provider `arena_extend_strategy=kSameAsRequested` and "
     "`cudnn_conv_algo_search=HEURISTIC`, and raise any `gpu_mem_limit`. Or use a smaller or fp16 "
     "model.",
     ORT_OPTIONS},

    {USE_LESS | CAUSE(UNATTRIBUTED), FOR(TENSORRT), ON(WORK),
     "Build for a smaller batch and input shape (the profile's maximum shapes, the resolution), "
     "or for one fixed shape, and from an fp16 model. (TensorRT 11 has no --fp16 switch.)",
     TENSORRT_BUILDER},
    {USE_LESS | CAUSE(UNATTRIBUTED), FOR(TENSORRT), ON(MODEL),
     "Set the provider's `trt_max_workspace_size` (ORT_TENSORRT_MAX_WORKSPACE_SIZE), in bytes, to "
     "what the card has free.",
     .source = "ONNX Runtime manual: TensorRT execution provider", .when = IS(TENSORRT_PROVIDER)},
    {USE_LESS | CAUSE(UNATTRIBUTED), FOR(TENSORRT), ON(MODEL),
     "Set the builder's workspace to what the card has free: `trtexec "
     "--memPoolSize=workspace:2048` (in MiB), or `setMemoryPoolLimit` (in bytes). Free the source "
     "model and stop other processes before building.",
     TENSORRT_BUILDER},

    {USE_LESS, FOR(PADDLE), ON(WORK),
     "Use a smaller batch size and smaller images (in PaddleOCR, `text_det_limit_side_len` and "
     "`text_recognition_batch_size`). A server should run fewer predictors at once.",
     .source = "PaddleOCR: paddleocr/_pipelines/ocr.py"},
    {USE_LESS, FOR(PADDLE), ON(MODEL),
     "Use a smaller (mobile) model, and turn off the pipeline's unused models. If "
     "FLAGS_allocator_strategy is naive_best_fit, which takes most of the card at once, put it "
     "back to auto_growth. Failing that, it needs a larger GPU or the CPU.",
     .source = "Paddle manual: FLAGS, memory management"},

    {USE_LESS, FOR(RAPIDS), ON(WORK),
     "Work on smaller partitions, chunks or batches, or let cuDF spill to RAM with CUDF_SPILL=on. "
     "Turn managed memory off if it is on: WSL cannot oversubscribe it.",
     .source = "cuDF manual: Spilling to host memory", .platforms = TV_ON_WSL},
    {USE_LESS, FOR(RAPIDS), ON(WORK),
     "Work on smaller partitions, chunks or batches, as with Dask-cuDF and a smaller `blocksize`, "
     "and keep fewer columns. Or let data spill to RAM, with cuDF's CUDF_SPILL=on or managed "
     "memory.",
     .source = "cuDF manual: Spilling to host memory"},
    {USE_LESS, FOR(RAPIDS), ON(MODEL),
     "With Dask-CUDA, lower `device_memory_limit` so that it spills sooner. On native Linux, "
     "`rmm.reinitialize(managed_memory=True)` lets every library run over into RAM.",
     RMM_AND_DASK, .unless = IS(WINDOWS)},
    {USE_LESS, FOR(RAPIDS), ON(MODEL),
     "With Dask-CUDA, lower `device_memory_limit` so that it spills sooner.",
     .source = "Dask-CUDA: dask_cuda/local_cuda_cluster.py"},
    {USE_LESS, FOR(CUPY), ON(WORK),
     "Work in smaller chunks or batches, in float32. Delete arrays that are done with, then call "
     "`cupy.get_default_memory_pool().free_all_blocks()`.",
     .source = "CuPy manual: Memory management"},
    {USE_LESS, FOR(XGBOOST), ON(WORK),
     "Use a `QuantileDMatrix` or external memory, lower `max_bin` and `max_depth`, and delete each "
     "booster before training the next.",
     .source = "XGBoost manual: GPU support"},
    {TOO_BIG, FOR(FAISS), ON(MODEL),
     "Make the index smaller (IVFPQ, or `useFloat16` in the cloner's options), spread it over GPUs "
     "with `shard`, or keep it on the CPU. Add and search in smaller batches.",
     .source = "Faiss: faiss/gpu/GpuClonerOptions.h",
     .sign = "type FlatData|type IVFLists|type TemporaryMemoryOverflow"},
    {USE_LESS, FOR(FAISS), ON(SCRATCH),
     "Each StandardGpuResources takes up to 1.5 GiB of scratch space. Make only one, and shrink it "
     "with `setTempMemory` or `noTempMemory`. Faiss cannot use what PyTorch or TensorFlow has "
     "cached, so have them free it or take less.",
     .source = "Faiss: faiss/gpu/StandardGpuResources.h"},
    {USE_LESS, FOR(FAISS), ON(MODEL),
     "Add and search in smaller batches, use a compressed index (IVFPQ), or keep it on the CPU."},
    {0},
};
