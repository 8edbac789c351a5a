/* Stands in for libcudart: the first call initializes the driver, once. */
#include <pthread.h>
int cuInit(unsigned), cuDeviceGetCount(int *), cuDevicePrimaryCtxRetain(void **, int);
static pthread_once_t once = PTHREAD_ONCE_INIT;
static void start_driver(void)
{
    cuInit(0);
}
int cudaGetDeviceCount(int *count)
{
    pthread_once(&once, start_driver);
    return cuDeviceGetCount(count);
}
int cudaSetDevice(int device)
{
    void *context;
    pthread_once(&once, start_driver);
    return cuDevicePrimaryCtxRetain(&context, device);
}
int cuDriverGetVersion(int *);
int cudaDriverGetVersion(int *version)
{
    return cuDriverGetVersion(version);
}
static pthread_once_t texts_once = PTHREAD_ONCE_INIT;
static const char *texts[2];
static void load_texts(void)
{
    texts[0] = "no error", texts[1] = "an error";
}
const char *cudaGetErrorString(int error)
{
    pthread_once(&texts_once, load_texts);
    return texts[error != 0];
}
