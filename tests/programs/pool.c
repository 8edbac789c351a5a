// A runtime with one worker, which does not expect a fork.
#include <pthread.h>
#include <semaphore.h>

static sem_t work, done;

static void *pool_worker(void *unused)
{
    while (!sem_wait(&work))
        sem_post(&done);
    return unused;
}

void pool_start(void)
{
    pthread_t thread;
    sem_init(&work, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&thread, NULL, pool_worker, NULL);
}

void pool_use(void)
{
    sem_post(&work);
    sem_wait(&done);
}
void pool_crash(void)
{
    *(volatile int *)8 = 1;
}
