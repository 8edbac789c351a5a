/* A pool above malloc, for --allocator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

struct pool {
    char *start, *next;
    void *freed;
};

KEEP void *pool_take(struct pool *pool, size_t size)
{
    void *block = pool->freed;
    pool->freed = NULL;
    return block ? block : (pool->next += 256) - 256;
}

KEEP int pool_take_into(struct pool *pool, void **result, size_t count, size_t size)
{
    *result = (pool->next += 256) - 256;
    return 0;
}

KEEP void pool_give(struct pool *pool, void *block)
{
    pool->freed = block;
}

KEEP void pool_clear(struct pool *pool)
{
    *pool = (struct pool){pool->start, pool->start};
}

__attribute__((noipa, optimize("optimize-sibling-calls"))) void *pool_take_large(struct pool *pool,
                                                                                 size_t size)
{
    return malloc(size);
}

KEEP static void *make_frame(struct pool *pool)
{
    return pool_take(pool, 200);
}

KEEP static void drop_frame(struct pool *pool, void *frame)
{
    pool_give(pool, frame);
}

int main(int count, char **arguments)
{
    struct pool pool = {malloc(1 << 20)};
    void *row;
    pool_clear(&pool);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 100; i++)
            drop_frame(&pool, make_frame(&pool)), make_frame(&pool);
        pool_clear(&pool);
    }
    char *first = make_frame(&pool);
    pool_take_into(&pool, &row, 3, 10);
    if (!strcmp(arguments[1], "twice"))
        drop_frame(&pool, first), drop_frame(&pool, first);
    if (!strcmp(arguments[1], "inside"))
        drop_frame(&pool, first + 8);
    if (!strcmp(arguments[1], "large"))
        free(pool_take_large(&pool, 5000));
    free(pool.start);
}
