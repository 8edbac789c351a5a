#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void move_copy_over(void *code, size_t size)
{
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, code, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code);
}

int main(void)
{
    puts("ready"), fflush(stdout), getchar();
    char line[512], *start, *end;
    FILE *maps = fopen("/proc/self/maps", "r");
    do {
        if (!fgets(line, sizeof line, maps))
            return 1;
        sscanf(line, "%p-%p", &start, &end);
    } while ((char *)fopen < start || (char *)fopen >= end);
    move_copy_over(start, end - start);
    for (int i = 0; i < 100; i++)
        free(realloc(calloc(1, 40), 400));
}
