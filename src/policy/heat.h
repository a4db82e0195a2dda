/*
 * What each chunk of one GPU's memory would cost on the host, for --spill-cold. The cost is how
 * often launches refer to the chunk, times the price of one reference. A price is guessed until a
 * trial has measured it, on that chunk or on another of its kind.
 */
#pragma once

#include "policy/heat_map.h"

void tv_heat_appraise(struct tv_heat_map *map);

/* The seconds of one step of the work that refers to the chunk, or of all the work for NULL. */
double tv_heat_step(const struct tv_heat_map *map, const struct tv_heat *chunk);
