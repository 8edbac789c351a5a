#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WORKERS = 4,
    MESSAGES = 100,
    BYTES = 300000
};
static pthread_barrier_t quiet;

__attribute__((noinline)) static char *buffer_message(void)
{
    return memset(malloc(BYTES), 'm', BYTES);
}

/* Frees all that it allocates, and then idles. */
static void *relay_burst(void *unused)
{
    char *messages[MESSAGES];
    for (int i = 0; i < MESSAGES; ++i)
        messages[i] = buffer_message();
    for (int i = 0; i < MESSAGES; ++i)
        free(messages[i]);
    pthread_barrier_wait(&quiet);
    for (;;)
        pause();
}

int main(void)
{
    pthread_t worker;
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_barrier_init(&quiet, NULL, WORKERS + 1);
    for (int i = 0; i < WORKERS; ++i)
        pthread_create(&worker, NULL, relay_burst, NULL);
    pthread_barrier_wait(&quiet);
    puts("done");
    fflush(stdout);
    getchar();
}
