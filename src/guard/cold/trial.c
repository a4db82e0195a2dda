#include "guard/cold/trial.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "guard/cold/notes.h"
#include "guard/cold/pause.h"
#include "guard/cold/watch.h"
#include "policy/prices.h"

#define STEPS 4
#define FEWEST_LAPS 4
#define SHORTEST_WINDOW 0.12 /* seconds: short steps vary more, and more of them cost little */
#define OVERDUE 1.25
#define LONGEST_WINDOW (1500 * TV_MILLISECOND)
#define SAMPLE_SECONDS 4e-6
#define LAP_SECONDS 12e-6
#define REFUSAL_SECONDS 1.0 /* charged where the host gives no memory, so that the search ends */
#define SLOW_CHECKS 2

static struct {
    enum {
        NONE,
        BEFORE,
        LENT,
        CHECK
    } stage;
    const struct tv_gpu *gpu;
    struct tv_search *search;
    uint64_t kind; /* 0 for quiet chunks */
    enum tv_window window;
    uint64_t launches;
    uint64_t overdue; /* the time by which a window should have had them */
    uint64_t began;
    double lost; /* seconds */
    uint64_t opened;
    uint64_t closed;
} trial;

static struct tv_timings before, after;

static struct history {
    struct tv_timings *usual;
    unsigned slow_checks;
} histories[TV_MAX_GPUS];

static void open_window(void)
{
    trial.opened = tv_now();
    trial.closed = 0;
    /* Every launch in a window is read, so a check must not wait for what may be idle. */
    tv_window_open(trial.window, trial.launches, trial.stage == CHECK ? 0 : FEWEST_LAPS);
}

/*
 * What quiet chunks cost can show only in launches that do not refer to them. So may the cost of a
 * tensor inside a block, since the address that seems to lead it may be a stray one.
 */
static enum tv_window window_for(const struct tv_heat *chunk)
{
    return chunk->is_quiet            ? TV_TIME_OTHERS
           : chunk->leader->continues ? TV_TIME_ALL
                                      : TV_TIME_STAKES;
}

static void begin(const struct tv_gpu *gpu, struct tv_search *search, enum tv_window window,
                  double step)
{
    trial.gpu = gpu;
    trial.search = search;
    trial.window = window;
    double pace = tv_heat_pace(tv_watch_map(gpu));
    double seconds = tv_larger(STEPS * step, SHORTEST_WINDOW);
    trial.launches = tv_max((uint64_t)(pace * seconds), STEPS);
    trial.overdue = (uint64_t)(OVERDUE * seconds * 1e9);
    trial.began = tv_now();
    trial.lost = 0;
    open_window();
}

static const struct tv_heat *first_in_trial(const struct tv_heat_map *map)
{
    for (size_t i = 0; i < map->count; i++) {
        if (map->chunks[i].evidence.is_in_trial)
            return &map->chunks[i];
    }
    return NULL;
}

void tv_trial_begin(const struct tv_gpu *gpu, struct tv_search *search)
{
    tv_watch_lock();
    struct tv_heat_map *map = tv_watch_map(gpu);
    const struct tv_heat *first = first_in_trial(map);
    trial.stage = BEFORE;
    trial.kind = first->is_quiet ? 0 : first->kind;
    tv_heat_appraise(map);
    begin(gpu, search, window_for(first), tv_heat_step(map, first));
    tv_watch_unlock();
}

static void mark_all(struct tv_heat_map *map, bool marks_host)
{
    for (size_t i = 0; i < map->count; i++)
        map->chunks[i].evidence.is_in_trial = marks_host && map->chunks[i].is_on_host;
}

double tv_check_begin(const struct tv_gpu *gpu, struct tv_search *search)
{
    tv_watch_lock();
    struct tv_heat_map *map = tv_watch_map(gpu);
    mark_all(map, true);
    tv_heat_appraise(map);
    mark_all(map, false);
    trial.stage = CHECK;
    begin(gpu, search, TV_TIME_STAKES, tv_heat_step(map, NULL));
    tv_watch_unlock();
    return SAMPLE_SECONDS * (double)trial.launches;
}

void tv_checks_restart(const struct tv_gpu *gpu)
{
    free(histories[gpu->number].usual);
    histories[gpu->number] = (struct history){0};
}

static void collect(struct tv_timings *timings)
{
    trial.lost += LAP_SECONDS * (double)tv_laps_kept();
    tv_laps_collect(timings);
}

/* False if a chunk was not on loan to the end, as after a park. */
static bool end_loans(const struct tv_pause *pause)
{
    bool were_lent = true;
    for (size_t i = 0; i < pause->map->count; i++) {
        const struct tv_site *site = &pause->sites[i];
        were_lent &= !pause->map->chunks[i].evidence.is_in_trial || site->chunk->home;
        if (site->chunk->home && tv_end_loan(site) != CUDA_SUCCESS)
            pause->map->chunks[i].is_on_host = true;
    }
    tv_forfeit_loans();
    trial.stage = NONE;
    return were_lent;
}

