#include "guard/gpus.h"

#include <stdlib.h>
#include <string.h>

#include "base/message.h"

static nvmlDevice_t find_in_nvml(const CUuuid *uuid, int *index)
{
    if (tv_guard.options.no_nvml)
        return NULL;
    nvmlDevice_t device = tv_nvml_find(uuid);
    unsigned number;
    if (!device)
        TV_ONCE(tv_say("NVML is not available, so %s",
                       tv_guard.wsl ? "unguarded programs' use of the card is not seen"
                                    : "context and module memory is estimated"));
    else if (tv_nvml.nvmlDeviceGetIndex(device, &number) == NVML_SUCCESS)
        *index = (int)number;
    return device;
}

bool tv_gpu_start_nvml(struct tv_gpu *gpu)
{
    if (!gpu->nvml_tried) {
        int index = gpu->index;
        gpu->probe.nvml = find_in_nvml(&gpu->probe.uuid, &index);
        gpu->index = index;
        gpu->nvml_tried = true;
        tv_lock();
        tv_gpu_enrol(gpu);
        tv_unlock();
    }
    return gpu->probe.nvml != NULL;
}

static struct tv_gpu *find(const CUuuid *uuid)
{
    for (int i = 0; i < tv_guard.gpu_count; i++) {
        if (memcmp(&tv_guard.gpus[i].probe.uuid, uuid, sizeof *uuid) == 0)
            return &tv_guard.gpus[i];
    }
    return NULL;
}

static void recall_ceiling(struct tv_gpu *gpu)
{
    struct tv_ceiling ceiling;
    if (tv_ceiling_recall(&gpu->probe.uuid, gpu->driver, &ceiling) == 0)
        gpu->ceiling = ceiling.bytes;
}

/* `draft` holds what the caller's API knows: the UUID, the address, the total and an index. */
static struct tv_gpu *add(struct tv_gpu *draft)
{
    const char *limit = tv_guard.options.limit;
    int index = draft->index;
    if (tv_guard.wsl || draft->device < 0 || (limit && strchr(limit, '='))) {
        draft->probe.nvml = find_in_nvml(&draft->probe.uuid, &index);
        draft->nvml_tried = true;
        draft->index = index;
    }
    draft->probe.dxg = tv_guard.dxg;
    draft->limit =
        tv_limit_for(limit, index, tv_uuid_format(&draft->probe.uuid).text, draft->probe.total);
    draft->capacity = draft->probe.total;
    draft->ceiling = TV_UNBOUNDED;
    if (tv_guard.wsl) {
        tv_driver_name(&draft->probe, draft->driver);
        recall_ceiling(draft);
    }

    tv_lock();
    struct tv_gpu *gpu = find(&draft->probe.uuid);
    if (!gpu && tv_guard.gpu_count < TV_MAX_GPUS) {
        gpu = &tv_guard.gpus[tv_guard.gpu_count];
        memcpy(gpu, draft, sizeof *gpu);
        tv_gpu_enrol(gpu);
        tv_guard.gpu_count++;
    }
    tv_unlock();
    if (!gpu)
        TV_ONCE(tv_say("only the first %d GPUs are guarded", TV_MAX_GPUS));
    return gpu;
}

static unsigned attribute(int which, CUdevice device)
{
    int value = 0;
    tv_cuda.cuDeviceGetAttribute(&value, which, device);
    return (unsigned)value;
}

/* A stand-in for nvidia-smi's index until NVML gives the real one. */
static int likely_index(CUdevice device)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; visible && i < device; i++)
        visible = (visible = strchr(visible, ',')) ? visible + 1 : NULL;
    return visible && *visible >= '0' && *visible <= '9' ? (int)strtol(visible, NULL, 10) : device;
}

static struct tv_gpu *discover(CUdevice device)
{
    struct tv_gpu draft = {.device = device, .index = likely_index(device)};
    size_t total;
    if (tv_cuda.cuDeviceTotalMem_v2(&total, device) != CUDA_SUCCESS)
        return NULL;
    if (tv_cuda.cuDeviceGetUuid_v2(&draft.probe.uuid, device) != CUDA_SUCCESS &&
        tv_cuda.cuDeviceGetUuid(&draft.probe.uuid, device) != CUDA_SUCCESS) {
        TV_ONCE(tv_say("the driver gives no UUID for its GPUs, so they are not guarded"));
        return NULL;
    }
    draft.probe.total = total;
    draft.probe.pci_bus = attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
    draft.probe.pci_device = attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device);
    draft.integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED, device) == 1;
    int count = 0;
    tv_cuda.cuDeviceGetCount(&count);
    tv_guard.device_count = count;

    struct tv_gpu *gpu = find(&draft.probe.uuid);
    gpu = gpu ? gpu : add(&draft);
    if (gpu) {
        gpu->device = device;
        tv_guard.by_device[device] = gpu;
    }
    return gpu;
}

struct tv_gpu *tv_gpu_of(CUdevice device)
{
    if (device < 0 || device >= TV_MAX_DEVICES)
        return NULL;
    struct tv_gpu *gpu = tv_guard.by_device[device];
    return gpu ? gpu : discover(device);
}

struct tv_gpu *tv_current_gpu(void)
{
    CUdevice device;
    return tv_cuda.cuCtxGetDevice(&device) == CUDA_SUCCESS ? tv_gpu_of(device) : NULL;
}

struct tv_gpu *tv_gpu_of_context(CUcontext context)
{
    if (context == tv_current_context())
        return tv_current_gpu();
    if (!context || tv_cuda.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
        return NULL;
    struct tv_gpu *gpu = tv_current_gpu();
    tv_cuda.cuCtxPopCurrent_v2(&context);
    return gpu;
}

struct tv_gpu *tv_ask_gpu_of_stream(CUstream stream)
{
    CUcontext context;
    if (tv_cuda.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS)
        return tv_current_gpu();
    return tv_gpu_of_context(context);
}

struct tv_gpu *tv_gpu_of_nvml(nvmlDevice_t device)
{
    struct tv_gpu draft = {.device = -1};
    char uuid[96];
    if (tv_nvml.nvmlDeviceGetUUID(device, uuid, sizeof uuid) != NVML_SUCCESS ||
        !tv_uuid_parse(uuid, &draft.probe.uuid))
        return NULL;
    struct tv_gpu *gpu = find(&draft.probe.uuid);
    if (gpu)
        return gpu;

    nvmlMemory_v2_t memory = {.version = TV_NVML_MEMORY_V2};
    nvmlMemory_t older = {0};
    if (tv_nvml.nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_SUCCESS)
        draft.probe.total = tv_less(memory.total, memory.reserved);
    else if (tv_nvml.nvmlDeviceGetMemoryInfo(device, &older) == NVML_SUCCESS)
        draft.probe.total = older.total;
    else
        return NULL;
    nvmlPciInfo_t address = {0};
    unsigned index = 0;
    tv_nvml.nvmlDeviceGetPciInfo_v3(device, &address);
    tv_nvml.nvmlDeviceGetIndex(device, &index);
    draft.probe.pci_bus = address.bus;
    draft.probe.pci_device = address.device;
    draft.index = (int)index;
    return add(&draft);
}
