// Protects a page that calloc will clear, as a garbage collector may, and handles the fault in several ways.
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

#include "common.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

static void *page;
static void *volatile fence, *volatile cleared;

static void unprotect(int number)
{
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
}

static void fault_again(int number)
{
    signal(number, SIG_DFL);
}

static void exit_with_error(int number)
{
    _exit(1);
}

KEEP static void fault_in_calloc(void (*handler)(int))
{
    char *volatile block = malloc(8 * PAGE);
    fence = malloc(8 * PAGE);
    page = (void *)((uintptr_t)(block + 4 * PAGE) & ~(PAGE - 1));
    free(block);
    signal(SIGSEGV, handler);
    mprotect(page, PAGE, PROT_READ);
    cleared = calloc(1, 8 * PAGE);
}

static void survives(void)
{
    fault_in_calloc(unprotect);
}

static void dies(void)
{
    fault_in_calloc(fault_again);
}

static void gives_up(void)
{
    fault_in_calloc(exit_with_error);
}

KEEP static void crashes_later(void)
{
    static int *volatile nowhere;
    survives();
    signal(SIGSEGV, SIG_DFL);
    *nowhere = 1;
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(survives), SCENARIO(dies), SCENARIO(gives_up), SCENARIO(crashes_later), {0}};
    return run_scenario(scenarios, arguments[1]);
}
