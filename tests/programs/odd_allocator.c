// An allocator whose fast path can be probed with one trap, but for a call that looks fatal and returns.
#include <sys/mman.h>

#include "common.h"

char *next_block;
long complaints;

void *complain(const char *message)
{
    complaints += *message != 0;
    return (next_block += 64) - 64;
}

void *scalable_malloc(size_t size);
__asm__(".section .rodata\n"
        "message: .string \"odd size\"\n"
        ".text\n"
        ".globl scalable_malloc\n"
        ".type scalable_malloc, @function\n"
        "scalable_malloc:\n"
        "    .cfi_startproc\n"
        "    push %rbx\n"
        "    .cfi_def_cfa_offset 16\n"
        "    mov next_block(%rip), %rax\n"
        "    test $1, %dil\n"
        "    je 1f\n"
        "    lea message(%rip), %rdi\n"
        "    call complain\n"
        "    nop\n"
        "1:  addq $64, next_block(%rip)\n"
        "    pop %rbx\n"
        "    .cfi_def_cfa_offset 8\n"
        "    ret\n"
        "    .cfi_endproc\n"
        ".size scalable_malloc, . - scalable_malloc\n");

KEEP void scalable_free(void *block)
{
    next_block = block;
}

static void even_sizes(void)
{
    for (int i = 0; i < 10; i++)
        scalable_free(scalable_malloc(16));
}

static void odd_sizes(void)
{
    for (int i = 0; i < 10; i++)
        scalable_free(scalable_malloc(16 + i));
    CHECK(complaints == 5);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(even_sizes), SCENARIO(odd_sizes), {0}};
    next_block = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return run_scenario(scenarios, arguments[1]);
}
