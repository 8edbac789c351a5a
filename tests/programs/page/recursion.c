/* Allocates at the end of a deep stack, and of one that is deeper than any --depth. It also reserves
 * addresses that it never writes. */
#include <stdlib.h>
#include <sys/mman.h>

static void *kept[2];

__attribute__((noinline, noclone)) static void *descend(int depth, size_t size)
{
    return depth ? descend(depth - 1, size) : malloc(size);
}

int main(void)
{
    if (mmap(NULL, 256 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        return 1;
    kept[0] = descend(220, 1 << 20);
    kept[1] = descend(300, 2 << 20);
    return !kept[0] || !kept[1];
}
