/* A library with a prefixed copy of something like jemalloc, whose malloc is inlined into db_allocate. */
#include <stddef.h>
#include <sys/mman.h>

static void *cached;

void *db_je_malloc_default(size_t size)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* A build that exports this exports all its internals. */
void db_je_arena_malloc_hard(void)
{
}

static inline __attribute__((always_inline)) void *take(size_t size)
{
    void *block = cached ? cached : db_je_malloc_default(size);
    cached = NULL;
    return block;
}

void *db_je_malloc(size_t size)
{
    return take(size);
}

void db_je_free(void *block)
{
    cached = block;
}

void db_je_dallocx(void *block, int flags)
{
    cached = flags ? NULL : block;
}

void *db_allocate(size_t size)
{
    return take(size);
}
