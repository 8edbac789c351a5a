// Stands in for CUDA's driver, with two devices of 1 GiB. Their memory is address space that nobody touches.
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define DEVICES 2
#define CAPACITY (1ULL << 30)
#define GRANULE (2 << 20)
#define MAX_BLOCKS 65536
#define MAX_PUSHED 8

enum {
    SUCCESS,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    NOT_INITIALIZED,
    INVALID_CONTEXT = 201
};

struct context {
    int device;
};

static struct context primary_contexts[DEVICES] = {{0}, {1}};
static __thread struct context *pushed[MAX_PUSHED];
static __thread int depth;
static pid_t initialized_by;
static size_t used[DEVICES];

// A handle is the address of its block's entry here.
static struct block {
    void *address;
    size_t size;
    int device;
    struct context *context;
} blocks[MAX_BLOCKS];

static struct block *take(int device, size_t size)
{
    if (used[device] + size > CAPACITY)
        return NULL;
    struct block *block = blocks;
    while (block->size)
        block++;
    used[device] += size;
    *block = (struct block){.size = size, .device = device};
    return block;
}

static int give(struct block *block)
{
    used[block->device] -= block->size;
    if (block->address)
        munmap(block->address, block->size);
    *block = (struct block){0};
    return SUCCESS;
}

static void *reserve_addresses(size_t size)
{
    return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

KEEP int cuInit(unsigned flags)
{
    if (!initialized_by)
        initialized_by = getpid();
    return initialized_by == getpid() ? SUCCESS : NOT_INITIALIZED;
}

KEEP int cuDeviceGetCount(int *count)
{
    *count = DEVICES;
    return SUCCESS;
}

KEEP int cuDevicePrimaryCtxRetain(struct context **context, int device)
{
    *context = &primary_contexts[device];
    return SUCCESS;
}

KEEP int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active)
{
    *flags = 0;
    *is_active = 1;
    return SUCCESS;
}

KEEP int cuCtxSetCurrent(struct context *context)
{
    pushed[depth] = context;
    return SUCCESS;
}

KEEP int cuCtxGetCurrent(struct context **context)
{
    *context = pushed[depth];
    return SUCCESS;
}

KEEP int cuCtxPushCurrent_v2(struct context *context)
{
    pushed[++depth] = context;
    return SUCCESS;
}

KEEP int cuCtxPopCurrent_v2(struct context **context)
{
    *context = pushed[depth--];
    return SUCCESS;
}

KEEP int cuCtxCreate_v2(struct context **context, unsigned flags, int device)
{
    *context = malloc(sizeof(**context));
    (*context)->device = device;
    pushed[++depth] = *context;
    return SUCCESS;
}

KEEP int cuCtxDestroy_v2(struct context *context)
{
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->context == context)
            give(block);
    if (pushed[depth] == context)
        depth--;
    free(context);
    return SUCCESS;
}

KEEP int cuMemAlloc_v2(void **address, size_t size)
{
    if (!pushed[depth])
        return INVALID_CONTEXT;
    struct block *block = take(pushed[depth]->device, size);
    if (!block)
        return OUT_OF_MEMORY;
    block->context = pushed[depth];
    *address = block->address = reserve_addresses(size);
    return SUCCESS;
}

KEEP int cuMemFree_v2(void *address)
{
    for (struct block *block = blocks; address && block < blocks + MAX_BLOCKS; block++)
        if (block->address == address)
            return give(block);
    return address ? INVALID_VALUE : SUCCESS;
}

KEEP int cuMemGetInfo_v2(size_t *available, size_t *total)
{
    *available = CAPACITY - used[pushed[depth]->device];
    *total = CAPACITY;
    return SUCCESS;
}

struct properties {
    int type, handle_types, place_type, device;
};

KEEP int cuMemCreate(struct block **handle, size_t size, const struct properties *properties, uint64_t flags)
{
    struct block *block = take(properties->device, size);
    if (!block)
        return OUT_OF_MEMORY;
    *handle = block;
    return SUCCESS;
}

// Unlike the real one, this does not wait for the handle's last mapping to go.
KEEP int cuMemRelease(struct block *handle)
{
    return give(handle);
}

KEEP int cuMemAddressReserve(void **address, size_t size, size_t alignment, void *wanted, uint64_t flags)
{
    *address = reserve_addresses(size);
    return SUCCESS;
}

KEEP int cuMemMap(void *address, size_t size, size_t offset, struct block *handle, uint64_t flags)
{
    return handle->size == size ? SUCCESS : INVALID_VALUE;
}

KEEP int cuMemUnmap(void *address, size_t size)
{
    return size % GRANULE ? INVALID_VALUE : SUCCESS;
}
