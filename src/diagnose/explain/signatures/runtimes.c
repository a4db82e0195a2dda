/* ONNX Runtime, TensorRT, Paddle, RAPIDS, XGBoost, Faiss, CTranslate2 and smaller LLM loaders. */
#include "diagnose/explain/signature.h"

#define BY(program) .programs = TV_PROGRAM(program)
#define TOO_LARGE(program) TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM), BY(program), .traits = TV_SHORTAGE
#define SKIPPED_TACTIC                                                                             \
    .meaning =                                                                                     \
        "TensorRT had no room to try one of its tactics, and went on to the next. The engine may " \
        "only be slower. A workspace limit under what the card has free stops such attempts."

/* Faiss also says "alloc fail" before it tries another kind of memory, and then names no error. */
#define FAISS_REQUEST ".{0,100}? size $request \\(cudaMalloc error out of memory"

/* A small request shows only that the card was full, and not who had filled it. */
static void judge_request(struct tv_case *c)
{
    if (tv_has(c->f.request))
        TV_SAY(c, "The request was for %s.", TV_SIZE(c->f.request));
    if (!(c->f.request >= TV_MIBS(512)))
        tv_decide(c, TV_ROLE_SYMPTOM, TV_CAUSE_UNATTRIBUTED, TV_CONFIDENCE_LOW);
}

static void judge_request_and_free(struct tv_case *c)
{
    if (tv_has(c->f.request + c->f.free))
        TV_SAY(c, "The request was for %s, with %s free.", TV_SIZE(c->f.request),
               TV_SIZE(c->f.free));
    if (c->f.free > 2 * c->f.request + TV_GIBS(1))
        tv_decide(c, TV_ROLE_SYMPTOM, TV_CAUSE_UNATTRIBUTED, TV_CONFIDENCE_LOW);
}

/* TensorRT asks for a larger workspace even where the card could not give the one that it had. */
static void judge_workspace(struct tv_case *c)
{
    if (!(c->near & TV_MARK(SHORTAGE)) || c->near & TV_MARK(POOL_FULL)) {
        c->new_marks |= TV_MARK(POOL_FULL); /* so that a repeat does not take this for the card */
        return;
    }
    tv_decide(c, TV_ROLE_CAUSE, TV_CAUSE_WORKLOAD_TOO_LARGE, TV_CONFIDENCE_MEDIUM);
    TV_SAY(c, "The card itself ran out just before, so a larger workspace will not help.");
}

/* An unsupported layer gives the same words. */
static void judge_no_tactic(struct tv_case *c)
{
    if (c->marks & (TV_MARK(SHORTAGE) | TV_MARK(RETRY)))
        return;
    c->new_marks = 0;
    tv_decide(c, TV_ROLE_SYMPTOM, TV_CAUSE_UNATTRIBUTED, TV_CONFIDENCE_LOW);
    TV_SAY(c, "Too small a workspace is one reason, and an unsupported layer is another.");
}

