/* Says whether calloc's return address is still on the stack while calloc runs. A shadow stack would kill a
 * process in which it is not. glibc's calloc is made to call back by a fault in the memory that it clears. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define PAGE 4096UL

static void *page;
static uintptr_t *volatile slot;
static volatile uintptr_t seen;

static void on_fault(int number)
{
    seen = *slot;
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
}

static __attribute__((noinline)) void *allocate(void)
{
    uintptr_t *sp;
    __asm__ volatile("mov %%rsp, %0" : "=r"(sp));
    slot = sp - 1;
    return calloc(1, 8 * PAGE);
}

int main(void)
{
    char *block = malloc(8 * PAGE), *fence = malloc(2000);
    page = (void *)((uintptr_t)(block + 4 * PAGE) & ~(PAGE - 1));
    free(block);
    signal(SIGSEGV, on_fault);
    mprotect(page, PAGE, PROT_READ);
    allocate();
    puts(!seen ? "no fault" : seen - (uintptr_t)allocate < 100 ? "intact" : "replaced");
    free(fence);
}
