/* Frees a block and gets it back, beside one that stays live. With an argument it frees the block twice. */
#include <stddef.h>
#include <string.h>
#include <unistd.h>

void *ALLOCATE(size_t size);
void RELEASE(void *block);

int main(int argc, char **argv)
{
    (void)argv;
    char *volatile neighbour = ALLOCATE(64), *volatile block = ALLOCATE(64);
    memset(block, 'x', 64);
    usleep(1000);
    RELEASE(block);
    if (argc > 1)
        RELEASE(block);
    block = ALLOCATE(64);
    return block == neighbour;
}
