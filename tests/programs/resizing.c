// resizing FIRST_SEED LAST_SEED [together]: a correct program. For each seed a child frees, grows and shrinks
// a few blocks at random, so that an allocator merges them and cuts them apart again in every way that it
// has. With `together` several threads do that at once, and the child forks and exits among them.
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_BLOCKS = 256,
    STEPS = 3000,
    THREADS_TOGETHER = 4
};

static void *blocks[MOST_BLOCKS];
static char is_taken[MOST_BLOCKS];
static int steps = STEPS;

static size_t below(size_t limit)
{
    return (size_t)random() % limit;
}

// Some of these look like an allocator's links and headers.
static size_t some_word(size_t old)
{
    switch (below(6)) {
    case 0:
        return 0;
    case 1:
        return (size_t)blocks[below(16)];
    case 2:
        return below(512);
    case 3:
        return 16 * below(32) + 1;
    case 4:
        return (size_t)random() * 0x9e3779b97f4a7c15;
    default:
        return old;
    }
}

static void fill(size_t *block, size_t size, size_t style)
{
    if (style < 2)
        memset(block, style ? (int)below(256) : 0, size);
    for (size_t i = 0; style >= 2 && i < size / 8; i++)
        block[i] = some_word(block[i]);
}

static void *churn(void *unused)
{
    size_t count = MOST_BLOCKS >> below(5), largest = 64 << below(7), grain = below(2) ? 8 : 1;
    size_t style = below(4);
    int has_aligned = !below(4), resizes = below(4) > 0;
    for (int step = 0, is_freeing = 0; step < steps; step++) {
        void **block = &blocks[below(count)];
        size_t size = grain + below((below(2) ? largest : 64) / grain) * grain;
        // Only long runs of frees fill the caches, and only large blocks merge what is in the fast bins.
        is_freeing ^= !below(count / 2);
        if (!below(count))
            free(memset(malloc(below(2) ? 2000 : 1024 << below(9)), 1, 1));
        if (__atomic_test_and_set(&is_taken[block - blocks], __ATOMIC_ACQUIRE))
            continue;
        if (is_freeing || (*block && !resizes)) {
            free(*block);
            *block = NULL;
        } else {
            if (*block)
                *block = realloc(*block, size);
            else if (below(8))
                *block = malloc(size);
            else
                *block = has_aligned ? aligned_alloc(32 << below(8), size) : calloc(1, size);
            fill(*block, below(2) ? size : below(size + 1), style < 3 ? style : below(3));
        }
        __atomic_clear(&is_taken[block - blocks], __ATOMIC_RELEASE);
    }
    return unused;
}

static void run_seed(unsigned seed)
{
    pthread_t thread;
    srandom(seed);
    for (int threads = below(6) ? 0 : 2; threads > 0; threads--)
        if (pthread_create(&thread, NULL, churn, NULL) || pthread_join(thread, NULL))
            exit(1);
    churn(NULL);
}

static void run_seed_together(unsigned seed)
{
    pthread_t threads[THREADS_TOGETHER];
    srandom(seed);
    steps = 1000 >> below(6);
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1 + (int)below(2));
#endif
    for (size_t rounds = 1 + below(4); rounds--;) {
        for (int i = 0; i < THREADS_TOGETHER; i++)
            if (pthread_create(&threads[i], NULL, churn, NULL))
                exit(1);
        churn(NULL);
        if (!below(4) && !fork())
            _exit(0);
        for (int i = 0; i < THREADS_TOGETHER && rounds; i++)
            pthread_join(threads[i], NULL);
    }
}

int main(int count, char **arguments)
{
    if (count < 3)
        return 2;
    puts("ready");
    fflush(stdout);
    getchar();
    for (int seed = atoi(arguments[1]), status; seed <= atoi(arguments[2]); seed++) {
        if (!fork()) {
            (count > 3 ? run_seed_together : run_seed)((unsigned)seed);
            exit(0);
        }
        if (wait(&status) < 0 || status)
            return 1;
    }
    return 0;
}
