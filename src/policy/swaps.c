#include "policy/swaps.h"

#include <stdlib.h>

#include "policy/candidates.h"
#include "policy/evidence.h"
#include "policy/placement.h"
#include "policy/prices.h"
#include "policy/room.h"

/* The search may cost this many seconds at once, and this share of the work in the long run. */
#define ALLOWANCE 6.0
#define EARNINGS 0.003
#define KEPT_FOR_FETCHES 1.5
#define LEAST_CHARGE 0.25 /* for each second of a trial, so that a search ends in time */
#define FIRST_RESTART 5.0 /* seconds between restarts, times the square of their number */
#define RESTART_MEMORY 600.0
#define UNREST_MEMORY 60.0
#define GROWTH_MEMORY 1.0
#define CROWDING_MEMORY 1.0

/* It ends where the host costs less than this share of the time, or after so many vain trials. */
#define NEGLIGIBLE 0.01
#define MOST_FRUITLESS 14

/* How many times dearer a chunk must be than the one whose place it takes. */
#define MARGIN 1.25
#define MARGIN_OF_GUESSES 3.0
/* Moving a byte each way, and making host memory for one, must pay for itself in half a minute. */
#define LEAST_GAIN (0.24e-9 / 30)

/* Whatever has sent a chunk to the host this often of late, it is no cheap one. */
#define RESTLESS 5

#define LARGEST_PLAN (2 * TV_GIB)

void tv_search_age(struct tv_search *search, double seconds)
{
    search->spent = search->spent > seconds * EARNINGS ? search->spent - seconds * EARNINGS : 0;
    search->unrest *= UNREST_MEMORY / (UNREST_MEMORY + seconds);
    search->restarts *= RESTART_MEMORY / (RESTART_MEMORY + seconds);
    search->since_restart += seconds;
    search->growing = search->growing > seconds ? search->growing - seconds : 0;
    search->crowded = search->crowded > seconds ? search->crowded - seconds : 0;
}

void tv_search_crowded(struct tv_search *search)
{
    search->crowded = CROWDING_MEMORY * (1 + search->unrest) * (1 + search->unrest);
}

void tv_search_grew(struct tv_search *search)
{
    search->growing = GROWTH_MEMORY;
}

void tv_search_tried(struct tv_search *search, double seconds, double lost, bool has_told)
{
    search->spent += has_told && seconds * LEAST_CHARGE > lost ? seconds * LEAST_CHARGE : lost;
    search->fruitless += has_told;
}

bool tv_search_restart(struct tv_search *search)
{
    if (search->since_restart < FIRST_RESTART * search->restarts * search->restarts)
        return false;
    search->restarts++;
    search->since_restart = search->fruitless = 0;
    search->spent = search->spent < ALLOWANCE / 3 ? search->spent : ALLOWANCE / 3;
    return true;
}

void tv_search_note(struct tv_search *search, enum tv_step step)
{
    if (step == TV_STEP_MOVE && search->is_settled)
        search->unrest++;
    if (step != TV_STEP_WAIT)
        search->is_settled = step == TV_STEP_REST;
}

/* It holds the end of one tensor and the start of another, so its price says little of either. */
static bool is_mixed(const struct tv_heat *chunk)
{
    return chunk->continues && chunk->leader == chunk;
}

/* Among equals the largest tensor goes first, and then the oldest: that is often an embedding. */
static int by_cost(const void *first, const void *second)
{
    const struct tv_heat *a = *(struct tv_heat *const *)first;
    const struct tv_heat *b = *(struct tv_heat *const *)second;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    if (a->run_bytes != b->run_bytes)
        return a->run_bytes > b->run_bytes ? -1 : 1;
    if (is_mixed(a) != is_mixed(b))
        return is_mixed(a) ? 1 : -1;
    if (a->block != b->block)
        return a->block < b->block ? -1 : 1;
    return (a > b) - (a < b);
}

static void begin_plan(struct tv_heat_map *map)
{
    tv_heat_appraise(map);
    for (size_t i = 0; i < map->count; i++) {
        map->order[i] = &map->chunks[i];
        map->chunks[i].moves = false;
    }
    if (map->count)
        qsort(map->order, map->count, sizeof(struct tv_heat *), by_cost);
}

/* A single page holds a framework's smallest and busiest tensors, and would win nothing. */
static bool may_leave(const struct tv_heat *chunk)
{
    return !chunk->is_on_host && !chunk->moves && chunk->block_bytes > TV_PAGE &&
           !chunk->evidence.is_in_trial;
}

static bool evict(struct tv_heat_map *map, uint64_t wanted, uint64_t spill_left)
{
    uint64_t won = 0;
    for (size_t i = 0; i < map->count && won < wanted; i++) {
        struct tv_heat *chunk = map->order[i];
        if (may_leave(chunk) && won + chunk->bytes <= spill_left) {
            chunk->moves = true;
            won += chunk->bytes;
        }
    }
    return won > 0;
}

bool tv_plan_room(struct tv_heat_map *map, uint64_t wanted, uint64_t spill_left)
{
    begin_plan(map);
    return evict(map, wanted, spill_left);
}

struct plan {
    struct tv_heat_map *map;
    double margin;  /* 0 for a fetch, which dearer chunks make way for too */
    uint64_t slack; /* room that a swap may use */
    uint64_t spill_left;
    uint64_t moved;
};

static bool is_guess(const struct tv_heat *chunk)
{
    return chunk->is_quiet ? !chunk->evidence.is_cleared : !chunk->evidence.price.is_measured;
}

