/* Plays the policy of --spill-cold against models whose true costs are known. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "policy/evidence.h"
#include "policy/prices.h"
#include "policy/swaps.h"
#include "scratch.h"
#include "unit.h"

#define CHUNK (64 * TV_MIB)
#define RESERVE (256 * TV_MIB)
#define TICK 0.25

enum {
    MOST = 600
};

struct truth {
    uint64_t kernel; /* 0 where no launch points */
    double rate;
    double price;
    bool is_written;
    double strays; /* a second: references that read nothing */
    bool is_murky; /* its trials find a fifth of its price, give or take a third */
};

static struct world {
    struct tv_heat_map map;
    struct tv_heat chunks[MOST];
    struct tv_heat *order[MOST];
    struct truth truths[MOST];
    struct tv_search search;
    struct tv_space space;
    double noise;      /* of rates and timings, as a share */
    double weight;     /* of a sample, where only some launches are seen */
    bool is_in_window; /* of a trial, which sees them all */
    bool is_rough;     /* strays come in bursts, and neighbours upset the timing of whole steps */
    uint64_t moved;
    unsigned trials;
    unsigned ticks;
} world;

static inline void begin(double noise)
{
    memset(&world, 0, sizeof world);
    world.map.chunks = world.chunks;
    world.map.order = world.order;
    world.noise = noise;
}

static inline size_t add_tensor(size_t chunks, struct truth truth)
{
    size_t first = world.map.count;
    for (size_t i = first; i < first + chunks; i++, truth.kernel = 0) {
        world.truths[i] = truth;
        world.chunks[i] = (struct tv_heat){(i + 1) * CHUNK, CHUNK, first + 1, chunks * CHUNK,
                                           .continues = i > first};
    }
    world.map.count += chunks;
    return first;
}

static inline void set_rate(size_t first, double rate)
{
    for (size_t i = first; i < first + world.chunks[first].block_bytes / CHUNK; i++)
        world.truths[i].rate = rate;
}

/* As --spill would. */
static inline void spill_last(size_t chunks)
{
    for (size_t i = world.map.count - chunks; i < world.map.count; i++)
        world.chunks[i].is_on_host = true;
    world.space = (struct tv_space){RESERVE * 3 / 4, below(3) * CHUNK};
}

static inline void forbid_trials(void)
{
    world.search = (struct tv_search){.spent = 100, .restarts = 10};
}

static inline double blurred(double value)
{
    return value * (1 + world.noise * ((double)below(2001) / 1000 - 1));
}

static inline double cost_of(size_t chunk)
{
    return world.truths[chunk].rate * world.truths[chunk].price * (double)CHUNK / 1e9;
}

static inline double cost(void)
{
    double sum = 0;
    for (size_t i = 0; i < world.map.count; i++)
        sum += world.chunks[i].is_on_host ? cost_of(i) : 0;
    return sum;
}

static inline int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double least_cost(size_t chunks)
{
    double costs[MOST], sum = 0;
    for (size_t i = 0; i < world.map.count; i++)
        costs[i] = cost_of(i);
    qsort(costs, world.map.count, sizeof *costs, ascending);
    for (size_t i = 0; i < chunks; i++)
        sum += costs[i];
    return sum;
}

static inline void move(enum tv_step step)
{
    int64_t out = 0;
    for (struct tv_heat *chunk = world.chunks; chunk < world.chunks + world.map.count; chunk++) {
        if (!chunk->moves)
            continue;
        chunk->evidence.is_fetched = step == TV_STEP_FETCH && chunk->is_on_host;
        chunk->is_on_host = !chunk->is_on_host;
        out += chunk->is_on_host ? (int64_t)CHUNK : -(int64_t)CHUNK;
        world.moved += CHUNK;
    }
    assert_true(out <= (int64_t)world.space.spill_left && -out <= (int64_t)world.space.room);
    world.space.spill_left -= (uint64_t)out;
    world.space.room += (uint64_t)out;
}

