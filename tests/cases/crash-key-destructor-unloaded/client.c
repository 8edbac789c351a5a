#include <pthread.h>
#define KEEP __attribute__((noipa))
static pthread_key_t key;
static volatile int closed;
KEEP static void close_thread_channel(void *channel)
{
    closed++;
}
/* The key is never deleted, so its destructor outlives this library's code. */
KEEP int client_lookup(void)
{
    pthread_key_create(&key, close_thread_channel);
    return pthread_setspecific(key, (void *)1);
}
