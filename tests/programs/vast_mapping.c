/* Keeps one block through a pointer in a mapping of 16 TiB, as a sanitizer has, and loses another. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SIZE (1ULL << 44)

__attribute__((noinline)) static void allocate(void *volatile *slot)
{
    *slot = malloc(222);
    *slot = malloc(111);
}

__attribute__((noinline)) static void clear_stack(void)
{
    char frames[16384];
    explicit_bzero(frames, sizeof(frames));
}

int main(void)
{
    char *start =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return 1;
    allocate((void **)(start + SIZE - (1 << 30)));
    clear_stack();
    return 0;
}
