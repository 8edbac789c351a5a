/* Stands in for libcuda: only the process that initialized it may use it. */
#include <stdlib.h>
#include <unistd.h>
static pid_t *owner;
static int status(void)
{
    return owner && *owner == getpid() ? 0 : 3;
}
int cuInit(unsigned flags)
{
    if (!owner)
        *(owner = malloc(sizeof *owner)) = getpid();
    return status();
}
int cuDeviceGetCount(int *count)
{
    return *count = 1, status();
}
int cuDevicePrimaryCtxRetain(void **context, int device)
{
    return *context = owner, status();
}
int cuDriverGetVersion(int *version)
{
    return *version = 12040, 0;
}
