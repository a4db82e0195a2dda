#include "policy/candidates.h"

#include "policy/evidence.h"
#include "policy/room.h"

#define LARGEST_TRIAL (512 * TV_MIB)
#define ENOUGH_FOR_A_TRIAL (256 * TV_MIB)
#define MUCH_NOISE (ENOUGH_FOR_A_TRIAL * TV_SURELY_CHEAP)
#define LARGEST_WRITTEN_TRIAL (128 * TV_MIB)

bool tv_awaits_trial(const struct tv_heat *chunk)
{
    const struct tv_evidence *evidence = &chunk->evidence;
    return chunk->needs_trial && !chunk->is_on_host && chunk->bytes <= LARGEST_TRIAL &&
           (evidence->is_fetched ||
            (!chunk->is_quiet && evidence->price.is_measured && !evidence->price.is_known));
}

/* Its trial could take seconds. It need not seem written, where each step gives the same values. */
static bool may_be_workspace(const struct tv_heat_map *map, const struct tv_heat *chunk)
{
    return chunk->rate > 8 * map->usual_rate &&
           (chunk->evidence.written_for ||
            (chunk->evidence.has_bits && chunk->run_bytes < LARGEST_TRIAL));
}

static bool is_worth_trying(const struct tv_heat_map *map, const struct tv_heat *chunk, double bar)
{
    if (!chunk->needs_trial || chunk->is_young || tv_heat_is_unsure(chunk) ||
        chunk->block_bytes <= TV_PAGE)
        return false;
    if (chunk->is_on_host || tv_awaits_trial(chunk))
        return true;
    bool may_gain = chunk->is_promising || chunk->floor < bar;
    return may_gain && !may_be_workspace(map, chunk);
}

static bool are_alike(const struct tv_heat *a, const struct tv_heat *b)
{
    return a->is_on_host == b->is_on_host && a->is_quiet == b->is_quiet &&
           a->evidence.is_fetched == b->evidence.is_fetched &&
           (a->is_quiet ? a->evidence.suspects == b->evidence.suspects : a->kind == b->kind);
}

/*
 * The one that looks cheapest, or else the one in the largest tensor: a stray address can make an
 * embedding look busy. One that awaits a trial goes first, and then a promising one.
 */
static const struct tv_heat *candidate(const struct tv_heat_map *map, bool on_host, double bar,
                                       bool by_size)
{
    const struct tv_heat *best = NULL;
    for (size_t i = 0; i < map->count; i++) {
        const struct tv_heat *chunk = map->order[i];
        if (chunk->is_on_host != on_host || !is_worth_trying(map, chunk, bar) ||
            chunk->bytes > LARGEST_TRIAL)
            continue;
        if (tv_awaits_trial(chunk))
            return chunk;
        if (!best || chunk->is_promising > best->is_promising ||
            (by_size && !best->is_promising && chunk->run_bytes > best->run_bytes))
            best = chunk;
    }
    return best;
}

static uint64_t enough_for_trial(const struct tv_heat_map *map, const struct tv_heat *first)
{
    if (first->is_quiet && first->evidence.suspects)
        return first->evidence.suspects / 2;
    if (first->evidence.written_for)
        return LARGEST_WRITTEN_TRIAL;
    return first->is_quiet || map->noise > MUCH_NOISE ? LARGEST_TRIAL : ENOUGH_FOR_A_TRIAL;
}

/* Puts it into a trial, with others like it. Returns their exposure. */
static double gather(struct tv_heat_map *map, const struct tv_heat *first, double bar)
{
    uint64_t bytes = 0, enough = enough_for_trial(map, first);
    double exposure = 0;
    for (size_t i = 0; i < map->count && bytes < enough; i++) {
        struct tv_heat *chunk = map->order[i];
        if (are_alike(chunk, first) && is_worth_trying(map, chunk, bar) &&
            bytes + chunk->bytes <= LARGEST_TRIAL) {
            chunk->evidence.is_in_trial = true;
            bytes += chunk->bytes;
            exposure += tv_heat_exposure(map, chunk);
        }
    }
    return exposure;
}

bool tv_pick_trial(struct tv_heat_map *map, bool on_host, double bar, bool by_size)
{
    /* A large trial goes ahead in any case, or nothing would show that the noise has ended. */
    double least = tv_smaller(map->noise / TV_BUS_PRICE, ENOUGH_FOR_A_TRIAL / 2.0);
    for (const struct tv_heat *first; (first = candidate(map, on_host, bar, by_size));) {
        if (gather(map, first, bar) >= least || first->is_quiet || tv_awaits_trial(first))
            return true;
        for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
            chunk->needs_trial &= chunk != first && !chunk->evidence.is_in_trial;
            chunk->evidence.is_in_trial = false;
        }
    }
    return false;
}
