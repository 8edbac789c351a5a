/* Leaves blocks of many sizes in use and many free, in several threads, and prints how many bytes are in use:
 * by the allocator's own statistics where it has some, and otherwise as the sum of the usable sizes. */
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    THREADS = 3,
    BLOCKS = 6000,
    ONE_KEPT_IN = 4
};

int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
int MallocExtension_GetNumericProperty(const char *, size_t *) __attribute__((weak));
int mi_version(void) __attribute__((weak));

static void *blocks[THREADS][BLOCKS];
static pthread_barrier_t finished;

static void *make_block(int number, unsigned *seed)
{
    size_t limit = number % 7 == 0 ? 20000 : 1000;
    if (number % 997 == 0)
        limit = 3000000;
    size_t size = 1 + (size_t)rand_r(seed) % limit;
    void *block = NULL;
    if (number % 5)
        block = malloc(size);
    else if (posix_memalign(&block, 64, size))
        abort();
    return memset(block, 'x', size);
}

static void *work(void *argument)
{
    void **own = argument;
    unsigned seed = 1;
    for (int i = 0; i < BLOCKS; i++)
        own[i] = make_block(i, &seed);
    for (int i = 0; i < BLOCKS; i++) {
        if (i % ONE_KEPT_IN) {
            free(own[i]);
            own[i] = NULL;
        }
    }
    pthread_barrier_wait(&finished);
    for (;;)
        pause();
}

static size_t bytes_in_use(void)
{
    size_t bytes = 0, size = sizeof(bytes);
    if (mallctl) {
        uint64_t epoch = 1;
        mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch));
        mallctl("stats.allocated", &bytes, &size, NULL, 0);
        return bytes;
    }
    if (MallocExtension_GetNumericProperty) {
        MallocExtension_GetNumericProperty("generic.current_allocated_bytes", &bytes);
        return bytes;
    }
#ifdef __GLIBC__
    if (!mi_version)
        return mallinfo2().uordblks + mallinfo2().hblkhd;
#endif
    for (int thread = 0; thread < THREADS; thread++)
        for (int i = 0; i < BLOCKS; i++)
            bytes += malloc_usable_size(blocks[thread][i]);
    return bytes;
}

int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_barrier_init(&finished, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, blocks[i]);
    }
    pthread_barrier_wait(&finished);
    bytes_in_use(); /* The first call may allocate. */
    printf("in use %zu\ndone\n", bytes_in_use());
    fflush(stdout);
    getchar();
}
