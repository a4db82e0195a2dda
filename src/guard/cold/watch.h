/*
 * Watching launches: a sample of them is counted into each GPU's heat map, and in a window some
 * are timed. Nothing is watched while nothing is on the host.
 */
#pragma once

#include "guard/cold/arguments.h"
#include "guard/cold/stopwatch.h"
#include "guard/core/gpu.h"
#include "policy/heat.h"

/* These take the lock themselves. The first two go around a launch, inside the gate. */
void tv_watch_launch(const struct tv_launch *launch, struct tv_lap *lap);
void tv_watch_launched(struct tv_lap *lap, CUresult result);
void tv_watch_add_graph(CUgraphExec executable, CUgraph graph);
void tv_watch_forget_graph(CUgraphExec executable);
void tv_watch_context_ended(CUcontext context);

/* These take no lock. A kernel's launch that is skipped needs nothing else of --spill-cold. */
bool tv_watch_skips_launch(void);
bool tv_window_is_full(void);

/* The rest need the lock. */
void tv_watch_lock(void);
void tv_watch_unlock(void);

struct tv_heat_map *tv_watch_map(const struct tv_gpu *gpu);

enum tv_watching {
    TV_WATCH_NOTHING,
    TV_WATCH_LIGHTLY, /* where launches are many, at less cost and slower to see a change */
    TV_WATCH_CLOSELY
};

void tv_watch_set(enum tv_watching watching);

/* Brings the maps up to date, after that many seconds of work. */
void tv_watch_age(double seconds);

enum tv_window {
    TV_NO_WINDOW,
    TV_TIME_ALL,
    TV_TIME_STAKES, /* the launches that refer to a chunk with a stake */
    TV_TIME_OTHERS
};

/* It is full after that many launches, if `laps` of them were timed. */
void tv_window_open(enum tv_window window, uint64_t launches, unsigned laps);

/* If its first graph has been launched that often, it waits only for its laps. */
void tv_window_cut_short(unsigned steps);

/* Stops the timing. The laps stay until they are collected. */
void tv_window_close(void);

void tv_watch_after_fork(void);
