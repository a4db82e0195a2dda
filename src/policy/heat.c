#include "policy/heat.h"

#include <stdlib.h>

#include "policy/evidence.h"
#include "policy/prices.h"

#define YOUTH 1.0           /* seconds of work */
#define PART (512 * TV_MIB) /* of a long tensor, whose parts may differ */
#define FREE (TV_BUS_PRICE / 20)

/*
 * What is free today may be used tomorrow, and then be the dearest of all. So these count as a
 * share of a read in each step, which puts them behind an embedding.
 */
#define RISK_QUIET 0.04
#define RISK_BLANK 0.05
#define RISK_WRITTEN 0.5
#define RISK_OF_PEAK 0.1

/* Layers repeat, so chunks that lie alike in tensors of one size, for one kernel, cost alike. */
static void classify_run(struct tv_heat *leader, const struct tv_heat *end, bool is_first)
{
    const struct tv_evidence *led_by = &leader->evidence;
    uint64_t bytes = end[-1].address + end[-1].bytes - leader->address;
    double rate = tv_own_rate(leader);
    double reach = led_by->references > 0 ? led_by->references / led_by->all_references : 1;
    for (struct tv_heat *chunk = leader; chunk < end; chunk++) {
        /* A tensor starts somewhere in the leader, so the rest of that is another's. */
        uint64_t part =
            chunk == leader && !is_first ? TV_UNBOUNDED : (chunk->address - leader->address) / PART;
        if (chunk->evidence.led_from != leader->address)
            chunk->evidence.price = (struct tv_price){0};
        chunk->evidence.led_from = leader->address;
        chunk->leader = leader;
        chunk->run_bytes = bytes;
        chunk->rate = rate;
        chunk->stake = 0;
        chunk->kind = tv_mix(tv_mix(tv_mix(led_by->user.kernel, bytes), part),
                             tv_content_of(&chunk->evidence));
        chunk->is_young = chunk->evidence.seconds < YOUTH || chunk->evidence.looks < 2;
        chunk->is_quiet = rate < TV_QUIET_RATE;
        if (!chunk->is_young)
            chunk->evidence.peak_rate = tv_larger(chunk->evidence.peak_rate, rate);
        if (chunk->evidence.is_in_trial)
            leader->stake += reach * (double)chunk->bytes;
    }
}

static int by_rate(const void *first, const void *second)
{
    const struct tv_heat *a = *(struct tv_heat *const *)first;
    const struct tv_heat *b = *(struct tv_heat *const *)second;
    return (tv_own_rate(a) > tv_own_rate(b)) - (tv_own_rate(a) < tv_own_rate(b));
}

/* Most of what is in use is weights. The median would follow those that lie close together. */
static double usual_rate(struct tv_heat_map *map)
{
    size_t count = 0;
    uint64_t bytes = 0;
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        if (tv_own_rate(chunk) < TV_QUIET_RATE)
            continue;
        map->order[count++] = chunk;
        bytes += chunk->bytes;
    }
    if (!count)
        return TV_QUIET_RATE;
    qsort(map->order, count, sizeof(struct tv_heat *), by_rate);
    size_t at = 0;
    for (uint64_t passed = 0; (passed += map->order[at]->bytes) < bytes / 3;)
        at++;
    return tv_own_rate(map->order[at]);
}

static double risk_of(const struct tv_heat_map *map, const struct tv_heat *chunk)
{
    const struct tv_evidence *evidence = &chunk->evidence;
    double share = tv_content_of(evidence) == TV_BLANK ? RISK_BLANK
                   : chunk->is_quiet                   ? RISK_QUIET
                                                       : 0;
    /* Weights are written once, as they load. */
    share = tv_larger(share, RISK_WRITTEN * tv_smaller(evidence->writes - 1, 1));
    return share * map->usual_rate * TV_BUS_PRICE;
}

