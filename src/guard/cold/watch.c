#include "guard/cold/watch.h"

#include <stdatomic.h>
#include <string.h>

#include "guard/cold/graphs.h"
#include "guard/cold/survey.h"
#include "guard/core/mutex.h"
#include "guard/core/thread.h"
#include "policy/evidence.h"

/* Reading a launch's arguments takes a few microseconds. */
#define SAMPLES_A_SECOND 2000
#define LIGHT_SAMPLES_A_SECOND 200
#define MOST_THINNING 4
/* Merely coming here takes one, with cold caches. A job that slows must still use up its stride. */
#define VISITS_A_SECOND 400
#define LONGEST_STRIDE 32

static pthread_mutex_t lock = TV_MUTEX;
static struct tv_heat_map maps[TV_MAX_GPUS];

static struct {
    atomic_bool is_on;
    atomic_uint one_in;
    /* Samples are this many times rarer, and the maps age as much slower, so rates stay as sure. */
    atomic_uint thinning;
    atomic_uint stride;       /* on average, one launch in so many comes here at all */
    _Atomic uint64_t kernels; /* launched since the maps last aged, going by the strides */
    double pace;              /* those for each second, in the span before */
    _Atomic enum tv_window window;
    atomic_bool is_full;
    uint64_t launches_left; /* of the window */
    unsigned laps_left;     /* of its launches that tell something */
    void *first_graph;      /* of the window, */
    unsigned repeats;       /* and its launches */
    double launches;        /* since the maps last aged */
} watch;

static TV_THREAD_LOCAL unsigned to_skip;

void tv_watch_lock(void)
{
    pthread_mutex_lock(&lock);
}

void tv_watch_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

struct tv_heat_map *tv_watch_map(const struct tv_gpu *gpu)
{
    return &maps[gpu->number];
}

static struct tv_heat *chunk_at(CUdeviceptr address)
{
    struct tv_heat *chunk = NULL;
    for (int i = 0; i < TV_MAX_GPUS && !chunk; i++)
        chunk = tv_heat_at(&maps[i], address);
    return chunk;
}

/* By chance, since a fixed stride would keep step with the model's layers. */
static unsigned draw_below(unsigned bound)
{
    static TV_THREAD_LOCAL uint64_t dice;
    dice = dice * UINT64_C(6364136223846793005) + 1;
    return (unsigned)((dice >> 32) * bound >> 32);
}

static void note_stake(struct tv_lap *lap, const struct tv_heat *chunk, CUdeviceptr address)
{
    if (!chunk || chunk->stake == 0)
        return;
    lap->exposure += chunk->stake;
    lap->key = tv_mix(lap->key, address);
}

static void note_kernel(const struct tv_launch *launch, const struct tv_addresses *found,
                        double weight, struct tv_lap *lap)
{
    for (size_t i = 0; i < TV_COUNT(launch->grid); i++)
        lap->key = tv_mix(lap->key, launch->grid[i]);
    for (size_t i = 0; i < found->count; i++) {
        struct tv_heat *chunk = chunk_at(found->at[i]);
        if (chunk)
            tv_heat_refer(chunk, found->at[i], (uintptr_t)launch->kernel, weight);
        note_stake(lap, chunk, found->at[i]);
    }
}

static void note_graph(const struct tv_launch *launch, struct tv_lap *lap)
{
    struct tv_graph_uses *graph = tv_graph_uses_of(launch->kernel);
    if (!graph)
        return;
    graph->launches++;
    watch.first_graph = watch.first_graph ? watch.first_graph : launch->kernel;
    watch.repeats += launch->kernel == watch.first_graph;
    for (size_t i = 0; watch.window && i < graph->count; i++)
        note_stake(lap, chunk_at(graph->uses[i].address), graph->uses[i].address);
}

static void fill_window(void)
{
    watch.window = TV_NO_WINDOW;
    watch.is_full = true;
}

static bool is_to_be_timed(const struct tv_lap *lap)
{
    if (!watch.window)
        return false;
    if (watch.launches_left) {
        watch.launches_left--;
    } else if (!watch.laps_left) {
        fill_window();
        return false;
    }
    bool counts = (lap->exposure > 0) != (watch.window == TV_TIME_OTHERS);
    watch.laps_left -= counts && watch.laps_left;
    return counts || watch.window == TV_TIME_ALL;
}

bool tv_watch_skips_launch(void)
{
    if (!to_skip)
        return false;
    to_skip--;
    return true;
}

/* Returns how many launches this one stands for, or 0 if it is not in the sample. */
static unsigned draw_kernel(unsigned thinning)
{
    bool reads_all = watch.window;
    unsigned stride = reads_all ? 1 : watch.stride;
    unsigned one_in = reads_all ? 1 : watch.one_in * thinning;
    to_skip = stride > 1 ? draw_below(2 * stride - 1) : 0;
    watch.kernels += 1 + to_skip;
    return draw_below(one_in) < stride ? one_in : 0;
}

