/* What launches and digests show of each chunk: how it is used, and whether a tensor starts in it.
 */
#pragma once

#include "policy/heat_map.h"

#define TV_QUIET_RATE 0.7 /* a trial would wait too long for references that are rarer */

void tv_heat_refer(struct tv_heat *chunk, uint64_t address, uint64_t kernel, double times);

/* `digest` is of the same pages at each look. */
void tv_heat_look(struct tv_heat *chunk, uint64_t digest, bool has_bits);

/* True if the next look should come soon, to tell a weight that was loaded from a cache. */
bool tv_heat_is_unsure(const struct tv_heat *chunk);

/* The job has worked for that long, and one launch in `one_in` was sampled. */
void tv_heat_age(struct tv_heat_map *map, double seconds, double launches, double one_in);

/* References a second to the chunk's busiest address. */
double tv_own_rate(const struct tv_heat *chunk);

enum tv_content tv_content_of(const struct tv_evidence *evidence);

/*
 * For a trial that no launch referred to. A leader inside a block was then a stray address: it
 * loses its run, and the trial ends. False if there is no such leader.
 */
bool tv_depose_strays(struct tv_heat_map *map);
