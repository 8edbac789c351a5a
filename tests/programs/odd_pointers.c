// Keeps the only pointer to a block in an odd form or place. With a second argument it also loses a block.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "common.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define STACK_SIZE 65536
#define KEPT_SIZE 200
#define LOST_SIZE 1234

struct __attribute__((packed)) packed {
    char tag[3];
    void *volatile block;
};

static struct packed packed;
static void *volatile kept;

KEEP int cudaMallocManaged(void **block, size_t size)
{
    int device = open("/dev/nvidia-uvm", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(device, (off_t)size) == 0);
    *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);
    return 0;
}

KEEP int cudaFree(void *block)
{
    return 0;
}

KEEP static void clear_old_frames(void)
{
    volatile char frames[20000];
    for (size_t i = 0; i < sizeof(frames); i++)
        frames[i] = 0;
}

static void unaligned(void)
{
    packed.block = malloc(KEPT_SIZE);
}

static void unaligned_across_pages_of_a_block(void)
{
    char *holder = malloc(3 * PAGE);
    char *boundary = holder + 2 * PAGE - (size_t)holder % PAGE;
    kept = holder;
    ((struct packed *)(boundary - 6))->block = malloc(KEPT_SIZE);
}

static void past_the_end(void)
{
    kept = (char *)malloc(KEPT_SIZE) + KEPT_SIZE;
}

static void *keep_in_mapping(size_t size, int flags)
{
    void *volatile *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    CHECK(mapping != MAP_FAILED);
    mapping[size / sizeof(*mapping) - 1] = malloc(KEPT_SIZE);
    return (void *)mapping;
}

static void evicted(void)
{
    const size_t size = 1UL << 30;
    CHECK(madvise(keep_in_mapping(size, MAP_SHARED | MAP_NORESERVE), size, MADV_DONTNEED) == 0);
}

static void shared_and_protected(void)
{
    CHECK(mprotect(keep_in_mapping(PAGE, MAP_SHARED), PAGE, PROT_READ) == 0);
}

static void huge_page(void)
{
    keep_in_mapping(2 << 20, MAP_PRIVATE | MAP_HUGETLB);
}

static void managed(void)
{
    void *block;
    cudaMallocManaged(&block, PAGE);
    *(void *volatile *)block = malloc(KEPT_SIZE);
}

static void leave(void)
{
    exit(0);
}

// swapcontext() saves the registers of the arguments, where malloc may have left a pointer.
KEEP static void clear_arguments(long a, long b, long c, long d, long e, long f)
{
}

KEEP static void switch_to(char *stack)
{
    static ucontext_t coroutine, scheduler;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&coroutine, leave, 0);
    void *volatile block = malloc(KEPT_SIZE);
    clear_old_frames();
    clear_arguments(0, 0, 0, 0, 0, 0);
    swapcontext(&scheduler, &coroutine);
    free(block);
}

static void coroutine_inside_the_stack(void)
{
    char stack[STACK_SIZE];
    memset(stack, 0, sizeof(stack));
    switch_to(stack);
}

KEEP static void lose_one(void)
{
    static void *volatile lost;
    lost = malloc(LOST_SIZE);
    lost = NULL;
    (void)lost;
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(unaligned),
                                                SCENARIO(unaligned_across_pages_of_a_block),
                                                SCENARIO(past_the_end),
                                                SCENARIO(evicted),
                                                SCENARIO(shared_and_protected),
                                                SCENARIO(huge_page),
                                                SCENARIO(managed),
                                                SCENARIO(coroutine_inside_the_stack),
                                                {0}};
    run_scenario(scenarios, arguments[1]);
    if (count > 2)
        lose_one();
    clear_old_frames();
    return 0;
}
