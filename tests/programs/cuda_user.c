// Calls NVIDIA's runtime before and after a fork. Without a driver the calls fail, which is enough.
#include <sys/wait.h>

#include "common.h"

int cudaSetDevice(int device), cudaGetDevice(int *device), cudaDriverGetVersion(int *version);
const char *cudaGetErrorString(int error);

KEEP static void worker(void)
{
    cudaSetDevice(0);
}
static void fork_worker(void)
{
    if (!fork()) {
        worker();
        _exit(0);
    }
    wait(NULL);
}

KEEP static void set_device_first(void)
{
    cudaSetDevice(0);
    fork_worker();
}
KEEP static void other_call_first(void)
{
    int device;
    cudaGetDevice(&device);
    fork_worker();
}
static void fork_first(void)
{
    fork_worker();
    cudaSetDevice(0);
}

static void only_asks_first(void)
{
    int version;
    CHECK(cudaGetErrorString(cudaDriverGetVersion(&version)));
    fork_worker();
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(set_device_first),
                                                SCENARIO(other_call_first),
                                                SCENARIO(fork_first),
                                                SCENARIO(only_asks_first),
                                                {0}};
    return run_scenario(scenarios, arguments[1]);
}