/* Rates are sampled. Without a price, one that is near the usual says nothing by its difference. */
static double guessed_cost(const struct tv_heat_map *map, const struct tv_heat *chunk)
{
    double usual = map->usual_rate;
    double rate = chunk->rate < 4 * usual && chunk->rate > usual / 4 ? usual : chunk->rate;
    if (chunk->is_young)
        return tv_larger(rate, usual) * map->usual_price;
    if (chunk->is_quiet && !chunk->evidence.is_cleared)
        rate = tv_larger(rate, TV_QUIET_RATE);
    return rate * map->usual_price * (tv_content_of(&chunk->evidence) == TV_BLANK ? 0.5 : 1);
}

static double cost_at(const struct tv_heat_map *map, const struct tv_heat *chunk, double price)
{
    const struct tv_evidence *evidence = &chunk->evidence;
    price = evidence->price.is_measured ? price : TV_BUS_PRICE;
    double cost = evidence->price.is_measured ? chunk->rate * price : guessed_cost(map, chunk);
    cost = tv_larger(cost, RISK_OF_PEAK * evidence->peak_rate * price);
    return chunk->floor + cost / 1e9 + evidence->hidden_cost;
}

static void appraise(const struct tv_heat_map *map, struct tv_heat *chunk,
                     const struct tv_kind_record *record)
{
    struct tv_evidence *evidence = &chunk->evidence;
    if (record && record->trials && !chunk->is_quiet)
        evidence->price = record->price;
    chunk->floor = risk_of(map, chunk) / 1e9;
    chunk->cost = cost_at(map, chunk, evidence->price.at_most);
    chunk->mid_cost = cost_at(map, chunk, (evidence->price.likely + evidence->price.at_most) / 2);
    chunk->least_cost = cost_at(map, chunk, evidence->price.likely);
    if (chunk->is_quiet)
        chunk->needs_trial = !evidence->is_cleared;
    else if (record && record->is_stale)
        chunk->needs_trial = true;
    else /* a trial of what is on the host takes three moves, so there an older price will do */
        chunk->needs_trial = chunk->is_on_host
                                 ? !evidence->price.is_known && !evidence->price.is_measured
                                 : !record || !record->price.is_known;
}

static void mark_promising(struct tv_heat *leader, const struct tv_heat *end)
{
    bool has_free_part = false;
    for (const struct tv_heat *chunk = leader; chunk < end; chunk++) {
        const struct tv_price *price = &chunk->evidence.price;
        has_free_part |=
            price->is_measured && price->likely < FREE && price->at_most < TV_CHEAP_PRICE;
    }
    for (struct tv_heat *chunk = leader; chunk < end; chunk++)
        chunk->is_promising = has_free_part && !chunk->evidence.price.is_measured &&
                              tv_content_of(&chunk->evidence) == TV_UNCHANGED;
}

void tv_heat_appraise(struct tv_heat_map *map)
{
    struct tv_heat *end = map->chunks + map->count;
    map->usual_rate = usual_rate(map);
    map->usual_price = tv_usual_price(map);
    for (struct tv_heat *leader = map->chunks, *next; leader < end; leader = next) {
        for (next = leader + 1; next < end && next->continues && !next->evidence.leads;)
            next++;
        classify_run(leader, next, !leader->continues);
        mark_promising(leader, next);
    }
    tv_prices_mark_stale(map);
    const struct tv_kind_record *record = NULL;
    for (struct tv_heat *chunk = map->chunks; chunk < end; chunk++) {
        if (chunk == map->chunks || chunk->kind != chunk[-1].kind)
            record = tv_record_of(map, chunk->kind);
        appraise(map, chunk, record);
    }
}

double tv_heat_step(const struct tv_heat_map *map, const struct tv_heat *chunk)
{
    double rate =
        !chunk || chunk->is_quiet ? map->usual_rate : tv_smaller(chunk->rate, map->usual_rate);
    return 1 / rate;
}