const struct tv_signature tv_signatures_runtimes[] = {
    {"Failed to allocate memory for requested buffer", "(?: of size (?<request>\\d+) )?",
     TOO_LARGE(ONNX_RUNTIME), .judge = judge_request,
     .meaning = "ONNX Runtime's arena could not grow."},
    {"Available memory of", "%room is smaller than requested bytes of (?<request>\\d+)",
     TV_IS(PROCESS_CAP_REACHED, MEDIUM), BY(ONNX_RUNTIME), .traits = TV_SHORTAGE,
     .meaning = "ONNX Runtime's arena reached the limit that was set for it."},

    {"Skipping tactic",
     "[\\dxa-f\\ ]* due to (?: insuff?icient memory | oom error | exception .{0,120}? "
     "out_?of_?memory)",
     TV_HARMLESS, BY(TENSORRT), .marks = TV_MARK(RETRY) | TV_MARK(STARTED), SKIPPED_TACTIC},
    {"Some tactics do not have sufficient workspace|Tactic Device request:", NULL, TV_HARMLESS,
     BY(TENSORRT), .marks = TV_MARK(RETRY), SKIPPED_TACTIC},
    {"Could not find any implementation for node",
     ".{0,400}? (?: insufficient | try increasing the ) workspace",
     TV_IS(PROCESS_CAP_REACHED, MEDIUM), BY(TENSORRT), .traits = TV_SHORTAGE,
     .judge = judge_workspace,
     .meaning = "No way to run one layer fits in the builder's workspace."},
    {"Could not find any implementation for node", NULL, TOO_LARGE(TENSORRT),
     .judge = judge_no_tactic, .meaning = "TensorRT found no way to run one layer."},
    {"Error Code 2: OutOfMemory|Cuda Runtime (out of memory)|Cuda Error in allocate: 2|Cuda Error "
     "in findFastestTactic: 2|"
     "GPU memory allocation failed during",
     NULL, TV_SYMPTOM, BY(TENSORRT), .traits = TV_SHORTAGE,
     .meaning = "TensorRT ran out of GPU memory, and does not say what was free."},
    {"Requested amount of GPU memory", "\\( $request \\) could not be allocated",
     TOO_LARGE(TENSORRT), .judge = judge_request, .meaning = "TensorRT ran out of GPU memory."},

    {"Out of memory error on GPU",
     "(?: [\\d.]+ Cannot allocate $request (?: .{0,90}? available memory is only $free )? )?",
     TV_IS(WORKLOAD_TOO_LARGE, MEDIUM), BY(PADDLE), .traits = TV_SHORTAGE,
     .judge = judge_request_and_free, .meaning = "Paddle ran out of GPU memory."},

    {"Maximum pool size exceeded|Exceeded memory limit (", NULL,
     TV_MAY_BE(PROCESS_CAP_REACHED, LOW), BY(RAPIDS), .traits = TV_SHORTAGE,
     .meaning = "RMM's pool could not grow: it reached `maximum_pool_size`, or the card is full."},
    {"bad_alloc:",
     "(?:out_of_memory:)? CUDA error (?: \\(failed to allocate $request \\) )? at .{0,200}? "
     "(?<!managed_)memory_resource .{0,20}? cudaErrorMemoryAllocation (?:out of memory)?",
     TOO_LARGE(RAPIDS), .judge = judge_request, .meaning = "RMM could not get more of the card."},
    {"Memory allocation error on worker",
     "(?: .{0,200}? Free memory: (?<free>[\\d.]+(?:[KMG]B)?) .{0,8}? Requested memory: "
     "(?<request>[\\d.]+(?:[KMG]B)?) )?",
     TOO_LARGE(XGBOOST), .judge = judge_request_and_free,
     .meaning = "XGBoost ran out of GPU memory."},
    {"alloc fail type TemporaryMemoryBuffer", FAISS_REQUEST,
     TV_MAY_BE(MEMORY_HELD_ELSEWHERE, MEDIUM), BY(FAISS), .traits = TV_SHORTAGE,
     .meaning = "Faiss takes this scratch space before it stores anything, so the card was full "
                "beforehand."},
    {"alloc fail type", FAISS_REQUEST, TOO_LARGE(FAISS), .judge = judge_request,
     .meaning = "Faiss ran out of GPU memory."},
    {"failed to cudaMalloc", "$request (?: on device \\d+ )? \\(error 2 out of memory",
     TOO_LARGE(FAISS), .judge = judge_request, .meaning = "Faiss ran out of GPU memory."},

    {"CUDA failed with error out of memory", NULL, TV_SYMPTOM, BY(CTRANSLATE2),
     .traits = TV_SHORTAGE,
     .meaning = "CTranslate2 ran out of GPU memory, and does not say what was free."},
    {"Insufficient VRAM for model and cache|Insufficient VRAM in split for model|"
     "Insufficient space in device allocation",
     NULL, TOO_LARGE(EXLLAMA), .meaning = "ExLlama could not place the weights and the cache."},
    {"Job requires", "\\d+ pages \\(only", TV_EFFECT, BY(EXLLAMA),
     .meaning = "The prompt and its reply are longer than ExLlama's cache. Raise `cache_size`, or "
                "ask for fewer tokens."},
    {"Not enough memory to handle", NULL, TOO_LARGE(TGI),
     .meaning = "TGI's warm-up with its largest batch did not fit."},
    {"this may be due to resource limitations", NULL, TV_SYMPTOM, BY(OLLAMA), .traits = TV_SHORTAGE,
     .meaning =
         "Ollama could not load the model. Its server's log says whether for lack of memory."},
    {"Some modules are dispatched on the CPU or the disk|"
     "trying to offload the whole model to the disk",
     NULL, TOO_LARGE(TRANSFORMERS), .marks = TV_MARK(LOADING) | TV_MARK(OFFLOADED),
     .meaning = "The model is larger than what the card has free."},
    {"No executable batch size found", NULL, TOO_LARGE(TRAINER),
     .meaning = "Not even a batch of one fitted."},
    {"AutoBatch: no usable batch size", NULL, TOO_LARGE(ULTRALYTICS),
     .meaning = "Not even a batch of one fitted."},
    {"ran out of memory loading vLLM with standby", NULL, TV_MAY_BE(WORKLOAD_TOO_LARGE, MEDIUM),
     .programs = TV_PROGRAM(UNSLOTH) | TV_PROGRAM(VLLM), .traits = TV_SHORTAGE,
     .meaning = "The vLLM that Unsloth starts beside the training did not fit."},
    {"Evaluation hit an out-of-memory error", NULL, TOO_LARGE(TRAINER),
     .marks = TV_MARK(EVALUATING), .meaning = "A batch of the evaluation did not fit."},
    {"No or negligible GPU memory available", NULL, TOO_LARGE(UNSLOTH),
     .meaning = "Nothing was left of the card for Unsloth's loss."},
    {0},
};
