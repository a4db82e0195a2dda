/* Finding the guard's record of a GPU. Each returns NULL if the driver will not say: forward. */
#pragma once

#include "guard/state.h"

struct tv_gpu *tv_gpu_of(CUdevice device);
struct tv_gpu *tv_gpu_of_context(CUcontext context);
struct tv_gpu *tv_ask_gpu_of_stream(CUstream stream);
struct tv_gpu *tv_gpu_of_nvml(nvmlDevice_t device);
struct tv_gpu *tv_current_gpu(void);

/* Saves asking the driver where it has one device, but does not tell that a context is current. */
static inline struct tv_gpu *tv_sole_gpu(void)
{
    return tv_guard.device_count == 1 ? tv_guard.by_device[0] : NULL;
}

static inline struct tv_gpu *tv_gpu_of_stream(CUstream stream)
{
    struct tv_gpu *sole = tv_sole_gpu();
    return sole ? sole : tv_ask_gpu_of_stream(stream);
}

static inline CUcontext tv_current_context(void)
{
    CUcontext context = NULL;
    tv_cuda.cuCtxGetCurrent(&context);
    return context;
}

/* NVML takes about 18 ms to start, so on plain Linux it is not started until it is needed. */
bool tv_gpu_start_nvml(struct tv_gpu *gpu);

/*
 * During a graph capture, any thread's call that the driver thinks unsafe ruins the capture,
 * unless that thread is in relaxed mode. Returns the mode to restore.
 */
static inline int tv_capture_mode(int mode)
{
    tv_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}
