/* sim-control [NAME=VALUE | gpuN.NAME=VALUE]...: changes the machine, then prints it as JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "machine.h"

#define MACHINE(member) SIM_NUMBER(struct sim_machine, member)
static const struct sim_field machine_fields[] = {
    MACHINE(gpus),
    MACHINE(cuda_version),
    SIM_TEXT(struct sim_machine, driver_version),
    SIM_TEXT(struct sim_machine, missing),
    MACHINE(nvml_pid_offset),
    MACHINE(rdma),
    MACHINE(junk),
    MACHINE(bus_noise),
    SIM_TEXT(struct sim_machine, fail_call),
    MACHINE(fail_spares),
    MACHINE(fail_skip),
    MACHINE(fail_code),
    MACHINE(fail_signal),
    MACHINE(fail_seen),
    MACHINE(fail_times),
    SIM_END,
};

#define GPU(member) SIM_NUMBER(struct sim_gpu, member)
static const struct sim_field gpu_fields[] = {
    SIM_TEXT(struct sim_gpu, name),
    GPU(total),
    GPU(reserved),
    GPU(held),
    GPU(context),
    GPU(stack),
    GPU(largest_block),
    GPU(peak),
    SIM_END,
};

#define LIVE(name) {#name, offsetof(struct sim_process, live[SIM_##name]), 0},
static const struct sim_field process_fields[] = {
    SIM_NUMBER(struct sim_process, pinned),
    SIM_NUMBER(struct sim_process, host),
    SIM_NUMBER(struct sim_process, managed),
    SIM_KINDS(LIVE) SIM_END,
};

static bool set(struct sim_machine *machine, const char *word)
{
    int gpu = sim_gpu_prefix(&word);
    if (gpu >= 0)
        return sim_field_set(gpu_fields, &machine->gpu[gpu], word);
    return sim_field_set(machine_fields, machine, word) && machine->gpus <= SIM_GPUS;
}

static void print_counts(const char *key, sim_count *counts)
{
    const char *comma = "";
    printf("\"%s\":{", key);
    for (int id = 0; id < SIM_ENTRY_COUNT; id++) {
        if (!counts[id])
            continue;
        printf("%s\"%s\":%" PRIu64, comma, sim_entries[id].name, atomic_load(&counts[id]));
        comma = ",";
    }
    printf("},");
}

static void print_process(struct sim_machine *machine, uint64_t index)
{
    struct sim_process *process = &machine->process[index];
    printf("%s{\"device\":[", index ? "," : "");
    for (unsigned gpu = 0; gpu < machine->gpus; gpu++)
        printf("%s%" PRIu64, gpu ? "," : "", atomic_load(&process->device[gpu]));
    printf("],");
    sim_fields_print(process_fields, process);
    print_counts("calls", process->calls);
    print_counts("failures", process->failures);
    printf("\"pid\":%" PRIu64 ",\"alive\":%s}", atomic_load(&process->life.pid),
           sim_alive(index) ? "true" : "false");
}

int main(int argc, char **argv)
{
    struct sim_machine *machine = sim_machine();
    for (int i = 1; i < argc; i++) {
        if (!set(machine, argv[i])) {
            fprintf(stderr, "sim-control: cannot set %s\n", argv[i]);
            return 2;
        }
    }
    printf("{");
    sim_fields_print(machine_fields, machine);
    printf("\"gpu\":[");
    for (unsigned gpu = 0; gpu < machine->gpus; gpu++) {
        printf("%s{", gpu ? "," : "");
        sim_fields_print(gpu_fields, &machine->gpu[gpu]);
        printf("\"used\":%" PRIu64 ",\"free\":%" PRIu64 "}", sim_used(gpu), sim_free(gpu));
    }
    printf("],\"process\":[");
    for (uint64_t i = 0; i < machine->processes; i++)
        print_process(machine, i);
    printf("]}\n");
    return 0;
}
