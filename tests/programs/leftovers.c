// Correct programs in which glibc itself writes to a freed block, where no later block has been.
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/wait.h>

#include "common.h"

enum {
    CACHED = 7,
    LARGE = 2000
};

struct cache_filler {
    void *blocks[CACHED];
};

static struct cache_filler take(size_t size)
{
    struct cache_filler filler;
    for (int i = 0; i < CACHED; i++)
        filler.blocks[i] = malloc(size);
    return filler;
}

// Further blocks of that size then go to the bins.
static void fill_cache(struct cache_filler filler)
{
    for (int i = 0; i < CACHED; i++)
        free(filler.blocks[i]);
}

// A large malloc merges the fast bins, and returns a block that begins before the last one freed.
static void merged_where_a_large_block_was(void)
{
    struct cache_filler fillers[] = {take(24), take(50), take(72)};
    void *lower = malloc(24);
    free(memset(malloc(LARGE), 0, LARGE));
    size_t *middle = memset(malloc(50), 0, 50), *upper = malloc(72);
    middle[4] = 12345;
    for (int i = 0; i < 3; i++)
        fill_cache(fillers[i]);
    free(upper);
    free(lower);
    free(middle);
    free(malloc(LARGE));
}

// What an aligned block leaves over lies in the freed one, has a header like the old bytes, and is cached.
static void cut_by_an_aligned_block(void)
{
    struct cache_filler of_victim = take(392), of_rest = take(88);
    uintptr_t next = (uintptr_t)malloc(LARGE) + LARGE + 16;
    CHECK(malloc(2048 + -next % 512 - 8));
    size_t *lower = malloc(1112), *victim = malloc(392);
    CHECK(malloc(LARGE));
    void *like_rest = malloc(88);
    CHECK(malloc(LARGE));
    for (int i = 0; i < 392 / 8; i++)
        victim[i] = 0x61;
    fill_cache(of_victim);
    fill_cache(of_rest);
    free(like_rest);
    free(victim);
    free(lower);
    CHECK(memalign(512, 856) && malloc(LARGE));
    take(88);
    CHECK(malloc(88));
}

// The chunk that realloc takes is the next one, so it cuts that and only then joins the two.
static void cut_by_a_realloc(void)
{
    struct cache_filler filler = take(48);
    void *growing = malloc(696), *fast = malloc(48), *lower = malloc(1200);
    void *victim = memset(malloc(1104), 7, 1104);
    CHECK(malloc(LARGE));
    fill_cache(filler);
    free(victim);
    free(lower);
    free(fast);
    CHECK(realloc(growing, 1664));
}

// They look like nothing of an allocator's.
static void write_letters(char *block, size_t size)
{
    for (size_t i = 0; i < size; i++)
        block[i] = (char)('a' + i % 26);
}

static pthread_barrier_t has_freed;

static void *only_make_a_cache(void *unused)
{
    pthread_barrier_wait(&has_freed);
    free(malloc(8 * LARGE));
    return unused;
}

// A thread's cache takes the front of the freed block, and leaves the program's old bytes in the rest.
static void taken_for_a_threads_cache(void)
{
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1);
#endif
    pthread_barrier_init(&has_freed, NULL, 2);
    for (size_t size = 1112; size > 560; size -= 16) {
        if (fork()) {
            CHECK(wait(NULL) > 0);
            continue;
        }
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, only_make_a_cache, NULL));
        struct cache_filler filler = take(size);
        char *victim = malloc(size);
        CHECK(malloc(LARGE));
        write_letters(victim, size);
        fill_cache(filler);
        free(victim);
        pthread_barrier_wait(&has_freed);
        exit(pthread_join(thread, NULL));
    }
}

// From 2.43 the first thread's is made at its first small free.
static void taken_for_the_first_cache(void)
{
    char *victim = malloc(LARGE);
    CHECK(malloc(LARGE));
    void *small = malloc(24);
    write_letters(victim, LARGE);
    free(victim);
    free(small);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(merged_where_a_large_block_was),
                                                SCENARIO(cut_by_an_aligned_block),
                                                SCENARIO(cut_by_a_realloc),
                                                SCENARIO(taken_for_the_first_cache),
                                                SCENARIO(taken_for_a_threads_cache),
                                                {0}};
    return run_scenario(scenarios, arguments[1]);
}
