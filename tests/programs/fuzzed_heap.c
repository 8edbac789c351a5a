/* Makes a heap with blocks in every kind of free list, and then faults, so that its core can be given to the
 * fuzzers. It writes the blocks to the file `blocks`: an address, a size and whether it is free, to a line.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BLOCKS 96

static const size_t sizes[] = {24, 40, 100, 300, 2000};

static void *fill_heap(void *history)
{
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = memset(malloc(sizes[i % 5]), 'A', sizes[i % 5]);
    /* Every other block is freed, so that none merges with its neighbour. */
    for (int i = 0; i < BLOCKS; i++) {
        fprintf(history, "%p %zu %d\n", blocks[i], sizes[i % 5], i % 2);
        if (i % 2)
            free(blocks[i]);
        /* A request that no free block can serve makes glibc sort them into bins. */
        if (i == BLOCKS - 8)
            malloc(5000);
    }
    return blocks[0];
}

/* glibc reserves 64 MiB for a thread's arena, and gdb would write them all. */
static void leave_out_unused_arena(char *block)
{
#ifdef __GLIBC__
    const size_t reserved = 64 << 20, used = 256 << 10;
    char *arena = (char *)((size_t)block & -reserved);
    munmap(arena + used, reserved - used);
#endif
}

int main(void)
{
    FILE *history = fopen("blocks", "w");
    pthread_attr_t small_stack;
    pthread_t thread;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 64 << 10);
    pthread_create(&thread, &small_stack, fill_heap, history);
    void *block_of_thread;
    pthread_join(thread, &block_of_thread);
    leave_out_unused_arena(block_of_thread);
    long *volatile *block = fill_heap(history);
    fflush(history);
    return (int)**block;
}
