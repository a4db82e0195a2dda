/* CuPy, Numba and NCCL, and CUDA's own errors as any program may print them. */
#include "diagnose/explain/signature.h"

#define OUT_OF_MEMORY "(?:CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|out of memory)"

/* The words between a call's name and its error, as in "(...) failed with 2: ". */
#define FAILS_WITH "(?:\\([^)]{0,100}\\))? (?:(?!cudaMalloc|cuMemAlloc|Tried to).){0,48}?"

/* The other way round, as CUDA's samples have it: the error, then the call. */
#define NAMES_CALL(calls) \
    ".{0,100}? (?:_OF_MEMORY|MemoryAllocation|out of memory) .{0,24}? (?:" calls ")"

static void judge_cupy(struct tv_case *c)
{
    const struct tv_figures *f = &c->f;
    double wanted = f->allocated + f->request;
    TV_SAY(c, "CuPy held %s and asked for %s more: %s in all.", TV_SIZE(f->allocated),
           TV_SIZE(f->request), TV_SIZE(wanted));
    if (wanted > f->cap) {
        tv_decide(c, TV_ROLE_CAUSE, TV_CAUSE_PROCESS_CAP_REACHED, TV_CONFIDENCE_HIGH);
        TV_SAY(c, "Its pool is limited to %s.", TV_SIZE(f->cap));
    } else if (wanted < TV_GIBS(1)) {
        tv_decide(c, TV_ROLE_GUESS, TV_CAUSE_MEMORY_HELD_ELSEWHERE, TV_CONFIDENCE_LOW);
        TV_SAY(c, "Almost any card has that much.");
    }
}

/* The frames above the error show what kind of memory the call wanted. */
static void judge_bare_shortage(struct tv_case *c)
{
    if (c->near & TV_MARK(PINNING)) {
        tv_decide(c, TV_ROLE_CAUSE, TV_CAUSE_PINNED_MEMORY_LIMIT, TV_CONFIDENCE_MEDIUM);
        TV_SAY(c, "The error has no figures, and it comes from a line that pins host memory.");
    } else if (c->near & TV_MARK(INITIALISING)) {
        tv_decide(c, TV_ROLE_GUESS, TV_CAUSE_CUDA_INIT_OOM, TV_CONFIDENCE_MEDIUM);
        TV_SAY(c, "The error comes from the line that starts CUDA.");
    } else if (c->near & TV_MARK(OPENING)) {
        tv_decide(c, TV_ROLE_GUESS, TV_CAUSE_MEMORY_HELD_ELSEWHERE, TV_CONFIDENCE_MEDIUM);
        TV_SAY(c, "The error comes from a call that takes nothing but a CUDA context, so the card "
                  "was full beforehand.");
    } else {
        TV_SAY(c, "CUDA reported \"out of memory\", without saying which memory or how much.");
    }
}

static void judge_vague_error(struct tv_case *c)
{
    if (c->marks & TV_MARK(WSL))
        TV_SAY(c, "On WSL, look in `dmesg` for make_resident failing with -12.");
}

#define MANAGED                                                                          \
    TV_IS(MANAGED_MEMORY_LIMIT, HIGH), .traits = TV_SHORTAGE, .marks = TV_MARK(MANAGED), \
                                       .meaning = "The call that failed is for managed memory."
#define BARE_SHORTAGE TV_SYMPTOM, .traits = TV_SHORTAGE, .judge = judge_bare_shortage