/* Rougher than the worst machine seen: the error is often larger than the noise admits. */
static inline void upset(struct tv_comparison *found)
{
    found->excess = found->excess * (double)below(130) / 100 + 1e3 * (double)below(4000) - 2e6;
    found->noise = 1e3 * (double)(500 + below(2000));
    found->noise = found->noise > -found->excess ? found->noise : -found->excess;
}

static inline void try(void)
{
    struct tv_comparison found = {.usual = 4e7, .noise = 4e7 * 0.003};
    uint64_t kind = 0;
    bool was_referred_to = false, times_all = false;
    for (size_t i = 0; i < world.map.count; i++) {
        if (!world.chunks[i].evidence.is_in_trial)
            continue;
        assert_false(world.chunks[i].is_on_host);
        kind = world.chunks[i].is_quiet ? 0 : world.chunks[i].kind;
        const struct truth *leader = &world.truths[world.chunks[i].leader - world.chunks];
        double time = blurred(4.0 * CHUNK * world.truths[i].price) * (world.truths[i].rate > 0);
        found.noise += world.truths[i].is_murky ? time / 3 : 0;
        time /= world.truths[i].is_murky ? 5 : 1;
        double strays = leader->strays > leader->rate ? leader->strays / leader->rate : 0;
        was_referred_to |= leader->kernel || leader->strays > 10; /* in the trial's few steps */
        times_all |= world.chunks[i].leader->continues;
        found.exposure += kind ? 4.0 * CHUNK * (1 + strays) : 0;
        *(kind && leader->kernel ? &found.excess : &found.elsewhere) += time;
    }
    if (world.is_rough && times_all)
        upset(&found);
    tv_heat_learn(&world.map, kind, kind && !was_referred_to ? (struct tv_comparison){0} : found);
    tv_search_tried(&world.search, 2 * TICK, 0.05 + found.excess / 1e9, true);
    world.trials++;
}

/* As if a trial of that chunk had found that price. */
static inline void learn(size_t chunk, double price, double noise)
{
    double exposure = 4.0 * CHUNK;
    world.chunks[chunk].evidence.is_in_trial = true;
    tv_heat_learn(&world.map, world.chunks[chunk].kind,
                  (struct tv_comparison){
                      .excess = price * exposure, .noise = noise * exposure, .exposure = exposure});
}

static inline void refer(size_t chunk, uint64_t kernel, double rate)
{
    double times = blurred(rate * TICK);
    if (world.weight > 0 && !world.is_in_window) {
        times = 0;
        for (int draw = 0; draw < 8; draw++)
            times += (double)below(8000) < 1000 * rate * TICK / world.weight ? world.weight : 0;
    }
    if (times > 0)
        tv_heat_refer(&world.chunks[chunk], world.chunks[chunk].address, kernel, times);
}

static inline enum tv_step play(double seconds)
{
    enum tv_step step = TV_STEP_WAIT;
    for (int ticks = (int)(seconds / TICK); ticks--; world.ticks++) {
        if (world.is_rough && below(2)) {
            struct tv_heat *hit = &world.chunks[below(world.map.count)];
            tv_heat_refer(hit, hit->address + below(CHUNK), 98, (double)(20 + below(300)));
        }
        for (size_t i = 0; i < world.map.count; i++) {
            const struct truth *truth = &world.truths[i];
            if (truth->kernel)
                refer(i, truth->kernel, truth->rate);
            if (truth->strays > 0)
                refer(i, 99, truth->strays);
            if (world.ticks < 4 || world.ticks % 12 == 0)
                tv_heat_look(&world.chunks[i], truth->is_written ? world.ticks : 1, true);
        }
        tv_heat_age(&world.map, TICK, 1000, world.weight > 0 ? world.weight : 1);
        tv_search_age(&world.search, TICK);
        step = tv_next_step(&world.map, &world.search, world.space);
        tv_search_note(&world.search, step);
        world.is_in_window = step == TV_STEP_TRY;
        if (step == TV_STEP_TRY)
            try();
        else if (step == TV_STEP_MOVE || step == TV_STEP_FETCH)
            move(step);
    }
    return step;
}
