/* A library that replaces malloc, exports jemalloc's sdallocx, and keeps its own records in freed blocks.
 * With -DGOOGLE it has the names of Google's TCMalloc. With -DEXPORTS_ALL it is a jemalloc with a prefix
 * instead, in a build that exports its internal functions. */
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#define ENTRY __attribute__((noipa))
#define POOL_SIZE (1UL << 30)

static char *pool, *last_freed;

static size_t *size_of(void *block)
{
    return (size_t *)block - 2;
}

#ifdef EXPORTS_ALL
#define NAME(name) db_je_##name
#define take db_je_arena_malloc_hard
#else
#define NAME(name) name
static
#endif
ENTRY void *take(size_t size)
{
    if (!pool)
        pool =
            mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char *block = last_freed;
    if (block && *size_of(block) == size) {
        last_freed = NULL;
        return block;
    }
    block = pool + 16;
    pool = block + (size + 15) / 16 * 16;
    *size_of(block) = size;
    return block;
}

ENTRY void *NAME(malloc)(size_t size)
{
    return take(size);
}

ENTRY void NAME(free)(void *block)
{
    last_freed = block;
    if (block && *size_of(block) >= 32)
        memcpy((char *)block + 16, "its own records", 16);
}

ENTRY void NAME(sdallocx)(void *block, size_t size, int flags)
{
    (void)size, (void)flags;
    last_freed = block;
}

#ifdef GOOGLE
void *TCMallocInternalMalloc(size_t size) __attribute__((alias("malloc"), copy(malloc)));
#endif
