// Its constructor allocates, calls back into the program and allocates again. Sizes tell the blocks apart.
#include <stdint.h>
#include <stdlib.h>

static void *volatile block;

__attribute__((noipa)) static void descend(int levels, size_t size)
{
    if (levels)
        descend(levels - 1, size);
    else
        block = malloc(size);
    __asm__ volatile("# no tail call");
}

__attribute__((constructor)) static void construct(void)
{
    size_t size = strtoul(getenv("FIRST_SIZE"), NULL, 10);
    void (*callback)(void) = (void (*)(void))(uintptr_t)strtoull(getenv("CALLBACK"), NULL, 10);
    for (int i = 0; i < 20; i++) {
        if (i == 10)
            callback();
        descend(i % 7, size + i);
    }
}
