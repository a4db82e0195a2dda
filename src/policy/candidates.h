/* Which chunks go into the next trial. The map must be appraised, and in order of cost. */
#pragma once

#include "policy/heat_map.h"

/* It was fetched for a trial, or its price awaits another that is to confirm it. */
bool tv_awaits_trial(const struct tv_heat *chunk);

/*
 * Sets `is_in_trial` on like chunks on that side, enough of them to show through the noise. On the
 * device they must have a hope of costing less than `bar`. False if none is worth a trial.
 */
bool tv_pick_trial(struct tv_heat_map *map, bool on_host, double bar, bool by_size);
