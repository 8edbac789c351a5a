/* A library whose own threads fill memory while its caller waits. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1L << 20)

static void *volatile latest;

static void fill_a_block(void)
{
    latest = memset(malloc(MIB), 1, MIB);
    usleep(10000);
}

static void *work(void *blocks)
{
    for (long i = 0; i < (long)blocks; i++)
        fill_a_block();
    return NULL;
}

void fill_in_pool(long blocks)
{
    pthread_t worker;
    pthread_create(&worker, NULL, work, (void *)blocks);
    pthread_join(worker, NULL);
}

void fill_with_openmp(long blocks)
{
#pragma omp parallel for num_threads(4)
    for (long i = 0; i < blocks; i++)
        fill_a_block();
}

/* Nobody waits for this thread. */
void fill_in_background(long blocks)
{
    pthread_t worker;
    pthread_create(&worker, NULL, work, (void *)blocks);
    pthread_detach(worker);
}
