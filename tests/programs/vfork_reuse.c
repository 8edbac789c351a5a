// A correct program whose vfork child takes a block that the parent has freed, fills it and frees it. dash
// does so with the list of a large environment.
#include <sys/wait.h>

#include "common.h"

static void use_block(char fill)
{
    char *block = malloc(512);
    for (int i = 0; i < 512; i++)
        block[i] = (char)(fill + i % 7);
    free(block);
}

int main(void)
{
    use_block('a');
    for (char fill = 'b'; fill < 'd'; fill++) {
        if (!vfork()) {
            use_block(fill);
            _exit(0);
        }
        wait(NULL);
        // The first round ends with a reuse of the block, and the second with the exit.
        if (fill == 'b')
            use_block('z');
    }
    return 0;
}
