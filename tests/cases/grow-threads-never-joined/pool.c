#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#define KEEP __attribute__((noipa))
static sem_t done;
KEEP void *serve_generation(void *unused)
{
    char scratch[8000];
    memset(scratch, 1, sizeof scratch);
    sem_post(&done);
    return NULL;
}
/* The handle is dropped, so the stack of the finished thread stays mapped. */
KEEP void start_replacement_worker(void)
{
    pthread_t worker;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 4 << 20);
    if (pthread_create(&worker, &attributes, serve_generation, NULL) == 0)
        sem_wait(&done);
}
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 0; i < 100; i++)
        start_replacement_worker();
}