static bool makes_way(const struct plan *plan, const struct tv_heat *out, const struct tv_heat *in)
{
    if (!may_leave(out) || out->is_young || tv_awaits_trial(out))
        return false;
    if (plan->margin == 0) /* to find a price anew is of use only with less noise than before */
        return is_guess(in) || tv_seems_cheap(out);
    bool is_cheap = !out->is_quiet && out->evidence.price.at_most < TV_CHEAP_PRICE;
    bool is_sure = !is_guess(out) && (is_cheap || !is_guess(in));
    double margin = plan->margin * (is_sure ? MARGIN : MARGIN_OF_GUESSES);
    return out->evidence.departures < RESTLESS && out->cost * margin < in->mid_cost &&
           in->mid_cost - out->cost > LEAST_GAIN;
}

/* Finds room for a chunk of the host's, or changes nothing. */
static bool bring_in(struct plan *plan, struct tv_heat *in)
{
    struct tv_heat **order = plan->map->order;
    uint64_t won = 0;
    size_t end = 0;
    for (; end < plan->map->count && plan->slack + won < in->bytes; end++) {
        if (plan->margin != 0 && order[end]->cost >= in->mid_cost)
            return false;
        if (makes_way(plan, order[end], in) &&
            won + order[end]->bytes <= plan->spill_left + in->bytes)
            won += order[end]->bytes;
    }
    if (plan->slack + won < in->bytes)
        return false;
    for (uint64_t i = 0, marked = 0; i < end; i++) {
        if (!makes_way(plan, order[i], in) ||
            marked + order[i]->bytes > plan->spill_left + in->bytes)
            continue;
        order[i]->moves = true;
        marked += order[i]->bytes;
    }
    in->moves = true;
    plan->slack += won - in->bytes;
    plan->spill_left += in->bytes - won;
    plan->moved += in->bytes;
    return true;
}

/* The dearest come first. */
static bool plan_swaps(struct plan plan)
{
    for (size_t i = plan.map->count; i-- && plan.moved < LARGEST_PLAN;) {
        struct tv_heat *chunk = plan.map->order[i];
        if (chunk->is_on_host)
            bring_in(&plan, chunk);
    }
    return plan.moved > 0;
}

static bool is_far_from(double value, double usual, double factor)
{
    return value > usual * factor || value < usual / factor;
}

/* What a chunk on the device would have to undercut; 0 where the search has ended. */
static double cost_to_beat(const struct tv_heat_map *map, struct tv_search *search)
{
    double dearest = 0, sum = 0, feared = 0;
    bool has_stale = false;
    for (const struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        if (!chunk->is_on_host)
            continue;
        dearest = chunk->mid_cost > dearest ? chunk->mid_cost : dearest;
        sum += chunk->least_cost * (double)chunk->bytes;
        has_stale |= chunk->needs_trial && !is_guess(chunk);
        /* A price that may be higher counts at its highest. */
        bool is_cheap = chunk->evidence.price.at_most < TV_SURELY_CHEAP;
        feared += (is_cheap ? chunk->least_cost : chunk->cost) * (double)chunk->bytes;
    }
    double in_a_step = sum / map->usual_rate;
    bool has_changed = sum > 2 * NEGLIGIBLE && (in_a_step > 2 * search->bar ||
                                                is_far_from(map->usual_rate, search->pace, 4));
    bool has_gained = !search->is_settled && in_a_step < 0.9 * search->bar;
    if ((has_changed && (search->pace == 0 || tv_search_restart(search))) || has_gained) {
        search->bar = in_a_step;
        search->pace = map->usual_rate;
        search->fruitless = 0;
    }
    if (feared < NEGLIGIBLE) {
        search->bar = 0;
        search->pace = map->usual_rate;
        search->fruitless = MOST_FRUITLESS;
    }
    return search->fruitless < MOST_FRUITLESS && !has_stale ? dearest : 0;
}

static bool plan_fetch(struct plan plan)
{
    struct tv_heat_map *map = plan.map;
    plan.margin = 0;
    tv_pick_trial(map, true, 0, false);
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        if (chunk->evidence.is_in_trial)
            bring_in(&plan, chunk);
        chunk->evidence.is_in_trial = false;
    }
    return plan.moved > 0;
}

enum tv_step tv_next_step(struct tv_heat_map *map, struct tv_search *search, struct tv_space space)
{
    /* The device keeps some room for what cannot spill. Anything from half of it up will do. */
    uint64_t reserve = tv_kept_free(TV_GIB, false);
    struct plan plan = {map, 1 + search->unrest, tv_less(space.room, reserve * 3 / 4),
                        .spill_left = space.spill_left};
    bool has_young = false;
    begin_plan(map);
    if (space.room < reserve / 2 && evict(map, reserve * 3 / 4 - space.room, space.spill_left))
        return TV_STEP_MOVE;
    if (search->growing > 0)
        return TV_STEP_WAIT;
    if (search->crowded > 0)
        plan.slack = 0;
    if (plan_swaps(plan))
        return TV_STEP_MOVE;
    double bar = cost_to_beat(map, search);
    bar = search->spent < ALLOWANCE - KEPT_FOR_FETCHES ? (bar - LEAST_GAIN) / MARGIN : 0;
    if (search->spent < 2 * ALLOWANCE && tv_pick_trial(map, false, bar, search->fruitless % 3 == 2))
        return TV_STEP_TRY;
    if (search->spent < ALLOWANCE && plan_fetch(plan))
        return TV_STEP_FETCH;
    for (size_t i = 0; i < map->count; i++)
        has_young |= map->chunks[i].is_young || tv_heat_is_unsure(&map->chunks[i]);
    return has_young && !search->is_settled ? TV_STEP_WAIT : TV_STEP_REST;
}
