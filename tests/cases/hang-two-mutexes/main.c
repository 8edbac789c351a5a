#include <pthread.h>
#include <stdio.h>
#define KEEP __attribute__((noipa))
static pthread_mutex_t source = PTHREAD_MUTEX_INITIALIZER, sink = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
KEEP void debit(void)
{
    pthread_mutex_lock(&source), pthread_barrier_wait(&both), pthread_mutex_lock(&sink);
}
KEEP void *credit(void *unused)
{
    pthread_mutex_lock(&sink), pthread_barrier_wait(&both), pthread_mutex_lock(&source);
    return NULL;
}
int main(void)
{
    pthread_t thread;
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&thread, NULL, credit, NULL);
    debit();
}
