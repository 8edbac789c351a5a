// Stands in for the CUDA driver of a host that has no device.
#define CUDA_ERROR_NOT_INITIALIZED 3
#define CUDA_ERROR_NO_DEVICE 100

int cuInit(unsigned flags)
{
    return CUDA_ERROR_NO_DEVICE;
}

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

int cuDeviceGetCount(int *count)
{
    return CUDA_ERROR_NOT_INITIALIZED;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    return CUDA_ERROR_NOT_INITIALIZED;
}
