// busy_fault THREADS: so many threads use a sound heap without rest, while the first reads through NULL.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCKS 2000

static void *churn(void *unused)
{
    void *blocks[BLOCKS] = {0};
    for (unsigned seed = (unsigned)pthread_self();;) {
        void **block = &blocks[rand_r(&seed) % BLOCKS];
        size_t size = 1 + rand_r(&seed) % 1500;
        free(*block);
        *block = memset(malloc(size), 1, size);
    }
}

int main(int count, char **arguments)
{
    pthread_t thread;
    for (int i = atoi(arguments[1]); i > 0; i--)
        pthread_create(&thread, NULL, churn, NULL);
    usleep(50000);
    return *(volatile int *)NULL;
}
