/* The chunks of one GPU's memory under --spill-cold, with all that is known of each. */
#pragma once

#include "policy/timings.h"

enum tv_content {
    TV_UNCHANGED, /* as far as is known */
    TV_BLANK,     /* never written */
    TV_WRITTEN
};

/* In nanoseconds for each byte of a chunk and each reference to it. */
struct tv_price {
    double found;     /* on average; noise can make it negative */
    double likely;    /* that with the doubt taken off, */
    double at_most;   /* and added */
    bool is_known;    /* no further trial is due, */
    bool is_measured; /* and one has told something */
};

enum {
    TV_SPOTS = 16
};

/* What is learnt about a chunk. It lasts as long as the chunk, and starts as zeros. */
struct tv_evidence {
    /* These fade together. Several tensors that are each read once make a chunk no dearer. */
    struct tv_spot {
        uint64_t offset;
        double references;
    } spots[TV_SPOTS]; /* the addresses that are referred to most */
    double references; /* to the busiest of them */
    double all_references;
    double seconds;
    double peak_rate;
    double writes; /* the looks that found it changed; fades slowly */
    struct tv_user {
        uint64_t kernel; /* 0 if there has been none */
        double references;
    } user, rival; /* the kernel that stands for all that refer to it, and the latest other one */
    unsigned votes;
    bool leads;
    double dissent; /* for how long its rate has spoken against `leads` */
    double fresh;   /* references since it last aged */
    double claim;   /* references beyond half the usual rate, summed for as long as there are any */
    uint64_t led_from; /* the address of its leader */
    uint64_t digest;
    unsigned looks;
    unsigned written_for; /* more looks */
    bool has_bits;
    struct tv_price price; /* of the last of its kinds that had one */
    /* A kernel may find an address in memory, and then no launch shows it. */
    double hidden_cost;
    uint64_t suspects; /* the bytes of the last trial that found such a cost */
    bool is_cleared;
    bool is_fetched; /* brought to the device for a trial, which it awaits */
    bool is_in_trial;
    bool was_on_host;
    double departures; /* from the device; fades slowly */
};

struct tv_heat {
    uint64_t address;
    uint64_t bytes;
    uint64_t block; /* its allocation's serial number */
    uint64_t block_bytes;
    bool is_on_host;
    bool continues; /* a tensor may reach into it from the chunk before */
    struct tv_evidence evidence;

    /* Set by tv_heat_appraise. Costs are shares of the job's time for each byte. */
    struct tv_heat *leader; /* the nearest chunk, at or before it, that launches point into */
    uint64_t kind;
    double rate;        /* references a second */
    double cost;        /* to choose by: with the doubt, and with what it may cost later */
    double floor;       /* the least that a trial could bring that down to */
    double mid_cost;    /* as `cost`, but without the doubt, */
    double least_cost;  /* and with the doubt taken off */
    uint64_t run_bytes; /* of all that its leader leads */
    bool is_young;
    bool is_quiet;
    bool needs_trial;
    bool is_promising; /* unpriced weights, in a run of which another part costs next to nothing */
    double stake; /* of the chunks that it leads, the bytes under trial that a reference reaches */

    bool moves; /* set by a plan */
};

enum {
    TV_KINDS = 256
};

/* All zeros is an empty one. */
struct tv_heat_map {
    struct tv_heat *chunks; /* by address */
    struct tv_heat **order; /* as many, for sorting */
    size_t count;
    double launches; /* these two fade together */
    double seconds;
    double usual_rate;  /* of memory that each step reads once */
    double usual_price; /* of memory that is read whole, going by the trials so far */
    double noise;       /* of the latest trial, in nanoseconds for each step */
    struct tv_kind_record {
        uint64_t kind;
        struct tv_price price;
        unsigned trials;
        double elsewhere; /* the part of the price that launches did not account for */
        double pace;      /* the usual rate at its latest trial, */
        double noise;     /* and that trial's noise, as a price */
        bool is_stale;    /* a trial would now be much surer */
    } kinds[TV_KINDS];
    unsigned kinds_made;
};

/* The price of reading a chunk once, over a bus of 50 GB/s. */
#define TV_BUS_PRICE 0.02
#define TV_CHEAP_PRICE (TV_BUS_PRICE / 2)
#define TV_SURELY_CHEAP (TV_BUS_PRICE / 8)

/* The guard links no libm. */
static inline double tv_larger(double a, double b)
{
    return a > b ? a : b;
}

static inline double tv_smaller(double a, double b)
{
    return a < b ? a : b;
}

/* Launches a second, over the last several. */
static inline double tv_heat_pace(const struct tv_heat_map *map)
{
    return map->seconds > 0 ? map->launches / map->seconds : 0;
}

/* The chunk's bytes, once for each reference in a usual step. */
static inline double tv_heat_exposure(const struct tv_heat_map *map, const struct tv_heat *chunk)
{
    return (double)chunk->bytes * chunk->rate / map->usual_rate;
}

struct tv_heat *tv_heat_at(const struct tv_heat_map *map, uint64_t address);

/* Gives a chunk of a newer list the evidence that the map has for it. */
void tv_heat_inherit(const struct tv_heat_map *map, struct tv_heat *chunk);
