/* Allocates at the end of a deep stack, and of one that is deeper than any --depth. */
#include <stdlib.h>

static void *kept[2];

__attribute__((noinline, noclone)) static void *descend(int depth, size_t size)
{
    return depth ? descend(depth - 1, size) : malloc(size);
}

int main(void)
{
    kept[0] = descend(220, 1 << 20);
    kept[1] = descend(300, 2 << 20);
    return !kept[0] || !kept[1];
}
