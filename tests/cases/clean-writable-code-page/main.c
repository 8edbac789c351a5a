#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(void)
{
    uintptr_t page = (uintptr_t)dlsym(RTLD_DEFAULT, "calloc") & ~4095UL;
    mprotect((void *)page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    puts("ready"), fflush(stdout), getchar();
    void *blocks[8];
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 8; i++)
            blocks[i] = calloc(1, 2000);
        for (int i = 0; i < 8; i++)
            free(blocks[i]);
    }
}
