// Passes for a build of mimalloc, and does what real builds do: it inlines its allocation into its other
// functions, has exports that no table knows, and can work in static memory.
#include <sys/mman.h>

#include "common.h"

static char arena[1 << 16] __attribute__((aligned(16)));
static char *next_block, *freed;

KEEP void *_mi_malloc_generic(size_t size)
{
    return (next_block += 256) - 256;
}
static inline __attribute__((always_inline)) void *take(size_t size)
{
    char *block = freed ? freed : _mi_malloc_generic(size);
    freed = NULL;
    return block;
}

KEEP void *mi_malloc(size_t size)
{
    return take(size);
}
KEEP void mi_free(void *block)
{
    freed = block;
}
KEEP void *mi_heap_new(void)
{
    return take(100);
}
KEEP __attribute__((optimize("optimize-sibling-calls"))) void mi_heap_delete(void *heap)
{
    *(volatile char *)heap = 0;
    mi_free(heap);
}
KEEP void mi_collect(void)
{
    mi_free(take(100));
}
KEEP char *mi_realpath(const char *name, char *buffer)
{
    return strcpy(buffer ? buffer : take(100), name);
}
KEEP void *mi_malloc_of_the_future(size_t size)
{
    return take(size);
}
KEEP void mi_free_of_the_future(void *block)
{
    freed = block;
}

static void own_blocks(void)
{
    char buffer[8];
    for (int i = 0; i < 3; i++) {
        mi_heap_delete(mi_heap_new());
        mi_collect();
        mi_free(mi_realpath(".", NULL));
        mi_realpath(".", buffer);
    }
}

static void unknown_exports(void)
{
    mi_free(mi_malloc_of_the_future(8));
    mi_free(mi_malloc_of_the_future(8));
    mi_free_of_the_future(mi_malloc(8));
}

static void *early;
static void early_block(void)
{
    mi_free(early);
}

static void twice(void)
{
    void *block = mi_malloc(8);
    for (volatile int i = 0; i < 2; i++)
        mi_free(block);
}

#ifdef INLINED
static void inlined(void)
{
    mi_free(take(8));
}
#else
#define inlined twice
#endif

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(own_blocks),  SCENARIO(unknown_exports),
                                                SCENARIO(early_block), SCENARIO(twice),
                                                SCENARIO(inlined),     {0}};
    next_block = arena;
    if (!strcmp(arguments[1], "early_block"))
        early = mi_malloc(8);
    else
        next_block = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#ifdef MESSAGE
    fputs(count > 2 ? "mimalloc: warning: " : "", stderr);
#endif
    return run_scenario(scenarios, arguments[1]);
}
