/* Allocates blocks of many kinds, frees every third, and aborts. The file `blocks` gets a line for each: its
 * address, and its size, or 0 if it has been freed. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BLOCKS = 300
};

static struct {
    void *address;
    size_t size;
} blocks[2][BLOCKS];

static void *allocate(void *argument)
{
    __typeof__(blocks[0][0]) *own = argument;
    for (int i = 0; i < BLOCKS; i++) {
        own[i].size = i % 50 == 1 ? 300000 : 1 + i * i % 3000;
        if (i % 4 != 1)
            own[i].address = malloc(own[i].size);
        else if (posix_memalign(&own[i].address, 64, own[i].size))
            exit(1);
    }
    return NULL;
}

int main(void)
{
    static char buffer[1 << 16];
    FILE *list = fopen("blocks", "w");
    setvbuf(list, buffer, _IOFBF, sizeof(buffer));
    pthread_t thread;
    pthread_create(&thread, NULL, allocate, blocks[1]);
    pthread_join(thread, NULL);
    allocate(blocks[0]);
    for (int set = 0; set < 2; set++) {
        for (int i = 0; i < BLOCKS; i++) {
            fprintf(list, "%p %zu\n", blocks[set][i].address, i % 3 ? blocks[set][i].size : 0);
            if (i % 3 == 0)
                free(blocks[set][i].address);
        }
    }
    fflush(list);
    abort();
}
