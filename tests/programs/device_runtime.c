// Stands in for CUDA 12's runtime, on top of device_driver.c. It has what PyTorch needs to allocate tensors
// and to launch kernels, which do nothing.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(void **address, size_t size);
int cuMemFree_v2(void *address);
int cuMemGetInfo_v2(size_t *available, size_t *total);

static __thread int current_device;

static int bind_context(void)
{
    void *context;
    return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, current_device) ?: cuCtxSetCurrent(context);
}

KEEP int cudaGetDeviceCount(int *count)
{
    return cuInit(0) ?: cuDeviceGetCount(count);
}

KEEP int cudaGetDevice(int *device)
{
    *device = current_device;
    return 0;
}

KEEP int cudaSetDevice(int device)
{
    current_device = device;
    return bind_context();
}

KEEP int cudaMalloc(void **address, size_t size)
{
    return bind_context() ?: cuMemAlloc_v2(address, size);
}

KEEP int cudaFree(void *address)
{
    return bind_context() ?: cuMemFree_v2(address);
}

KEEP int cudaMallocAsync(void **address, size_t size, void *stream)
{
    return bind_context() ?: cuMemAlloc_v2(address, size);
}

KEEP int cudaFreeAsync(void *address, void *stream)
{
    return bind_context() ?: cuMemFree_v2(address);
}

KEEP int cudaHostAlloc(void **address, size_t size, unsigned flags)
{
    *address = (char *)calloc(1, size + 64) + 64;
    return 0;
}

KEEP int cudaMemGetInfo(size_t *available, size_t *total)
{
    return bind_context() ?: cuMemGetInfo_v2(available, total);
}

KEEP int cudaStreamIsCapturing(void *stream, int *status)
{
    *status = 0;
    return 0;
}

KEEP int cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return 0;
}

KEEP int cudaDriverGetVersion(int *version)
{
    *version = 12090;
    return 0;
}

KEEP int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
    *value = 1;
    return 0;
}

KEEP const char *cudaGetErrorString(int status)
{
    return status == 2 ? "out of memory" : "initialization error";
}

KEEP const char *cudaGetErrorName(int status)
{
    return cudaGetErrorString(status);
}

// The members of cudaDeviceProp that PyTorch reads, at their offsets.
KEEP int cudaGetDeviceProperties_v2(char *properties, int device)
{
    enum {
        SIZE = 1032,
        TOTAL_MEMORY = 288,
        SHARED_MEMORY = 296,
        WARP = 308,
        THREADS = 320,
        GRID = 336,
        MAJOR = 360,
        PROCESSORS = 388,
        THREADS_PER_PROCESSOR = 624
    };
    memset(properties, 0, SIZE);
    strcpy(properties, "Stand-in");
    *(size_t *)(properties + TOTAL_MEMORY) = 1 << 30;
    *(size_t *)(properties + SHARED_MEMORY) = 48 << 10;
    *(int *)(properties + WARP) = 32;
    for (int i = 0; i < 4; i++)
        ((int *)(properties + THREADS))[i] = 1024;
    for (int i = 0; i < 3; i++)
        ((int *)(properties + GRID))[i] = 65535;
    *(int *)(properties + MAJOR) = 8;
    *(int *)(properties + PROCESSORS) = 16;
    *(int *)(properties + THREADS_PER_PROCESSOR) = 2048;
    return 0;
}

KEEP int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *result)
{
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (result)
        *result = *function ? 0 : 1;
    return 0;
}

KEEP int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags,
                                          int *result)
{
    return cudaGetDriverEntryPoint(name, function, flags, result);
}
