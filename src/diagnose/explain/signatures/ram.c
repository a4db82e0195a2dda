/* System RAM, and the part of it that processes share. */
#include "diagnose/explain/signature.h"

static void judge_ollama_ram(struct tv_case *c)
{
    TV_SAY(c, "Ollama needs %s of RAM for what does not fit on the GPU, and found %s: %s short.",
           TV_SIZE(c->f.needed), TV_SIZE(c->f.room), TV_SIZE(c->f.needed - c->f.room));
}

/* Commit backs the card's memory too, so the same limit has both causes. */
static void judge_commit(struct tv_case *c)
{
    tv_decide_also(c, TV_CAUSE_WINDOWS_REFUSED_ALLOCATION, TV_CONFIDENCE_MEDIUM);
    TV_SAY(c, "With commit used up, Windows refuses GPU allocations as well.");
}

static void judge_no_space(struct tv_case *c)
{
    if (c->near & (TV_MARK(DATA_LOADER) | TV_MARK(SEVERAL_GPUS)))
        tv_decide(c, TV_ROLE_GUESS, TV_CAUSE_CONTAINER_SHM_TOO_SMALL, TV_CONFIDENCE_MEDIUM);
}

#define NO_RAM TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .meaning = "An allocation of ordinary RAM failed."
#define NO_SHM TV_IS(CONTAINER_SHM_TOO_SMALL, HIGH), .marks = TV_MARK(POSIX)
#define NO_SHM_FOR_A_BATCH                              \
    TV_IS(CONTAINER_SHM_TOO_SMALL, HIGH),               \
        .marks = TV_MARK(POSIX) | TV_MARK(DATA_LOADER), \
        .meaning = "A worker could not put its batch in shared memory."

