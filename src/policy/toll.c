#include "policy/toll.h"

static void add_share(double *share, const struct tv_heat *chunk, double price, double guess)
{
    price = chunk->evidence.price.is_measured ? tv_larger(price, 0) : guess;
    double cost = chunk->rate * price / 1e9 + chunk->evidence.hidden_cost;
    *share = tv_smaller(*share + cost * (double)chunk->bytes, 0.99);
}

struct tv_toll tv_heat_toll(const struct tv_heat_map *map)
{
    struct tv_toll toll = {0};
    for (const struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        const struct tv_price *price = &chunk->evidence.price;
        if (!chunk->is_on_host)
            continue;
        bool is_cheap = price->is_measured && price->found < TV_CHEAP_PRICE;
        toll.bytes += chunk->bytes;
        toll.idle += chunk->is_quiet ? chunk->bytes : 0;
        toll.cheap += !chunk->is_quiet && is_cheap ? chunk->bytes : 0;
        if (chunk->is_quiet ? chunk->evidence.is_cleared : price->is_measured)
            toll.timed += chunk->bytes;
        add_share(&toll.share, chunk, price->found, map->usual_price);
        add_share(&toll.least_share, chunk, price->likely, map->usual_price);
        add_share(&toll.most_share, chunk, price->at_most, map->usual_price);
    }
    return toll;
}
