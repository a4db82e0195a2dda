#include "policy/prices.h"

#include "policy/evidence.h"
#include "policy/room.h"

#define DEAREST_WEIGHTS (8 * TV_BUS_PRICE) /* above that, it is a workspace */
#define FEWEST_SUSPECTS (128 * TV_MIB)
#define WIDE_DOUBT 0.1 /* of the job's time */
#define MUCH_QUICKER 1.5

struct tv_kind_record *tv_record_of(struct tv_heat_map *map, uint64_t kind)
{
    for (struct tv_kind_record *record = map->kinds; record < map->kinds + TV_KINDS; record++) {
        if (record->kind == kind)
            return record;
    }
    return NULL;
}

/* Some kernels read the host several times slower than the bus could, and so will their like. */
double tv_usual_price(const struct tv_heat_map *map)
{
    double sum = TV_BUS_PRICE, count = 1;
    for (size_t i = 0; i < TV_KINDS; i++) {
        double price = map->kinds[i].price.likely;
        if (map->kinds[i].price.is_measured && price >= TV_CHEAP_PRICE && price < DEAREST_WEIGHTS) {
            sum += price;
            count++;
        }
    }
    return tv_larger(sum / count, TV_BUS_PRICE);
}

bool tv_seems_cheap(const struct tv_heat *chunk)
{
    const struct tv_price *price = &chunk->evidence.price;
    return chunk->is_quiet ? chunk->evidence.hidden_cost == 0
                           : price->is_measured && price->likely < TV_CHEAP_PRICE;
}

/*
 * A graph is timed whole, so the first trials had the noise of all that was then on the host. Once
 * nothing there is surely dear, and the work is quicker for it, those prices can be found better.
 * That takes something cheap on the device to make way, since anything dear brings the noise back.
 */
void tv_prices_mark_stale(struct tv_heat_map *map)
{
    const struct tv_heat *end = map->chunks + map->count;
    uint64_t in_use = 0, could_make_way = 0;
    for (size_t i = 0; i < TV_KINDS; i++)
        map->kinds[i].is_stale = false;
    for (const struct tv_heat *chunk = map->chunks; chunk < end; chunk++) {
        if (chunk->is_on_host && !tv_seems_cheap(chunk))
            return;
        if (chunk->is_on_host)
            in_use += chunk->is_quiet ? 0 : chunk->bytes;
        else if (tv_seems_cheap(chunk) && chunk->block_bytes > TV_PAGE)
            could_make_way += chunk->bytes;
    }
    for (const struct tv_heat *chunk = map->chunks; chunk < end; chunk++) {
        const struct tv_price *price = &chunk->evidence.price;
        double doubt = (price->at_most - price->likely) * chunk->rate * (double)in_use / 1e9;
        if (!(chunk->is_on_host || chunk->evidence.is_fetched) || chunk->is_quiet ||
            chunk->bytes > could_make_way || doubt < WIDE_DOUBT)
            continue;
        struct tv_kind_record *record = tv_record_of(map, chunk->kind);
        if (record && map->usual_rate > MUCH_QUICKER * record->pace) {
            record->is_stale = true;
            record->price.is_known = false;
        }
    }
}

static double blend(double old, double fresh, double weight)
{
    return (1 - weight) * old + weight * fresh;
}

/* Noise is itself measured roughly, so it counts only where it is expected to have fallen. */
static double weight_of_trial(const struct tv_kind_record *record, double noise)
{
    double before = record->noise * record->noise;
    if (!record->price.is_measured)
        return 1;
    return record->is_stale && noise < record->noise ? before / (before + noise * noise) : 0.5;
}

/* A low price will be acted on, so it takes two trials. So do giving up, and a cost elsewhere. */
static void learn_price(struct tv_kind_record *record, struct tv_comparison found)
{
    struct tv_price *price = &record->price;
    record->trials++;
    if (found.exposure > 0) {
        double noise = found.noise / found.exposure;
        double weight = weight_of_trial(record, noise);
        record->noise = noise;
        double likely = tv_larger(found.excess - found.noise, 0) / found.exposure;
        double at_most = (tv_larger(found.excess, 0) + found.noise) / found.exposure;
        double before = price->is_measured ? record->elsewhere : 0;
        double now = found.elsewhere / found.exposure;
        record->elsewhere = price->is_measured ? tv_smaller(before, now) : now;
        price->found =
            blend(price->found - before, found.excess / found.exposure, weight) + record->elsewhere;
        price->likely = blend(price->likely - before, likely, weight) + record->elsewhere;
        price->at_most = blend(price->at_most - before, at_most, weight) + record->elsewhere;
        price->is_measured = true;
    } else if (!price->is_measured) {
        price->likely = price->at_most = TV_BUS_PRICE;
    }
    price->is_known = record->trials >= 2 ||
                      (price->is_measured && price->likely - record->elsewhere >= TV_CHEAP_PRICE);
}

/* Where a cost is found, the next trial takes half as many of the suspects. */
static void learn_hidden_cost(struct tv_heat *chunk, uint64_t bytes, struct tv_comparison found)
{
    struct tv_evidence *evidence = &chunk->evidence;
    bool is_dear = found.elsewhere > found.usual / 100;
    evidence->hidden_cost =
        is_dear ? found.elsewhere / (found.usual + found.elsewhere) / (double)bytes : 0;
    evidence->suspects = is_dear ? bytes : 0;
    evidence->is_cleared = !is_dear || bytes == chunk->bytes || bytes <= FEWEST_SUSPECTS;
}

void tv_heat_learn(struct tv_heat_map *map, uint64_t kind, struct tv_comparison found)
{
    if (kind && found.exposure == 0 && tv_depose_strays(map))
        return;
    struct tv_kind_record *record = kind ? tv_record_of(map, kind) : NULL;
    if (kind && !record) {
        record = &map->kinds[map->kinds_made++ % TV_KINDS];
        *record = (struct tv_kind_record){.kind = kind};
    }
    if (record) {
        learn_price(record, found);
        record->pace = map->usual_rate;
    }
    uint64_t bytes = 0;
    double in_a_step = 0;
    for (const struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        bytes += chunk->evidence.is_in_trial ? chunk->bytes : 0;
        in_a_step += chunk->evidence.is_in_trial ? tv_heat_exposure(map, chunk) : 0;
    }
    if (found.exposure > 0)
        map->noise = found.noise / found.exposure * in_a_step;
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        if (!chunk->evidence.is_in_trial)
            continue;
        if (record)
            chunk->evidence.price = record->price;
        else
            learn_hidden_cost(chunk, bytes, found);
        chunk->evidence.is_in_trial = false;
        chunk->evidence.is_fetched &= record && !record->price.is_known;
    }
}

void tv_heat_doubt(struct tv_heat_map *map)
{
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        struct tv_kind_record *record = tv_record_of(map, chunk->kind);
        if (!chunk->is_on_host || chunk->evidence.price.likely >= TV_CHEAP_PRICE)
            continue;
        if (record)
            *record = (struct tv_kind_record){0};
        chunk->evidence.price = (struct tv_price){0};
        chunk->evidence.is_cleared = false;
    }
}