const struct tv_signature tv_signatures_ram[] = {
    {"is killed by signal: Bus error|workers are out of shared memory|insufficient shared memory "
     "(shm)|Unexpected bus error encountered in worker|Unexpected BUS error encountered in "
     "DataLoader|unable to write to file </torch_|unable to allocate shared memory(shm)",
     NULL, NO_SHM_FOR_A_BATCH},
    {"caused by insufficient shared storage space", NULL, NO_SHM_FOR_A_BATCH,
     .programs = TV_PROGRAM(PADDLE)},
    {"DataLoader worker (pid", "[^)]{0,4} \\)? [\\d,\\ \\n]* \\) exited unexpectedly", TV_SYMPTOM,
     .traits = TV_WRAPPER, .marks = TV_MARK(DATA_LOADER),
     .meaning = "A data-loader worker died, most often for lack of RAM or of shared memory."},
    {"shm_open failed", ":? Permission denied", NO_SHM,
     .meaning = "This user may not write to /dev/shm, so none of it can be had.",
     .fix = "Give /dev/shm its usual permissions: `sudo chmod 1777 /dev/shm`."},
    {"Error while attaching to shared memory segment", NULL,
     TV_MAY_BE(CONTAINER_SHM_TOO_SMALL, LOW), .marks = TV_MARK(POSIX),
     .meaning = "One rank could not open what another should have made in /dev/shm. If it has room "
                "and the ranks share it, try another version of NCCL."},
    {"Error while creating shared memory segment|failed to extend /dev/shm|Insufficient space in "
     "/dev/shm|Failed to increase the shared memory pool size|Unable to initialize shared memory "
     "key|posix_fallocate failed : No space|No space left on device: '/dev/shm|Not enough space in "
     "/dev/shm|unable to resize file </torch_",
     NULL, NO_SHM, .meaning = "A file in /dev/shm could not be made or grown."},
    {"/dev/shm|SemLock(|shm_open|_share_fd_cpu_|_share_filename_cpu_|shared_memory.py",
     ".{0,160}? No space left on device", NO_SHM,
     .meaning = "A file in /dev/shm could not be made or grown."},
    {"No space left on device", NULL, TV_EFFECT, .judge = judge_no_space,
     .meaning = "A file system is full. If the disk has room, it is /dev/shm, which `docker run "
                "--shm-size` enlarges."},
    {"exitcode|exit code|return code", "[:=]? -7(?!\\d)", TV_MAY_BE(CONTAINER_SHM_TOO_SMALL, LOW),
     .marks = TV_MARK(POSIX),
     .meaning = "The process got SIGBUS, which is what touching a full /dev/shm gives."},
    {"Bus error (core dumped)|Fatal Python error: Bus error|Signal 7 (SIGBUS)|Caught signal 7 (Bus "
     "error|terminated with signal SIGBUS|Signal: Bus error",
     NULL, TV_MAY_BE(CONTAINER_SHM_TOO_SMALL, LOW), .marks = TV_MARK(POSIX),
     .meaning = "A bus error is what touching a full /dev/shm gives, though a mapped file that was "
                "cut short gives it too."},

    {"paging file is too small|WinError 1455|os error 1455|STATUS_COMMITMENT_LIMIT|error code: "
     "<1455>",
     NULL, TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .marks = TV_MARK(WINDOWS_PATH), .judge = judge_commit,
     .meaning = "Error 1455 is Windows saying that its commit (RAM plus pagefile) is used up."},
    /* Only PyTorch for Windows puts it this way. */
    {"not enough memory: you tried to allocate|DefaultCPUAllocator: not enough", NULL, TV_FACT,
     .marks = TV_MARK(WINDOWS_PATH)},
    {"Exceeded job memory limit|Exceeded step memory limit|Too large swap space|session crashed "
     "after using all available RAM|tried to allocate more memory than is available",
     NULL, TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .marks = TV_MARK(POSIX),
     .meaning = "The job wanted more RAM than it may have."},
    {"DefaultCPUAllocator:",
     "(?:cant|not enough) (?:allocate)? memory: you tried to allocate $request", NO_RAM},
    {"Unable to allocate", "$request for an array with shape", NO_RAM},
    {"cpu_buffer_type_alloc_buffer: failed to allocate buffer of size", "(?<request>\\d+)", NO_RAM,
     .programs = TV_PROGRAM(GGML)},
    {"Fail to alloc memory of", "(?<request>\\d+) size", NO_RAM, .programs = TV_PROGRAM(PADDLE)},
    {"ggml_aligned_malloc: insufficient memory (attempted to allocate", "$request", NO_RAM,
     .programs = TV_PROGRAM(GGML)},
    {"requires more system memory", "\\( $needed \\) than is available \\( $room",
     TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .programs = TV_PROGRAM(OLLAMA), .judge = judge_ollama_ram},
    {"requires more system memory|model request too large for system", NULL,
     TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .programs = TV_PROGRAM(OLLAMA),
     .meaning = "Ollama found too little RAM for the model."},
    {"mkl_malloc: failed to allocate", NULL, NO_RAM, .programs = TV_PROGRAM(CTRANSLATE2)},
    {"Malloc returns null: len=|Calloc returns null: len=", NULL, NO_RAM,
     .programs = TV_PROGRAM(BLENDER)},
    {"not enough host memory|not enough system memory|not enough CPU memory|insufficient host "
     "memory|insufficient system memory|out of host RAM|out of system RAM|out of system memory",
     NULL, TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, MEDIUM), .traits = TV_PLAIN_WORDS,
     .meaning = "The program says that RAM ran short."},
    {"tokenization failed because a dataset worker died", NULL,
     TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, MEDIUM), .programs = TV_PROGRAM(UNSLOTH),
     .meaning =
         "Each of Unsloth's tokenising workers holds a share of the data set, and one died."},
    {"% memory budget. Restarting", NULL, TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH),
     .meaning = "Dask ended a worker for passing its limit of RAM."},
    {"fatal exception: access violation",
     ".{0,500}? (?: in load_torch_file | in load_file | in safe_open )",
     TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, MEDIUM), .marks = TV_MARK(WINDOWS_PATH),
     .meaning = "The program crashed while it read a model's mapped file, as it does when Windows "
                "has no commit left for it."},
    /* DirectML passes on the same error for the card's memory. */
    {"DmlExecutionProvider", ".{0,200}? 8007000E (?: Not enough memory resources are available )?",
     TV_SYMPTOM, .traits = TV_SHORTAGE, .programs = TV_PROGRAM(ONNX_RUNTIME),
     .marks = TV_MARK(WINDOWS_PATH),
     .meaning = "DirectML ran out of memory, which is most often the card's."},
    {"not enough memory DefaultCPUAllocator|"
     "DefaultCPUAllocator: can't allocate memory|DefaultCPUAllocator: not enough memory|"
     "Torch: not enough memory|ArrayMemoryError|for an array with shape|"
     "failed to allocate CPU buffer|unable to allocate CPU buffer|Allocator (cpu) ran out|"
     "Allocator (mklcpu) ran out|ggml_aligned_malloc: insufficient memory|"
     "cpu_buffer_type_alloc_buffer: failed to allocate|allocate CUDA_Host buffer|Not enough memory "
     "resources are available|(-4:Insufficient memory)|JavaScript heap out of memory|runtime: out "
     "of memory|bad allocation",
     "(?! :? cudaError)", NO_RAM},
    {"OOMKilled", "(?!:? false)", TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH),
     .meaning = "The container was killed for passing its RAM limit."},
    {"killed by the OOM killer|Failed with result 'oom-kill'|oom_kill event|oom-kill event|"
     "node running low on memory|due to memory pressure",
     NULL, TV_IS(SYSTEM_RAM_EXHAUSTED, HIGH), .meaning = "A process was killed to free RAM."},
    {"Call to ibv_", "\\w+? failed with error Cannot allocate memory",
     TV_IS(PINNED_MEMORY_LIMIT, HIGH), .marks = TV_MARK(POSIX),
     .meaning = "NCCL could not lock its buffers in RAM for InfiniBand."},
    {"exit status|exit code|return code|exitcode", "[:=]? (?:3221225477|-1073741819|0xc0000005)",
     TV_EFFECT, .marks = TV_MARK(WINDOWS_PATH),
     .meaning = "Windows ended the program for an access violation. If it was loading a model, "
                "commit may have run out: enlarge the pagefile."},
    {"failed to mlock", "(?: .{0,100}? Cannot allocate memory)?", TV_HARMLESS,
     .meaning = "A failed mlock only means that the model may be swapped out."},
    {"cannot allocate memory in static TLS", NULL, TV_FACT, .marks = TV_MARK(HEDGE)},
    {"Cannot allocate memory", "(?! in static TLS)", TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, MEDIUM),
     .marks = TV_MARK(POSIX), .meaning = "Linux refused a request for ordinary memory."},
    {"std::bad_alloc", "(?! .{0,12}? (?:CUDA|out_of_memory|RMM|cudaError))",
     TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, LOW), .meaning = "A C++ allocation of ordinary RAM failed."},
    {"MemoryError", NULL, TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, MEDIUM),
     .traits = TV_STARTS_LINE | TV_ENDS_LINE, .meaning = "Python could not get more RAM."},
#define KILLED                                                                                   \
    TV_MAY_BE(SYSTEM_RAM_EXHAUSTED, LOW),                                                        \
        .marks = TV_MARK(POSIX),                                                                 \
        .meaning = "The process got SIGKILL. That is how Linux frees RAM, though a person or a " \
                   "supervisor can send it too: `dmesg` tells which."
    {"Killed", NULL, KILLED, .traits = TV_STARTS_LINE | TV_ENDS_LINE},
    {"it/s]Killed|s/it]Killed|B/s]Killed|...Killed", NULL, KILLED, .traits = TV_ENDS_LINE},
    {"Killed", "(?<=\\dKilled) (?= python | \\S{0,60}?/python | \\./ | \\$ | CUDA_ | torchrun)",
     KILLED},
    {"killed by signal: Killed|signal: killed|Signal 9 (SIGKILL)|<Signals.SIGKILL|"
     "terminated with signal SIGKILL|code=killed, status=9",
     NULL, KILLED},
    {"exitcode|exit code|return code|exited with code", "[:=]? (?:-9|137)(?!\\d)", KILLED},

    {0},
};
