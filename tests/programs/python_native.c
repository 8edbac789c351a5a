// A library for ctypes, with bugs for Python to call into.
#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *block;

void make(void)
{
    block = malloc(2000);
}
void drop(void)
{
    free(block);
}
void take_lock(void)
{
    pthread_mutex_lock(&lock);
}
