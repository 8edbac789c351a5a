/* Lays a heap across a multiple of 2 GiB, where an allocator's page map goes on in another leaf, and frees
 * the blocks around that address. The upper leaf then starts with entries that were cleared or are out of
 * date. Prints how many bytes are still in use. The argument is the size of a block. */
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LEAF (2UL << 30)
#define HEAP (96UL << 20)
#define FREED_ON_EACH_SIDE (8UL << 20)

static char *blocks[HEAP / 1024];

/* The break grows upwards, and new mappings go downwards. Both are left half a heap from a boundary. */
static void move_to_boundaries(void)
{
    uintptr_t to_boundary = LEAF - ((uintptr_t)sbrk(0) + HEAP / 2) % LEAF;
    char *reserved = mmap(NULL, 2 * LEAF, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if ((intptr_t)sbrk((intptr_t)to_boundary) == -1 || reserved == MAP_FAILED)
        abort();
    munmap(reserved, LEAF - (uintptr_t)reserved % LEAF + HEAP / 2);
}

int main(int argc, char **argv)
{
    size_t size = strtoul(argv[argc - 1], NULL, 10), in_use = 0;
    puts("ready");
    fflush(stdout);
    getchar();
    move_to_boundaries();
    for (size_t i = 0; i < HEAP / size; i++)
        blocks[i] = memset(malloc(size), 'x', size);
    for (size_t i = 0; i < HEAP / size; i++) {
        if (((uintptr_t)blocks[i] + FREED_ON_EACH_SIDE) % LEAF < 2 * FREED_ON_EACH_SIDE)
            free(blocks[i]);
        else
            in_use += malloc_usable_size(blocks[i]);
    }
    printf("in use %zu\ndone\n", in_use);
    fflush(stdout);
    getchar();
}