void tv_watch_launch(const struct tv_launch *launch, struct tv_lap *lap)
{
    unsigned thinning = watch.thinning;
    unsigned one_in = launch->is_graph ? 1 : draw_kernel(thinning);
    if (!one_in || !watch.is_on)
        return;
    double weight = (double)one_in / thinning;
    struct tv_addresses found;
    tv_addresses_of(launch, &found);
    *lap = (struct tv_lap){.stream = launch->stream, .key = tv_mix(0, (uintptr_t)launch->kernel)};
    tv_watch_lock();
    watch.launches += weight;
    if (launch->is_graph)
        note_graph(launch, lap);
    else
        note_kernel(launch, &found, weight, lap);
    bool is_timed = is_to_be_timed(lap);
    tv_watch_unlock();
    if (is_timed)
        tv_lap_start(lap);
}

void tv_watch_launched(struct tv_lap *lap, CUresult result)
{
    if (!lap->start)
        return;
    tv_lap_stop(lap, result == CUDA_SUCCESS);
    tv_watch_lock();
    if (lap->start && !tv_laps_keep(lap) && watch.window)
        fill_window();
    tv_watch_unlock();
}

void tv_watch_add_graph(CUgraphExec executable, CUgraph graph)
{
    struct tv_graph_uses uses = tv_graph_uses_read(executable, graph);
    tv_watch_lock();
    tv_graph_uses_keep(&uses);
    tv_watch_unlock();
}

void tv_watch_forget_graph(CUgraphExec executable)
{
    tv_watch_lock();
    tv_graph_uses_forget(executable);
    tv_watch_unlock();
}

void tv_watch_context_ended(CUcontext context)
{
    tv_watch_lock();
    tv_laps_end_with(context);
    tv_watch_unlock();
}

static unsigned from_1_to(unsigned most, double value)
{
    return (unsigned)tv_larger(tv_smaller(value, most), 1);
}

/* Thinning follows the latest pace, so that a job which has slowed is understood the sooner. */
void tv_watch_set(enum tv_watching watching)
{
    unsigned one_in = 1 + (unsigned)(tv_heat_pace(&maps[0]) / SAMPLES_A_SECOND);
    unsigned thinning = from_1_to(MOST_THINNING, watch.pace / LIGHT_SAMPLES_A_SECOND / one_in);
    unsigned stride = from_1_to(LONGEST_STRIDE, watch.pace / VISITS_A_SECOND);
    watch.one_in = one_in;
    watch.thinning = watching == TV_WATCH_LIGHTLY ? thinning : 1;
    watch.stride = watching == TV_WATCH_NOTHING   ? stride
                   : watching == TV_WATCH_LIGHTLY ? from_1_to(one_in * thinning, stride)
                                                  : 1;
    watch.is_on = watching != TV_WATCH_NOTHING;
}

static void count_graph(struct tv_graph_uses *graph, double share)
{
    for (size_t i = 0; graph->launches && i < graph->count; i++) {
        struct tv_use use = graph->uses[i];
        struct tv_heat *chunk = chunk_at(use.address);
        if (chunk)
            tv_heat_refer(chunk, use.address, use.kernel, share * (double)graph->launches);
    }
    graph->launches = 0;
}

void tv_watch_age(double seconds)
{
    size_t slot = 0;
    double share = watch.is_on ? 1.0 / watch.thinning : 1;
    for (struct tv_graph_uses *graph; (graph = tv_graph_uses_next(&slot));)
        count_graph(graph, share);
    for (int i = 0; i < TV_MAX_GPUS; i++)
        tv_heat_age(&maps[i], share * seconds, watch.launches, watch.one_in);
    watch.launches = 0;
    if (seconds > 0)
        watch.pace = (double)atomic_exchange(&watch.kernels, 0) / seconds;
}

void tv_window_open(enum tv_window window, uint64_t launches, unsigned laps)
{
    watch.launches_left = launches;
    watch.laps_left = laps;
    watch.first_graph = NULL;
    watch.repeats = 0;
    watch.is_full = false;
    watch.window = window;
}

void tv_window_cut_short(unsigned steps)
{
    if (watch.repeats >= steps)
        watch.launches_left = 0;
}

void tv_window_close(void)
{
    tv_window_open(TV_NO_WINDOW, 0, 0);
}

bool tv_window_is_full(void)
{
    return atomic_load_explicit(&watch.is_full, memory_order_relaxed);
}

void tv_watch_after_fork(void)
{
    bool is_sound = tv_mutex_renew(&lock);
    for (struct tv_heat_map *map = maps; map < maps + TV_MAX_GPUS; map++) {
        if (!map->chunks && !map->kinds_made && is_sound)
            continue; /* every fork comes here, so untouched pages stay so */
        if (is_sound)
            tv_survey_forget(map);
        memset(map, 0, sizeof *map);
    }
    memset(&watch, 0, sizeof watch);
    tv_graph_uses_after_fork(is_sound);
    tv_laps_after_fork(is_sound);
}
