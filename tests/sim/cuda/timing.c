/*
 * The time that work takes, as events show it. A kernel pays for each byte that it reads: fifty
 * times more where that is on the host. No test waits for any of it.
 */
#include "internal.h"

#define LAUNCH_TIME 4000
#define DEVICE_BYTES_A_NANOSECOND 2500
#define HOST_BYTES_A_NANOSECOND 50
#define NOISE_SPAN 70000000
#define DRIFT_SPAN 450000000

static uint64_t now;

uint64_t gpu_time(void)
{
    return now;
}

/* From -1 to 1, and the same throughout a span. */
static double chance(uint64_t span)
{
    uint64_t mixed = (now / span + span) * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
    return (double)(mixed >> 40) / (1 << 23) - 1;
}

/* Neighbours share the host's memory. Their load varies from step to step, and drifts. */
static double host_bytes_a_nanosecond(void)
{
    double noise = (double)sim_machine()->bus_noise / 100;
    return HOST_BYTES_A_NANOSECOND * (1 + noise * (chance(NOISE_SPAN) + chance(DRIFT_SPAN)));
}

void charge_time(const struct work *work)
{
    const struct reading *reading = &work->reading;
    now += LAUNCH_TIME;
    for (CUdeviceptr at = reading->at, end = at + reading->size, next; at < end; at = next) {
        const struct mapping *mapping = mapping_at(at);
        const struct block *block = mapping ? NULL : block_overlapping(at, 1);
        bool is_on_host = mapping ? mapping->device == ON_HOST : block && block->type == PINNED;
        next = mapping ? tv_min(end, mapping->span.start + mapping->span.size) : end;
        uint64_t bytes = (next - at) * reading->thousandths / 1000;
        now += (uint64_t)((double)bytes /
                          (is_on_host ? host_bytes_a_nanosecond() : DEVICE_BYTES_A_NANOSECOND));
    }
}
