// resizing FIRST_SEED LAST_SEED: a correct program. For each seed a child frees, grows and shrinks a few
// small blocks at random, so that an allocator merges them and cuts them apart again in every way that it
// has.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_BLOCKS = 256,
    STEPS = 3000
};

static size_t below(size_t limit)
{
    return (size_t)random() % limit;
}

static void churn(unsigned seed)
{
    static char *blocks[MOST_BLOCKS];
    srandom(seed);
    size_t count = MOST_BLOCKS >> below(3), largest = 64 << below(4), grain = below(2) ? 8 : 1;
    int has_aligned = !below(4);
    for (int step = 0, is_freeing = 0; step < STEPS; step++) {
        char **block = &blocks[below(count)];
        size_t size = grain + below(largest / grain) * grain, written = below(size + 1);
        // Only long runs of frees fill the caches, and only large blocks merge what is in the fast bins.
        is_freeing ^= !below(count / 2);
        if (!below(count))
            free(memset(malloc(2000), 1, 1));
        if (is_freeing) {
            free(*block);
            *block = NULL;
            continue;
        }
        if (*block)
            *block = realloc(*block, size);
        else if (below(8))
            *block = malloc(size);
        else
            *block = has_aligned ? aligned_alloc(32 << below(3), size) : calloc(1, size);
        memset(*block, (int)below(256), written);
    }
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    puts("ready");
    fflush(stdout);
    getchar();
    for (int seed = atoi(arguments[1]), status; seed <= atoi(arguments[2]); seed++) {
        if (!fork()) {
            churn((unsigned)seed);
            exit(0);
        }
        if (wait(&status) < 0 || status)
            return 1;
    }
    return 0;
}