static void learn(struct tv_heat_map *map, struct tv_comparison found)
{
    const struct tv_heat *first = first_in_trial(map);
    uint64_t bytes = 0;
    for (size_t i = 0; i < map->count; i++)
        bytes += map->chunks[i].evidence.is_in_trial ? map->chunks[i].bytes : 0;
    if (!first)
        return;
    tv_log("GPU %d: tried %s %s: %.1f references took %+.3f ms, give or take %.3f, and other "
           "launches %+.3f, of %.3f in all",
           trial.gpu->index, tv_size(bytes).text, tv_chunk_text(first).text,
           found.exposure / (double)bytes, found.excess / 1e6, found.noise / 1e6,
           found.elsewhere / 1e6, found.usual / 1e6);
    tv_heat_learn(map, trial.kind, found);
}

static void lend(const struct tv_pause *pause)
{
    collect(&before);
    if (!before.keys || (trial.kind && tv_timings_compare(&before, &before).exposure == 0)) {
        trial.stage = NONE;
        learn(pause->map, (struct tv_comparison){0});
        return;
    }
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < pause->map->count && !result; i++) {
        if (pause->map->chunks[i].evidence.is_in_trial)
            result = tv_lend(&pause->sites[i]);
    }
    if (result == CUDA_SUCCESS) {
        trial.stage = LENT;
        open_window();
        return;
    }
    end_loans(pause);
    mark_all(pause->map, false);
    trial.lost += REFUSAL_SECONDS;
    tv_log("GPU %d: a trial failed with error %d", trial.gpu->index, result);
}

static void judge(const struct tv_pause *pause)
{
    collect(&after);
    struct tv_comparison found = tv_timings_compare(&before, &after);
    trial.lost += ((found.excess > 0 ? found.excess : 0) + found.elsewhere) / 1e9;
    if (end_loans(pause))
        learn(pause->map, found);
    mark_all(pause->map, false);
}

static void check(const struct tv_pause *pause)
{
    struct history *history = &histories[trial.gpu->number];
    trial.stage = NONE;
    collect(&after);
    if (!history->usual && !(history->usual = calloc(1, sizeof *history->usual)))
        return;
    struct tv_comparison found = tv_timings_compare(history->usual, &after);
    tv_timings_extend(history->usual, &after);
    bool is_slow = found.excess > found.usual / 4 + found.noise &&
                   found.excess > (double)(trial.closed - trial.opened) / 30;
    history->slow_checks = is_slow ? history->slow_checks + 1 : 0;
    if (history->slow_checks < SLOW_CHECKS || !tv_search_restart(trial.search))
        return;
    tv_log("GPU %d: launches that refer to the host now take %.0f%% longer", trial.gpu->index,
           100 * found.excess / found.usual);
    tv_heat_doubt(pause->map);
    tv_checks_restart(trial.gpu);
}

/* The program may have been idle meanwhile. */
static double seconds_taken(void)
{
    return (double)tv_min(tv_now() - trial.began, 2 * LONGEST_WINDOW) / 1e9;
}

/* Where a step is one graph, the launches that loaded the model can make it seem to be many. */
static bool is_window_open(void)
{
    uint64_t age = tv_now() - trial.opened;
    if (age > trial.overdue) {
        tv_watch_lock();
        tv_window_cut_short(STEPS);
        tv_watch_unlock();
    }
    return !tv_window_is_full() && age < LONGEST_WINDOW;
}

bool tv_trial_go_on(void)
{
    static void (*const steps[])(const struct tv_pause *) = {
        [BEFORE] = lend, [LENT] = judge, [CHECK] = check};
    if (trial.stage == NONE)
        return false;
    if (!trial.closed) {
        if (is_window_open())
            return true;
        trial.closed = tv_now();
        tv_watch_lock();
        tv_window_close();
        tv_watch_unlock();
    }
    bool was_lent = trial.stage == LENT;
    bool is_check = trial.stage == CHECK;
    tv_pause_for(trial.gpu, steps[trial.stage], NULL, &trial.lost);
    if (trial.stage != NONE)
        return true;
    if (!is_check)
        tv_search_tried(trial.search, seconds_taken(), trial.lost, was_lent);
    tv_watch_lock();
    tv_heat_appraise(
        tv_watch_map(trial.gpu)); /* or its stakes would count in another GPU's trial */
    tv_watch_unlock();
    return false;
}

void tv_trial_after_fork(bool is_sound)
{
    memset(&trial, 0, sizeof trial);
    for (int i = 0; is_sound && i < TV_MAX_GPUS; i++)
        free(histories[i].usual);
    memset(histories, 0, sizeof histories);
}
