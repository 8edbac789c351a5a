/* Stores a pointer in the first word of a freed block of the given size, where the tcache has its link. The
 * block is alone in its list, so glibc never follows that link and nothing crashes.
 *
 * In one page of sixteen, such a pointer has a chunk's alignment when it is read as a mangled link. The
 * second argument is the number of the block's page, modulo 16. */
#include <stdint.h>
#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) static void *make_node(size_t size)
{
    return kept = calloc(1, size);
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    size_t size = strtoul(arguments[1], NULL, 10);
    /* These show the tracer that links are mangled. */
    for (int i = 0; i < 20; i++) {
        *(volatile size_t *)(kept = malloc(40)) = 1;
        free(kept);
    }
    void *other = malloc(40);
    void *volatile *volatile node;
    do
        node = make_node(size);
    while ((uintptr_t)node / 4096 % 16 != strtoul(arguments[2], NULL, 10));
    free((void *)node);
    *node = other;
    kept = malloc(size);
    return 0;
}
