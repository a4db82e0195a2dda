/* Words for running out of memory, in a message that no other row knows. */
#include "diagnose/explain/signature.h"

#define VAGUE                                                    \
    .role = TV_ROLE_LAST_RESORT, .cause = TV_CAUSE_UNATTRIBUTED, \
    .traits = TV_SHORTAGE | TV_PLAIN_WORDS,                      \
    .meaning = "The log says that memory ran out, in words that truevram has no rule for."

#define WHICH                                                                         \
    "(?: the | free | available | enough | more | any | GPU | device | video | CUDA " \
    "| graphics | dedicated | texture | host | system | physical )*+"
#define MEMORY "(?: memory | VRAM | mem(?![a-z]) )"
#define SIZE "(?: $request (?:of)? )?"

const struct tv_signature tv_signatures_vague[] = {
    /* Advice and source lines speak of a shortage without reporting one. */
    {"if you are|if you see|if you run|if you get|if you encounter|if you experience|if you hit|"
     "if you meet|if you have|if you still|if your|if out of|if out-of|if OOM h|if OOM o|if OOM'ed|"
     "to avoid|to prevent|may cause|might cause|can cause|could cause|will cause|may lead|"
     "might lead|can lead|could lead|may result|may run|might run|may not be|in case of|risk of|"
     "when you|except torch|except Out|except Runtime|if \"CUDA out|if \"out of|"
     "note that|Search for|by default",
     NULL, TV_FACT, .marks = TV_MARK(HEDGE)},

    {"out of memory|out_of_memory|out-of-memory|out of GPU|out of VRAM|out of device|out of video|"
     "out of CUDA|out of graphics|out of host memory|OUT_OF_DEVICE_MEMORY|OUT_OF_HOST_MEMORY",
     "(?: (?<=memory|VRAM) | " WHICH MEMORY ") (?! \\w{0,12} [:=] (?:false|0(?![\\d.x])|none) )",
     VAGUE},
    {"not enough|insufficient|not have enough|n't have enough|not sufficient|no enough|"
     "isn't enough|no more",
     WHICH MEMORY, VAGUE},
    {"failed to allocate|unable to allocate|cannot allocate|could not allocate|couldn't allocate|"
     "can't allocate|fail to allocate|error allocating|failed to alloc|failed allocating",
     SIZE WHICH "(?: " MEMORY
                " | buffer | tensor | workspace | KV cache | (?(<request>)|(*FAIL)) )",
     VAGUE},
    {"too large for|too big for|not fit in|not fit into|not fit on|n't fit in|n't fit into|n't fit "
     "on",
     WHICH MEMORY, VAGUE},
    {"exceeded the|exceeds the",
     "(?: VRAM | (?: GPU | device | video ) memory ) (?: budget | limit | capacity )", VAGUE},
    {"get_temporary_buffer failed|Insufficient GPU "
     "resources|CL_OUT_OF_RESOURCES|ERROR_OUT_OF_RESOURCES",
     NULL, VAGUE},
    {"memory allocation|memory alloc|cudaMalloc|cuMemAlloc|hipMalloc|buffer allocation|"
     "AllocateMemory",
     "(?:_v2|Async)? (?: of (?:size)? $request | \\([^)]{0,60}\\) )? (?:has)? :? "
     "(?:fail|error(?!s))",
     VAGUE},
    {"memory exhausted|memory is exhausted|VRAM exhausted|ResourceExhaustedError|memory is full|"
     "VRAM is full|memory is not enough|memory is insufficient|MEM_OBJECT_ALLOCATION_FAILURE|"
     "ERROR_MEMORY_ALLOCATION|0x8007000E|CUDA OOM|GPU OOM|OOM error|Got an OOM|OOM detected|"
     "OOM occurred|due to OOM|OOM during|OOM while|OOM on device|insufficient system "
     "resources|requires more memory than|needs more memory than|requires more GPU memory|not "
     "enough space in the context|not enough space in the scratch|not enough space in the "
     "buffer|out of free blocks|exceeds available memory|"
     "exceeds the available memory|exceeds available VRAM|exceeds available GPU",
     "(?! s: \\d)", VAGUE},
    {0},
};
