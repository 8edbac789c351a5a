// An allocator whose functions have restartable sequences, as one with per-CPU caches does. In each, the
// instruction that would be the best site for a probe lies in the critical section.
//
// With -DNO_ROOM, the critical section of its free starts at the first instruction.
// With -DOWN_SIGNATURE, the abort handlers lack glibc's signature, and the sections are never armed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/rseq.h>
#include <ucontext.h>

#include "common.h"

#define HIDDEN __attribute__((visibility("hidden")))

#ifdef OWN_SIGNATURE
#define SIGNATURE "0x12345678"
#define ARM(name) "nop\n"
#else
#define SIGNATURE "0x53053053"
#define ARM(name)                                                                                            \
    "mov descriptor_slot(%rip), %rcx\n"                                                                      \
    "lea " name "_descriptor(%rip), %rdx\n"                                                                  \
    "mov %rdx, (%rcx)\n"
#endif

#define FUNCTION(name, body)                                                                                 \
    ".text\n"                                                                                                \
    ".globl " name "\n"                                                                                      \
    ".type " name ", @function\n" name ":\n"                                                                 \
    ".L" name ": .cfi_startproc\n" body ".cfi_endproc\n"                                                     \
    ".size " name ", . - " name "\n"

// The descriptor, and an abort handler outside the function that goes back to `restart`.
#define SEQUENCE(name, restart)                                                                              \
    ".section __rseq_cs, \"aw\"\n"                                                                           \
    ".balign 32\n"                                                                                           \
    ".globl " name "_descriptor\n"                                                                           \
    ".hidden " name "_descriptor\n" name "_descriptor:\n"                                                    \
    ".long 0, 0\n"                                                                                           \
    ".quad .L" name "_start, .L" name "_end - .L" name "_start, .L" name "_abort\n"                          \
    ".section .text.unlikely, \"ax\"\n"                                                                      \
    ".long " SIGNATURE "\n"                                                                                  \
    ".L" name "_abort: jmp " restart "\n"                                                                    \
    ".text\n"

HIDDEN char *next_block;
HIDDEN void *last_freed;
HIDDEN void *descriptor_slot;
HIDDEN volatile int must_wait;
HIDDEN extern const struct rseq_cs malloc_descriptor, free_descriptor;

void *scalable_malloc(size_t size);
void scalable_free(void *block);

// clang-format off
__asm__(FUNCTION("scalable_malloc",
                 "xor %eax, %eax\n"
                 ".Lmalloc_restart:\n" ARM("malloc")
                 ".Lmalloc_start:\n"
                 "mov next_block(%rip), %rax\n"
                 "test %rax, %rax\n"
                 "je .Lmalloc_end\n"
                 "addq $64, next_block(%rip)\n"
                 ".Lmalloc_end: ret\n")
        SEQUENCE("malloc", ".Lmalloc_restart"));

#ifdef NO_ROOM
#define BEFORE_FREE ""
#else
#define BEFORE_FREE ARM("free")
#endif

// Its section spins while `must_wait` is set. It restarts from its entry.
__asm__(FUNCTION("scalable_free",
                 BEFORE_FREE
                 ".Lfree_start:\n"
                 "cmpl $0, must_wait(%rip)\n"
                 "jne .Lfree_start\n"
                 "mov %rdi, last_freed(%rip)\n"
                 ".Lfree_end: ret\n")
        SEQUENCE("free", ".Lscalable_free"));
// clang-format on

// A breakpoint shows as a difference from the program's file, where code lies at its distance from the
// header.
static void check_intact(const struct rseq_cs *section)
{
    extern const char __ehdr_start[];
    const char *start = (const char *)section->start_ip;
    char original[64];
    int fd = open("/proc/self/exe", O_RDONLY);
    CHECK(pread(fd, original, sizeof(original), start - __ehdr_start) == sizeof(original));
    CHECK(!memcmp(start, original, section->post_commit_offset));
    close(fd);
}

static void correct_use(void)
{
    for (int i = 0; i < 100; i++)
        scalable_free(scalable_malloc(16));
    check_intact(&malloc_descriptor);
    check_intact(&free_descriptor);
}

static void double_free(void)
{
    correct_use();
    void *block = scalable_malloc(24);
    scalable_free(block);
    scalable_free(block);
}

// Ends the wait only once a signal has aborted the section.
static void on_alarm(int signal, siginfo_t *info, void *context)
{
    if (((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] == free_descriptor.abort_ip)
        must_wait = 0;
}

static void restarted_free(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    void *block = scalable_malloc(24);
    must_wait = 1;
    ualarm(5000, 5000);
    scalable_free(block);
    ualarm(0, 0);
    CHECK(last_freed == block);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {
        SCENARIO(correct_use), SCENARIO(double_free), SCENARIO(restarted_free), {0}};
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    descriptor_slot = &area->rseq_cs;
    next_block = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return run_scenario(scenarios, arguments[1]);
}
