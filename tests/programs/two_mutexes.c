// Two threads take two mutexes in both orders. It needs no library but libc.
#include <pthread.h>

static pthread_mutex_t mutexes[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_have_one;

__attribute__((noipa)) static void *take_both(void *first)
{
    pthread_mutex_lock(&mutexes[first != 0]);
    pthread_barrier_wait(&both_have_one);
    pthread_mutex_lock(&mutexes[first == 0]);
    return 0;
}

int main(void)
{
    pthread_t thread;
    pthread_barrier_init(&both_have_one, 0, 2);
    pthread_create(&thread, 0, take_both, &thread);
    take_both(0);
}
