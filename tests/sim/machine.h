/*
 * The simulated machine: its GPUs, and what each process holds and has called. It lives in the file
 * that SIM_MACHINE names; without that variable a process gets a machine of its own.
 */
#pragma once

#include "entries.h"
#include "shared.h"

struct sim_gpu {
    char name[96];
    sim_count total;         /* as NVML reports it; CUDA's total leaves out `reserved` */
    sim_count reserved;      /* the driver's own */
    sim_count held;          /* in use by no process that NVML lists */
    sim_count context;       /* a new context's cost, with `stack` */
    sim_count stack;         /* the local-memory reserve at the default limit of 1 KiB */
    sim_count largest_block; /* 0: any */
    sim_count peak;          /* the most that `held` and the processes have come to */
    sim_count changes;
};

/* X(name): the things whose live number each process publishes. */
/* clang-format off */
#define SIM_KINDS(X) \
    X(contexts) X(streams) X(events) X(modules) X(blocks) X(arrays) X(pools) X(handles) X(ranges) \
    X(mappings) X(graphs) X(nodes) X(executables) X(captures)
/* clang-format on */
#define SIM_KIND_ID(name) SIM_##name,
enum sim_kind {
    SIM_KINDS(SIM_KIND_ID) SIM_KIND_COUNT
};

struct sim_process {
    struct sim_life life;
    sim_count device[SIM_GPUS];
    sim_count contexts[SIM_GPUS];
    sim_count pinned;  /* allocated or registered */
    sim_count host;    /* host-located VMM and pools */
    sim_count managed; /* never charged to a GPU */
    sim_count live[SIM_KIND_COUNT];
    sim_count calls[SIM_ENTRY_COUNT];
    sim_count failures[SIM_ENTRY_COUNT];
};

struct sim_machine {
    sim_count gpus;
    sim_count cuda_version;
    char driver_version[32];
    char missing[1024];        /* exported names that cuGetProcAddress denies, between commas */
    sim_count nvml_pid_offset; /* added to each pid that NVML lists, as if from another namespace */
    sim_count rdma;            /* device attribute 110 */
    sim_count junk;            /* new VMM memory is not zero, which no driver promises */
    sim_count bus_noise;       /* reading the host varies by up to twice so many percent */

    /* After `fail_skip` matching calls, the next `fail_times` answer `fail_code` and do nothing. */
    char fail_call[64];    /* an exported or base name, or "*" */
    sim_count fail_spares; /* "*" leaves out the calls that give something back */
    sim_count fail_skip;
    sim_count fail_code;
    sim_count fail_signal; /* raise this and go on, in place of failing */
    sim_count fail_seen;
    sim_count fail_times;

    struct sim_gpu gpu[SIM_GPUS];
    sim_count processes;
    struct sim_process process[SIM_PROCESSES];
};

struct sim_machine *sim_machine(void);

/* The calling process's record. The CUDA and NVML libraries each have one. */
struct sim_process *sim_self(void);
bool sim_alive(uint64_t index);

/* `held` plus every live process's use. */
uint64_t sim_used(unsigned gpu);
uint64_t sim_free(unsigned gpu);
bool sim_take(unsigned gpu, uint64_t bytes);
void sim_give(unsigned gpu, uint64_t bytes);

CUuuid sim_uuid(unsigned gpu);
unsigned sim_pci_bus(unsigned gpu);

/* Counts a call, and returns the failure that was ordered for it, or 0. */
int sim_call_begin(enum sim_entry_id id);
int sim_call_end(enum sim_entry_id id, int result);
