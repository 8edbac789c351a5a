// Stands in for a static CUDA runtime's memory functions, and misuses them.
#include <sys/mman.h>

#include "common.h"

KEEP int cudaMalloc(void **block, size_t size)
{
    *block = (void *)0x7000000000;
    return 0;
}
KEEP int cudaMallocHost(void **block, size_t size)
{
    *block =
        (char *)mmap(NULL, size + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
    return 0;
}
KEEP int cudaFree(void *block)
{
    return 0;
}
KEEP int cudaFreeHost(void *block)
{
    return 0;
}

KEEP int cuMemAlloc_v2(void **block, size_t size)
{
    *block = (void *)0x7000000000;
    return 0;
}
KEEP int cuMemFree_v2(void *block)
{
    return 0;
}
static volatile int calls;
KEEP int cudaGraphLaunch(void *graph, void *stream)
{
    return calls++, 0;
}
KEEP int cudaDeviceReset(void)
{
    return calls--, 0;
}

static void *block;
static void graph(void)
{
    cudaMalloc(&block, 100);
    for (int i = 0; i < 3; i++) {
        cudaGraphLaunch(NULL, NULL);
        cudaFree(block);
    }
}
static void graph_then_twice(void)
{
    graph();
    cudaFree(block);
}
static void from_the_driver(void)
{
    cudaMalloc(&block, 100);
    cudaFree(block);
    cuMemAlloc_v2(&block, 100);
    cudaFree(block);
    cudaMalloc(&block, 100);
    cuMemFree_v2(block);
}
static void reset(void)
{
    cudaMalloc(&block, 100);
    cudaDeviceReset();
}
static void left(void)
{
    cudaMalloc(&block, 100);
    block = NULL;
}
static void twice(void)
{
    cudaMalloc(&block, 100);
    cudaFree(block);
    cudaFree(block);
}
static void pinned_to_free(void)
{
    cudaMallocHost(&block, 100);
    free(block);
}
static void correct(void)
{
    cudaFree(NULL);
    cudaFree((void *)0x7100000000);
    for (int i = 0; i < 3; i++) {
        cudaMalloc(&block, 100);
        cudaFree(block);
        cudaMallocHost(&block, 100);
        cudaFreeHost(block);
    }
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(twice),
                                                SCENARIO(pinned_to_free),
                                                SCENARIO(correct),
                                                SCENARIO(graph),
                                                SCENARIO(graph_then_twice),
                                                SCENARIO(from_the_driver),
                                                SCENARIO(reset),
                                                SCENARIO(left),
                                                {0}};
    return run_scenario(scenarios, arguments[1]);
}
