#include "guard/cold/search.h"

#include <string.h>

#include "base/clock.h"
#include "guard/alloc/refresh.h"
#include "guard/alloc/spill_mode.h"
#include "guard/cold/notes.h"
#include "guard/cold/pause.h"
#include "guard/cold/spares.h"
#include "guard/cold/survey.h"
#include "guard/cold/trial.h"
#include "guard/cold/watch.h"
#include "policy/evidence.h"

#define BUSY_PERIOD (20 * TV_MILLISECOND)
#define PERIOD (250 * TV_MILLISECOND)
#define SETTLED_PERIOD TV_SECOND
#define GROWTH (256 * TV_MIB)

/* In seconds of work. */
#define LONGEST_GAP 0.75 /* past the period; more than that is idleness */
#define EAGER_LOOKS 0.4
#define SETTLED_LOOKS 4.0
#define EAGER_SHARE 0.05
#define LOOKS_SHARE 0.001
#define CHECKS_SHARE 0.001
#define AFTER_FAILURE 2.0
#define SURELY_SETTLED 2.0
#define LONG_SETTLED 5.0 /* the rates now date from after the last move */
#define TELL_BY 30.0

static struct state {
    struct tv_search search;
    uint64_t held; /* on the device and the host, at the last look */
    uint64_t most_held;
    double looked_at;
    double look_times[2]; /* the first of all also compiles the kernel */
    double check_after;
    double busy_at;
    double retry_at;
    double began_at;
    bool has_begun;
} states[TV_MAX_GPUS];

static double worked;
static uint64_t last_call;
static uint64_t period;

static void age(void)
{
    double seconds = last_call ? (double)(tv_now() - last_call) / 1e9 : 0;
    seconds = tv_smaller(seconds, (double)period / 1e9 + LONGEST_GAP);
    worked += seconds;
    for (int i = 0; i < TV_MAX_GPUS; i++)
        tv_search_age(&states[i].search, seconds);
    tv_watch_lock();
    tv_watch_age(seconds);
    tv_watch_unlock();
}

static struct tv_holdings holdings_on(const struct tv_gpu *gpu)
{
    struct tv_account *account = tv_account_lock();
    struct tv_holdings holdings = *tv_holdings(account, gpu);
    holdings.spilled = tv_less(holdings.spilled, tv_cold(account));
    tv_account_unlock(account);
    return holdings;
}

static void look(const struct tv_pause *pause)
{
    tv_survey_pages(pause->gpu, pause->map);
}

static bool is_unsure(const struct tv_gpu *gpu)
{
    bool found = false;
    tv_watch_lock();
    const struct tv_heat_map *map = tv_watch_map(gpu);
    for (size_t i = 0; i < map->count; i++)
        found |= tv_heat_is_unsure(&map->chunks[i]);
    tv_watch_unlock();
    return found;
}

/* Looks come often while memory is new, and then so seldom that they cost next to nothing. */
static void look_if_due(const struct tv_gpu *gpu, struct state *state, uint64_t held)
{
    double *times = state->look_times;
    double time = times[0] < times[1] ? times[0] : times[1];
    bool is_new = held != state->held || is_unsure(gpu);
    double gap = is_new ? EAGER_LOOKS : SETTLED_LOOKS;
    double share = is_new && !state->search.is_settled ? EAGER_SHARE : LOOKS_SHARE;
    gap = gap > time / share ? gap : time / share;
    double lost = 0;
    if ((state->held && worked < state->looked_at + gap) || !tv_pause_for(gpu, look, NULL, &lost))
        return;
    times[1] = times[0];
    times[0] = lost;
    state->looked_at = worked;
    state->held = held;
}

static void note_result(const struct tv_gpu *gpu, CUresult result)
{
    struct state *state = &states[gpu->number];
    tv_checks_restart(gpu);
    if (result == CUDA_SUCCESS)
        return;
    /* Room that the driver will not give must not keep the search from its trials. */
    state->retry_at = worked + AFTER_FAILURE;
    state->search.unrest++;
    tv_search_crowded(&state->search);
}

/* The plan is made again, since the program has gone on since the last survey. */
static void replan_and_move(const struct tv_pause *pause)
{
    struct tv_heat_map *map = pause->map;
    struct tv_search *search = pause->data;
    enum tv_step step = tv_next_step(map, search, tv_space_on(pause->gpu));
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        chunk->evidence.is_in_trial = false;
        if (chunk->moves)
            chunk->evidence.is_fetched = step == TV_STEP_FETCH && chunk->is_on_host;
    }
    if (step != TV_STEP_MOVE && step != TV_STEP_FETCH)
        return;
    tv_search_note(search, step);
    note_result(pause->gpu, tv_carry_out(pause));
}

static bool is_settled_for(const struct state *state, double seconds)
{
    return state->search.is_settled && worked > state->busy_at + seconds;
}

