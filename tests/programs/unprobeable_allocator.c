// A correct program with an allocator of one block. That has two functions that allocate, and a flag makes
// the second impossible to probe:
//
// -DWRONG_TABLES_AT_ENTRY  its unwind tables give it a frame that it does not have
// -DWRONG_TABLES_AT_EXIT   they fail to say that it has released its frame before it returns
// -DTOO_MANY_EXITS         it has more `ret` instructions than a file may have probes
//
// A tracer that follows only the other functions takes the second free for a double free.
#include <sys/mman.h>

#include "common.h"

#if defined(WRONG_TABLES_AT_ENTRY)
#define BEFORE_RETURN ".cfi_def_cfa_offset 32\n"
#elif defined(WRONG_TABLES_AT_EXIT)
#define BEFORE_RETURN "push %rbx\n .cfi_def_cfa_offset 16\n pop %rbx\n"
#elif defined(TOO_MANY_EXITS)
#define BEFORE_RETURN ".rept 2100\n cmp $1, %rdi\n jne 1f\n xor %eax, %eax\n ret\n 1:\n .endr\n"
#else
#define BEFORE_RETURN ""
#endif

__attribute__((visibility("hidden"))) void *only_block;
static void *volatile last_freed;

KEEP void *scalable_malloc(size_t size)
{
    return only_block;
}

KEEP void scalable_free(void *block)
{
    last_freed = block;
}

void *scalable_calloc(size_t count, size_t size);

__asm__(".text\n"
        ".globl scalable_calloc\n"
        ".type scalable_calloc, @function\n"
        "scalable_calloc:\n"
        ".cfi_startproc\n" BEFORE_RETURN "mov only_block(%rip), %rax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size scalable_calloc, . - scalable_calloc\n");

int main(void)
{
    only_block = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    scalable_free(scalable_malloc(24));
    scalable_free(scalable_calloc(2, 12));
    CHECK(last_freed == only_block);
    return 0;
}
