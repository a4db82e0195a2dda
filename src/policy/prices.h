/* What trials have shown: the price of each kind of chunk, and when it must be found again. */
#pragma once

#include "policy/heat_map.h"

/* NULL if no chunk of that kind has been tried. */
struct tv_kind_record *tv_record_of(struct tv_heat_map *map, uint64_t kind);

/* The guess for a chunk that has no price. */
double tv_usual_price(const struct tv_heat_map *map);

/* Idle, or priced low once the doubt is taken off. */
bool tv_seems_cheap(const struct tv_heat *chunk);

/* Asks for another trial of what is on the host, where one would now be much surer. */
void tv_prices_mark_stale(struct tv_heat_map *map);

/* Ends the trial of the chunks that are in one. `kind` is theirs, or 0 if they were quiet. */
void tv_heat_learn(struct tv_heat_map *map, uint64_t kind, struct tv_comparison found);

/* The work has slowed: forgets the low prices of what is on the host. */
void tv_heat_doubt(struct tv_heat_map *map);
