#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t rung;
static void ring(int number)
{
    sem_post(&rung);
}
static void await_alarm(void)
{
    alarm(4);
    while (sem_wait(&rung))
        continue;
}
static void *take_lock(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return NULL;
}
static void *idle(void *unused)
{
    for (;;)
        pause();
}
int main(void)
{
    pthread_t thread;
    puts("ready");
    fflush(stdout);
    getchar();
    free(malloc(1));
    sem_init(&rung, 0, 0);
    signal(SIGALRM, ring);
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, take_lock, NULL);
    await_alarm();
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, idle, NULL);
    if (fork() == 0)
        await_alarm(), _exit(0);
    wait(NULL);
}
