#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void *only_free(void *block)
{
    return free(block), NULL;
}
static void *only_realloc(void *block)
{
    return realloc(block, 5000);
}
static void *in_thread(void *(*job)(void *), void *block)
{
    pthread_t thread;
    pthread_create(&thread, NULL, job, block);
    pthread_join(thread, &block);
    return block;
}
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    free(malloc(40));
    free(realloc(malloc(40), 4000));
    free(memalign(256, 40));
    in_thread(only_free, malloc(40));
    free(in_thread(only_realloc, malloc(40)));
    for (size_t size = 1 << 20; size < 1 << 27; size *= 3)
        free(memset(malloc(size), 1, size));
    free(memalign(1 << 16, 1 << 27));
}