const struct tv_signature tv_signatures_cuda[] = {
    {"Out of memory allocating",
     "$request \\(allocated so far: $allocated (?: limit set to: $cap )?",
     TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM), .traits = TV_SHORTAGE, .judge = judge_cupy,
     .programs = TV_PROGRAM(CUPY)},
    {"out of memory to allocate", "$request \\(total $needed",
     TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM), .traits = TV_SHORTAGE, .programs = TV_PROGRAM(CUPY)},

    {"cudaMallocManaged|cuMemAllocManaged|managed_memory_resource|cudaMemPrefetchAsync|rmm/"
     "prefetch.|prefetch_resource_adaptor",
     FAILS_WITH "(?:" OUT_OF_MEMORY "|invalid device ordinal|operation not supported)", MANAGED},
    {"CUDA error|CUDA failure|CUDA_ERROR_OUT", NAMES_CALL("cudaMallocManaged|cuMemAllocManaged"),
     MANAGED},
    {"failed to alloc",
     "(?:ate)? $request (?:of)? (?:unified|managed) memory (?: ;result: CUDA_ERROR_OUT_OF_MEMORY "
     ")?",
     MANAGED},
    {"Error invalid device ordinal|Error out of memory",
     "at line \\d+ in file .{0,120}? pythonInterface", MANAGED, .programs = TV_PROGRAM(PYTORCH)},

    {"cudaGetDeviceCount|count of cuda capable device",
     "(?:" FAILS_WITH "| .{0,200}? Error 2:)" OUT_OF_MEMORY, TV_IS(CUDA_INIT_OOM, HIGH),
     .meaning = "The call that failed only counts the GPUs."},
    {"CUDA error|CUDA failure|CUDA_ERROR_OUT", NAMES_CALL("cuInit|cudaGetDeviceCount"),
     TV_IS(CUDA_INIT_OOM, HIGH), .meaning = "The call that failed only starts the driver."},
    {"CUDA error|CUDA failure|CUDA_ERROR_OUT|cuda runtime error",
     NAMES_CALL("cudaHostAlloc|cudaMallocHost|cudaHostRegister|cuMemHostAlloc|"
                "[\\w/.-]{0,100}? CachingHostAllocator"),
     TV_IS(PINNED_MEMORY_LIMIT, HIGH), .meaning = "The call that failed asks for pinned memory."},
    {"cuInit|failed to initialize CUDA|cuda driver library init", FAILS_WITH OUT_OF_MEMORY,
     TV_IS(CUDA_INIT_OOM, HIGH), .meaning = "The call that failed only starts the driver."},
    {"cuInit err:|cudaGetDeviceCount returned|cudaGetDeviceCount err:|"
     "cuda driver library init failure:|obtaining number of CUDA devices:",
     "2(?![\\d.])", TV_IS(CUDA_INIT_OOM, HIGH), .meaning = "Error 2 is \"out of memory\"."},
    {"cuDevicePrimaryCtxRetain|cuCtxCreate|CUDA runtime implicit initialization",
     FAILS_WITH OUT_OF_MEMORY, TV_MAY_BE(MEMORY_HELD_ELSEWHERE, MEDIUM), .traits = TV_SHORTAGE,
     .meaning = "There was no room even for a CUDA context, so the card was full beforehand."},
    {"cuMemHostAlloc|cuMemAllocHost|cuMemHostRegister|cudaHostAlloc|cudaMallocHost|"
     "cudaHostRegister",
     FAILS_WITH OUT_OF_MEMORY, TV_IS(PINNED_MEMORY_LIMIT, HIGH),
     .meaning = "The call that failed asks for pinned memory."},
    {"Failed to CUDA host alloc|failed to allocate pinned|Failed to pin memory", NULL,
     TV_IS(PINNED_MEMORY_LIMIT, HIGH), .meaning = "The call that failed asks for pinned memory."},
    {"Unable to pin memory", NULL, TV_MAY_BE(PINNED_MEMORY_LIMIT, MEDIUM),
     .traits = TV_SURVIVABLE | TV_RETRIED, .marks = TV_MARK(PINNING),
     .meaning = "The program could not pin host memory."},
    {"cuMemCreate|cuMemMap|cuMemSetAccess|cuMemAddressReserve|gpuDirectRDMACapable|POSIX_FILE_"
     "DESCRIPTOR|POSIX_FD",
     FAILS_WITH "(?:CUDA_ERROR_(?:OUT_OF_MEMORY|UNKNOWN|NOT_READY) | out of memory | unknown error"
                "| device not ready | \\G fail(?:ed|ure) | "
                "(?:\\G|(?<=[:=>(\\ ]|with|error|returned|failed))(?:999|600)(?!\\d))",
     TV_IS(VMM_ALLOCATOR_FAILURE, MEDIUM), .traits = TV_SHORTAGE,
     .meaning = "The log names one of the virtual-memory calls as the one that failed."},

    {"Failed to CUDA malloc|Failed to CUDA calloc", NULL, TV_SYMPTOM, .traits = TV_SHORTAGE,
     .meaning = "NCCL could not allocate its buffers, which come from outside PyTorch's cache.",
     .fix = "Leave 1 to 2 GiB of each card free for NCCL, as with a smaller batch, and give each "
            "rank its own GPU."},
    {"storage_manager.h:", "\\d+ :? cudaMalloc (?:retry)? failed: out of memory", BARE_SHORTAGE},
    {"MXNetError: cudaMalloc failed: out of memory", NULL, BARE_SHORTAGE},
    {"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
     "(?<!Search for cudaErrorMemoryAllocation) (?: \\)? :? out of memory)?", BARE_SHORTAGE},
    {"CUDA error|CUDA failure|cuda runtime error|CUDA RT call|ROCm error|HIP error",
     "(?:(?!CUDA_ERROR|cudaError|CUDA error).){0,120}? out of memory (?! \\.? Tried to | occurred "
     "| in cuMemAlloc | in cuLaunchKernel)",
     BARE_SHORTAGE},
    {"CUDA out of memory|Check failed: error == cudaSuccess (2 vs. 0)|HIP out of memory",
     "(?! occurred)", BARE_SHORTAGE},
    {"CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED|"
     "CUSOLVER_STATUS_ALLOC_FAILED|CUSPARSE_STATUS_ALLOC_FAILED|"
     "Failed to allocate device memory|NvMapMemAllocInternalTagged",
     NULL, TV_SYMPTOM, .traits = TV_SHORTAGE,
     .meaning = "A library could not allocate memory, and does not say what was free."},
    {"launch timed out and was terminated|CUDA_ERROR_LAUNCH_TIMEOUT", NULL,
     TV_MAY_BE(GPU_LOST, MEDIUM),
     .meaning = "A GPU kernel ran past the display's time limit, and the driver reset the card."},
    {"CUDA_ERROR_UNKNOWN|cudaErrorUnknown|CUDA error: unknown error|CUDA unknown error|"
     "CUDA_ERROR_NOT_READY|CUDA error: device not ready|Cuda failure 999|CUDA error 999|"
     "Cuda failure 'unknown error'|cuda runtime error (999)|initialize CUDA: unknown error",
     NULL, TV_SYMPTOM, .judge = judge_vague_error,
     .meaning = "CUDA gave an error that names no cause."},
    {"shared object initialization failed|CUDA_ERROR_SHARED_OBJECT_INIT_FAILED", NULL,
     TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, LOW),
     .meaning = "CUDA could not load its kernels, for which a lack of RAM is one reason."},
    {"CUDNN_STATUS_INTERNAL_ERROR|CUDNN_STATUS_NOT_INITIALIZED|CUDNN_STATUS_EXECUTION_FAILED|"
     "CUBLAS_STATUS_NOT_INITIALIZED|CUBLAS_STATUS_EXECUTION_FAILED|CUBLAS_STATUS_INTERNAL_ERROR|"
     "was unable to find an engine to execute|no valid convolution algorithms|No algorithm "
     "worked|parallel_for failed: "
     "cudaErrorInvalidDevice|CUFFT_INTERNAL_ERROR|cuSolver internal error|cuSolver has not been "
     "initialized|cuBlas has not been initialized|Blas GEMM launch failed|Blas SGEMM launch "
     "failed|Blas xGEMM launch failed|without BLAS support|Failed to initialize BLAS "
     "support|CUSOLVER_STATUS_INTERNAL_ERROR|"
     "Unable to find a valid cuDNN algorithm|ncclUnhandledCudaError|"
     "is/are busy or unavailable|devices are busy or unavailable",
     NULL, TV_SYMPTOM, .marks = TV_MARK(LIBRARY),
     .meaning = "A full card is one of several things that make a CUDA library fail this way."},
    {"illegal memory access was encountered|CUDA_ERROR_ILLEGAL_ADDRESS|unspecified launch failure|"
     "device-side assert triggered|misaligned address|no kernel image is available|invalid device "
     "function|out of resource: shared memory|illegal instruction was encountered",
     NULL, TV_EFFECT, .marks = TV_MARK(GPU_FAULT),
     .meaning = "A GPU kernel faulted or could not run. That is a bug in the program, or a build "
                "for another GPU, not a lack of memory. `CUDA_LAUNCH_BLOCKING=1` or "
                "compute-sanitizer finds the kernel."},
    {0},
};
