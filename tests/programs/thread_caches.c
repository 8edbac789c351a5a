/* A correct program in which one short thread after another makes its tcache in memory that has been freed.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define BLOCKS 200
#define ROUNDS 150

static uint64_t state = 1;
static void *blocks[BLOCKS];

static uint64_t next_random(void)
{
    state = state * 6364136223846793005UL + 1;
    return state >> 33;
}

static void *make_block(size_t size)
{
    volatile char *block = malloc(size);
    for (size_t i = 0; i < size; i++)
        block[i] = (char)next_random();
    return (void *)block;
}

static void replace_some(size_t largest)
{
    for (int i = 0; i < 20; i++) {
        void **block = &blocks[next_random() % BLOCKS];
        free(*block);
        *block = next_random() % 3 ? make_block(1 + next_random() % largest) : NULL;
    }
}

/* It leaves high counts in its tcache, if the settings allow them. */
static void *work(void *unused)
{
    void *alike[BLOCKS];
    size_t count = next_random() % BLOCKS, size = 1 + next_random() % 200;
    for (size_t i = 0; i < count; i++)
        alike[i] = make_block(size);
    for (size_t i = 0; i < count; i++)
        free(alike[i]);
    replace_some(1000);
    return unused;
}

int main(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        replace_some(3000);
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        pthread_join(thread, NULL);
    }
    return 0;
}
