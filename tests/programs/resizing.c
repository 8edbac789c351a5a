// resizing FIRST_SEED LAST_SEED [together]: a correct program. For each seed a child frees, grows and shrinks
// a few blocks at random, so that an allocator merges them and cuts them apart again in every way that it
// has. With `together` several threads do that at once, and the child forks and exits among them.
// With -DINTERFACE=NAME it also uses that allocator's own functions: see interfaces/interface.h.
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interfaces/interface.h"

enum {
    MOST_BLOCKS = 256,
    STEPS = 3000,
    THREADS_TOGETHER = 4
};

static struct block blocks[MOST_BLOCKS];
static char is_taken[MOST_BLOCKS];
static int steps = STEPS;

// Some of these look like an allocator's links and headers.
static size_t some_word(size_t old)
{
    switch (below(6)) {
    case 0:
        return 0;
    case 1:
        return (size_t)blocks[below(16)].address;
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

static void release(struct block *block)
{
    if (block->address && (block->form != FORM_MALLOC || uses(FEATURE_OWN_CALLS)))
        own_release(block);
    else
        free(block->address);
    *block = (struct block){0};
}

static void allocate(struct block *block, size_t size, int has_aligned)
{
    *block = (struct block){.size = size};
    if (uses(FEATURE_OWN_CALLS)) {
        own_allocate(block);
    } else if (below(8)) {
        block->address = malloc(size);
    } else if (has_aligned) {
        block->alignment = 32 << below(8);
        block->address = aligned_alloc(block->alignment, size);
    } else {
        block->address = calloc(1, size);
    }
}

static void resize(struct block *block, size_t size)
{
    if (block->form != FORM_MALLOC || uses(FEATURE_OWN_CALLS))
        own_resize(block, size);
    else
        *block = (struct block){.address = realloc(block->address, size), .size = size};
}

static void *churn(void *unused)
{
    size_t count = MOST_BLOCKS >> below(5), largest = 64 << below(7), grain = below(2) ? 8 : 1;
    size_t style = below(4);
    int has_aligned = !below(4), resizes = below(4) > 0;
    own_thread_begins();
    for (int step = 0, is_freeing = 0; step < steps; step++) {
        struct block *block = &blocks[below(count)];
        size_t size = grain + below((below(2) ? largest : 64) / grain) * grain;
        // Only long runs of frees fill the caches, and only large blocks merge what is in the fast bins.
        is_freeing ^= !below(count / 2);
        if (!below(count))
            free(memset(malloc(below(2) ? 2000 : 1024 << below(9)), 1, 1));
        own_maintain();
        if (__atomic_test_and_set(&is_taken[block - blocks], __ATOMIC_ACQUIRE))
            continue;
        if (block->address && uses(FEATURE_USABLE_SIZE))
            fill_usable_size(block->address, own_usable_size(block));
        if (is_freeing || (block->address && !resizes)) {
            release(block);
        } else {
            if (block->address)
                resize(block, size);
            else
                allocate(block, size, has_aligned);
            fill(block->address, below(2) ? size : below(size + 1), style < 3 ? style : below(3));
        }
        __atomic_clear(&is_taken[block - blocks], __ATOMIC_RELEASE);
    }
    own_thread_ends();
    return unused;
}

static void run_seed(unsigned seed)
{
    pthread_t thread;
    srandom(seed);
    choose_features();
    for (int threads = below(6) ? 0 : 2; threads > 0; threads--)
        if (pthread_create(&thread, NULL, churn, NULL) || pthread_join(thread, NULL))
            exit(1);
    churn(NULL);
}

static void run_seed_together(unsigned seed)
{
    pthread_t threads[THREADS_TOGETHER];
    srandom(seed);
    choose_features();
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
        if (wait(&status) < 0 || status) {
            fprintf(stderr, "seed %d failed with status %#x\n", seed, status);
            return 1;
        }
    }
    return 0;
}
