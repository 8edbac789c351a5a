/* churn PAIRS THREADS PATH_BITS LIVE: says "ready", waits for a line, and prints the nanoseconds of wall time
 * for each malloc and free, made 32 frames deep. There are 2^PATH_BITS distinct stacks, and each thread
 * keeps LIVE blocks. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noipa))
enum {
    LEVELS = 27,
    MAX_THREADS = 64
};

struct work {
    void **blocks;
    long next, batch;
};

static long pairs_each, path_bits, live;

KEEP static void descend(struct work *work, int levels, long path)
{
    if (!levels) {
        for (long end = work->next + work->batch; work->next < end; work->next++) {
            void **slot = &work->blocks[work->next % live];
            free(*slot);
            *slot = malloc(live > 4096 ? 24 : 16 + work->next * 40 % 512);
        }
    } else if (path >> (levels - 1) & 1) {
        descend(work, levels - 1, path);
        __asm__ volatile("# one call site");
    } else {
        descend(work, levels - 1, path);
        __asm__ volatile("# and another");
    }
}

static void *churn(void *unused)
{
    struct work work = {calloc(live, sizeof(void *)), 0, path_bits ? 1 : pairs_each};
    while (work.next < pairs_each)
        descend(&work, LEVELS, work.next % (1L << path_bits));
    return unused;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **arguments)
{
    pthread_t threads[MAX_THREADS];
    if (count != 5)
        return 2;
    long thread_count = atol(arguments[2]);
    pairs_each = atol(arguments[1]) / thread_count;
    path_bits = atol(arguments[3]);
    live = atol(arguments[4]);
    puts("ready");
    fflush(stdout);
    getchar();
    double start = now();
    for (long i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (long i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    printf("result %.1f\n", (now() - start) / (pairs_each * thread_count));
}
