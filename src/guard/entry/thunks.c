#include "guard/entry/thunks.h"

#include "guard/alloc/shortfall.h"
#include "guard/cold/cold.h"
#include "guard/core/thread.h"
#include "guard/core/tick.h"
#include "guard/entry/launches.h"
#include "guard/entry/life.h"
#include "guard/entry/linker.h"
#include "guard/move/mover.h"
#include "guard/move/repeat.h"

#ifdef __x86_64__
#define IN_REGISTERS 6
#else
#define IN_REGISTERS 8
#endif
/* No gated call has more, and none has a floating-point one. */
#define MOST_ARGUMENTS 16

typedef uint64_t word;
typedef CUresult any_fn(word, word, word, word, word, word, word, word, word, word, word, word,
                        word, word, word, word);

/* thunks_entry.S knows the first member, and the size. */
struct slot {
    void *_Atomic direct; /* an exported thunk jumps straight here, once it is set */
    any_fn *_Atomic real;
    _Atomic enum tv_gating gating;
    atomic_int launch_form;
};

_Static_assert(sizeof(struct slot) == TV_THUNK_SLOT_SIZE, "as the thunks count");

#define FROM_ASSEMBLY extern __attribute__((visibility("hidden")))
FROM_ASSEMBLY struct slot tv_thunk_slots[TV_THUNKS];
FROM_ASSEMBLY char tv_thunks[], tv_exported_thunks[], tv_exported_thunks_end[];

/* `name` is an exported thunk's. The caller's stack arguments start at `stack`. */
CUresult tv_thunk_call(struct slot *slot, const char *name, const word *registers,
                       const word *stack);

bool tv_is_exported_thunk(const void *function)
{
    return (uintptr_t)function - (uintptr_t)tv_exported_thunks <
           (uintptr_t)tv_exported_thunks_end - (uintptr_t)tv_exported_thunks;
}

static bool is_ours(const void *function)
{
    return (uintptr_t)function - (uintptr_t)tv_thunks < TV_THUNKS * TV_THUNK_SIZE ||
           tv_is_exported_thunk(function);
}

/* Each is tied for good to one function, as a hook's entries are. */
void *tv_thunk_for(const char *name, void *real)
{
    if (!real || tv_readiness(TV_LIBCUDA) != TV_READY_WITH_GATE || is_ours(real))
        return real;
    enum tv_gating gating = tv_gating_of(name);
    for (size_t i = 0; gating != TV_UNGATED && i < TV_THUNKS; i++) {
        struct slot *slot = &tv_thunk_slots[i];
        any_fn *bound = slot->real;
        if (!bound && atomic_compare_exchange_strong(&slot->real, &bound, (any_fn *)real))
            tv_keep_loaded(bound = real);
        if (bound != (any_fn *)real)
            continue;
        slot->gating = gating;
        if (tv_launch_form_of(name))
            slot->launch_form = tv_launch_form_of(name);
        return tv_thunks + i * TV_THUNK_SIZE;
    }
    if (gating != TV_UNGATED)
        tv_gate_note_bypass();
    return real;
}

/* Reading past the last argument is harmless, but not as a sanitizer sees it. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread")))
static UNSANITIZED CUresult forward(any_fn *real, const word *registers, const word *stack)
{
#define AT(i) ((i) < IN_REGISTERS ? registers[i] : stack[(i)-IN_REGISTERS])
    return real(AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7), AT(8), AT(9), AT(10),
                AT(11), AT(12), AT(13), AT(14), AT(MOST_ARGUMENTS - 1));
}

static __attribute__((noinline)) UNSANITIZED CUresult forward_launch(any_fn *real, int form,
                                                                     const word *registers,
                                                                     const word *stack)
{
    word words[TV_LAUNCH_WORDS];
    for (int i = 0; i < TV_LAUNCH_WORDS; i++)
        words[i] = AT(i);
    struct tv_launch launch = tv_launch_read(form, words);
    struct tv_lap lap;
    CUresult result = tv_cold_before_launch(&launch, &lap);
    return result ? result : tv_cold_after_launch(&lap, forward(real, registers, stack));
}

static __attribute__((noinline)) any_fn *resolve_export(struct slot *slot, const char *name)
{
    any_fn *real = (any_fn *)tv_next_function(TV_LIBCUDA, name);
    slot->gating = tv_gating_of(name);
    slot->launch_form = tv_launch_form_of(name);
    slot->real = real;
    return real;
}

static CUresult leave_gate(CUresult result)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        tv_shortfall_suspect(tv_current_gpu(), result);
    tv_mover_leave();
    return result;
}

static CUresult forward_gated(const struct slot *slot, const word *registers, const word *stack)
{
    CUresult result = tv_enter_gate(slot->gating);
    if (result != CUDA_SUCCESS)
        return result;
    int form = slot->launch_form;
    return leave_gate(form ? forward_launch(slot->real, form, registers, stack)
                           : forward(slot->real, registers, stack));
}

/* A launch or a load that fails for want of memory has done nothing, and can be made again. */
static CUresult repeat(CUresult result, const struct slot *slot, const word *registers,
                       const word *stack)
{
    for (bool repeats = false; tv_should_repeat(result, &repeats);)
        result = forward_gated(slot, registers, stack);
    return result;
}

static __attribute__((noinline)) CUresult
call_in_any_state(struct slot *slot, const char *name, const word *registers, const word *stack)
{
    any_fn *real = slot->real;
    if (!real && !(real = resolve_export(slot, name)))
        return CUDA_ERROR_NOT_INITIALIZED;
    if (tv_inside)
        return forward(real, registers, stack);
    tv_inside = true;
    CUresult result;
    if (tv_readiness(TV_LIBCUDA) != TV_READY_WITH_GATE) {
        slot->direct = (void *)real;
        result = forward(real, registers, stack);
    } else {
        result = repeat(forward_gated(slot, registers, stack), slot, registers, stack);
    }
    tv_inside = false;
    return result;
}

static TV_SLOW_PATH CUresult recover(CUresult result, const struct slot *slot,
                                     const word *registers, const word *stack)
{
    return repeat(leave_gate(result), slot, registers, stack);
}

/*
 * A launch takes the driver so long that it returns to cold caches. So the common case is one
 * function, which lies beside the thunks and touches few lines of data.
 */
__attribute__((flatten, hot)) UNSANITIZED CUresult tv_thunk_call(struct slot *slot,
                                                                 const char *name,
                                                                 const word *registers,
                                                                 const word *stack)
{
    any_fn *real = slot->real;
    if (!real || slot->gating != TV_WAKES || tv_inside ||
        (slot->launch_form && !tv_watch_skips_launch()) || !tv_gate_try_reenter())
        return call_in_any_state(slot, name, registers, stack);
    tv_inside = true;
    CUresult result = forward(real, registers, stack);
    if (result == CUDA_SUCCESS)
        tv_gate_leave();
    else
        result = recover(result, slot, registers, stack);
    tv_inside = false;
    return result;
}