static void tell(const struct tv_gpu *gpu, const struct state *state)
{
    tv_watch_lock();
    struct tv_toll toll = tv_heat_toll(tv_watch_map(gpu));
    tv_watch_unlock();
    tv_note_toll(gpu, toll,
                 is_settled_for(state, SURELY_SETTLED) || worked > state->began_at + TELL_BY);
}

static void rest(const struct tv_gpu *gpu, struct state *state)
{
    tv_spares_release();
    if (state->looked_at > state->check_after)
        state->check_after = worked + tv_check_begin(gpu, &state->search) / CHECKS_SHARE;
}

static enum tv_step decide(const struct tv_gpu *gpu, struct state *state)
{
    tv_refresh(gpu, false);
    struct tv_space space = tv_space_on(gpu);
    tv_watch_lock();
    struct tv_heat_map *map = tv_watch_map(gpu);
    enum tv_step step = tv_next_step(map, &state->search, space);
    if (step == TV_STEP_REST && !state->search.is_settled)
        tv_log_placement(gpu, map, &state->search);
    tv_watch_unlock();
    if (step != TV_STEP_MOVE && step != TV_STEP_FETCH)
        tv_search_note(&state->search, step);
    if (step != TV_STEP_REST && step != TV_STEP_WAIT)
        state->busy_at = worked;
    return step;
}

static void end_search(const struct tv_gpu *gpu, struct state *state)
{
    tv_spares_release();
    tv_checks_restart(gpu);
    tv_watch_lock();
    tv_survey_forget(tv_watch_map(gpu));
    tv_watch_unlock();
    tv_note_toll(gpu, (struct tv_toll){0}, false);
    state->search.unrest += !state->search.is_settled;
    state->has_begun = false;
    state->held = state->most_held = 0;
}

static enum tv_step step_on(const struct tv_gpu *gpu)
{
    struct state *state = &states[gpu->number];
    struct tv_holdings holdings = holdings_on(gpu);
    if (!holdings.spilled || !tv_spills_cold()) {
        if (state->has_begun)
            end_search(gpu, state);
        return TV_STEP_REST;
    }
    state->began_at = state->has_begun ? state->began_at : worked;
    state->has_begun = true;
    uint64_t held = holdings.vmm + holdings.spilled;
    if (held > state->most_held + GROWTH) {
        state->most_held = held;
        tv_search_grew(&state->search);
    }
    look_if_due(gpu, state, held);
    enum tv_step step = worked < state->retry_at ? TV_STEP_WAIT : decide(gpu, state);
    double unbudgeted = 0;
    if (step == TV_STEP_MOVE || step == TV_STEP_FETCH) {
        double *lost = step == TV_STEP_FETCH ? &state->search.spent : &unbudgeted;
        if (!tv_pause_for(gpu, replan_and_move, &state->search, lost))
            step = TV_STEP_WAIT;
    }
    tell(gpu, state);
    if (step == TV_STEP_TRY)
        tv_trial_begin(gpu, &state->search);
    else if (step == TV_STEP_REST)
        rest(gpu, state);
    return step;
}

static enum tv_watching watching_needed(void)
{
    enum tv_watching watching = TV_WATCH_NOTHING;
    for (const struct state *state = states; state < states + TV_MAX_GPUS; state++) {
        if (state->has_begun && !is_settled_for(state, LONG_SETTLED))
            return TV_WATCH_CLOSELY;
        watching = state->has_begun ? TV_WATCH_LIGHTLY : watching;
    }
    return watching;
}

uint64_t tv_search_go_on(void)
{
    static int turn;
    bool is_busy = false;
    age();
    /* The GPUs take turns, since only one can have a trial. */
    for (int i = 0; i < TV_MAX_GPUS && !tv_trial_go_on(); i++) {
        const struct tv_gpu *gpu = tv_gpu_numbered(turn = (turn + 1) % TV_MAX_GPUS);
        enum tv_step step = gpu && gpu->device >= 0 ? step_on(gpu) : TV_STEP_REST;
        is_busy |= step == TV_STEP_MOVE || step == TV_STEP_FETCH;
    }
    enum tv_watching watching = watching_needed();
    tv_watch_lock();
    tv_watch_set(watching);
    tv_watch_unlock();
    last_call = tv_now();
    period = is_busy ? BUSY_PERIOD : watching == TV_WATCH_LIGHTLY ? SETTLED_PERIOD : PERIOD;
    return period;
}

static void evict(const struct tv_pause *pause)
{
    const uint64_t *wanted = pause->data;
    if (tv_plan_room(pause->map, *wanted, tv_space_on(pause->gpu).spill_left))
        note_result(pause->gpu, tv_carry_out(pause));
}

void tv_search_make_room(const struct tv_gpu *gpu, uint64_t wanted)
{
    double lost = 0;
    tv_search_crowded(&states[gpu->number].search);
    tv_pause_for(gpu, evict, &wanted, &lost);
}

void tv_search_after_fork(bool is_sound)
{
    memset(states, 0, sizeof states);
    worked = 0;
    last_call = 0;
    tv_trial_after_fork(is_sound);
}
