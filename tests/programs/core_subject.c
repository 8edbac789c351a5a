/* Gets into the state that its argument names, and aborts for a core file. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;

__attribute__((noinline)) static void handler(int number)
{
    abort();
}

__attribute__((noinline)) static int descend(int depth)
{
    volatile char scratch[depth * 16 + 1];
    scratch[0] = depth ? descend(depth - 1) : raise(SIGUSR1);
    return scratch[0];
}

__attribute__((noinline)) static void *cross(void *is_second)
{
    pthread_mutex_lock(is_second ? &second : &first);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(is_second ? &first : &second);
    return NULL;
}

static void await_deadlock(void)
{
    pthread_t thread;
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_create(&thread, NULL, cross, NULL);
    pthread_create(&thread, NULL, cross, &thread);
    do
        usleep(100000);
    while (*(volatile int *)&first == 0 || *(volatile int *)&first == 1 || *(volatile int *)&second == 1);
    usleep(200000);
}

/* The file `blocks` stands in for a tracer's history: an address and a size to a line. */
static void fill_heap(size_t overflow)
{
    enum {
        BLOCKS = 8,
        SIZE = 40
    };
    FILE *history = fopen("blocks", "w");
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = memset(malloc(SIZE), 'a', SIZE);
    for (int i = 0; i < BLOCKS; i++)
        fprintf(history, "%p %d\n", blocks[i], SIZE);
    fflush(history);
    free(malloc(5000));
    memset(blocks[3], 'x', SIZE + overflow);
}

/* Leaves the address of a spoilt link in the file `blocks`. */
static void spoil_link(size_t size, int cached)
{
    FILE *history = fopen("blocks", "w");
    long *others[8], *block;
    fprintf(history, " ");
    for (int i = 0; i < 8; i++)
        others[i] = malloc(size), malloc(500);
    block = malloc(size), malloc(500);
    for (int i = 0; i < cached; i++)
        free(others[i]);
    free(block);
    *block = 0x4142434445464748;
    fprintf(history, "%p 0\n", block);
    fflush(history);
}

int main(int count, char **arguments)
{
    signal(SIGUSR1, handler);
    if (!strcmp(arguments[1], "signal"))
        descend(3);
    else if (!strcmp(arguments[1], "deadlock"))
        await_deadlock();
    else if (!strcmp(arguments[1], "link"))
        spoil_link(atoi(arguments[2]), atoi(arguments[3]));
    else
        fill_heap(strcmp(arguments[1], "overflow") ? 0 : 4);
    abort();
}
