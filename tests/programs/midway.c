// Correct programs in which a thread is in the middle of something while another goes on.
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common.h"

enum {
    ABSENT_SIZE = 1 << 16,
    CACHED = 7,
    MOMENT = 100000
};

static sem_t to_main, to_thread;

static void say(const char *text)
{
    CHECK(write(STDOUT_FILENO, text, strlen(text)) > 0);
}

static void start(void *(*work)(void *), void *argument)
{
    CHECK(!pthread_create(&(pthread_t){0}, NULL, work, argument));
}

static void *idle(void *unused)
{
    sem_wait(&to_thread);
    return unused;
}

// Returns once a new thread waits, for ever, for the memory that it is given.
static void stop_at_absent_memory(void *(*work)(void *))
{
    int faults = (int)syscall(SYS_userfaultfd, 0);
    void *memory = mmap(NULL, ABSENT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(size_t)memory, ABSENT_SIZE}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    struct uffd_msg fault;
    CHECK(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) &&
          !ioctl(faults, UFFDIO_REGISTER, &range));
    start(work, memory);
    CHECK(read(faults, &fault, sizeof(fault)) == sizeof(fault));
}

static void ignore(int number)
{
    (void)number;
}

static void *take_a_signal(void *stack)
{
    CHECK(!sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = ABSENT_SIZE}, NULL));
    CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_ONSTACK}, NULL));
    raise(SIGUSR1);
    return NULL;
}

// The kernel is waiting for a page to write a signal's frame to. After a fork the same happens by chance, as
// it updates a thread's rseq area.
static void exit_during_a_page_fault(void)
{
    stop_at_absent_memory(take_a_signal);
}

static void *allocate_late(void *unused)
{
    free(malloc(1));
    sem_post(&to_main);
    sem_wait(&to_thread);
    usleep(MOMENT);
    CHECK(malloc(1608));
    say("allocated\n");
    return idle(unused);
}

// The new block is cut from two freed ones, and the header of the rest lies in the second.
static void malloc_during_the_exit(void)
{
    mallopt(M_ARENA_MAX, 1);
    start(allocate_late, NULL);
    sem_wait(&to_main);
    void *lower = malloc(1104), *freed = memset(malloc(2000), 'x', 2000);
    CHECK(malloc(2000));
    free(freed);
    free(lower);
    sem_post(&to_thread);
}

static void *cut_block;

// glibc takes 560 bytes too many, from the second of two freed blocks, and gives them back.
static void *allocate_aligned(void *result)
{
    void *cached[CACHED];
    for (int i = 0; i < CACHED; i++)
        cached[i] = malloc(552);
    size_t next = (size_t)malloc(2000) + 2016;
    CHECK(malloc(2048 + -next % 512 - 8));
    void *lower = malloc(1112);
    cut_block = memset(malloc(2000), 'x', 2000);
    CHECK(malloc(2000));
    for (int i = 0; i < CACHED; i++)
        free(cached[i]);
    free(cut_block);
    free(lower);
    posix_memalign(result, 512, 1112);
    return NULL;
}

static void malloc_during_an_aligned_call(void)
{
    mallopt(M_ARENA_MAX, 1);
    stop_at_absent_memory(allocate_aligned);
    CHECK(malloc(2000) == cut_block);
}

// glibc sets a chunk's arena flag last as it hands the chunk out, and clears it as it takes the chunk back.
// This stands for another thread that is doing so to the chunk below. A block from pvalloc is larger than was
// asked for, which makes the tracer look at its header.
static void *free_beside_a_chunk_without_its_flag(void *unused)
{
    const size_t arena_flag = 4;
    char *block = pvalloc(1), *lower;
    do
        lower = malloc(1);
    while (lower + malloc_usable_size(lower) + sizeof(size_t) != block);
    volatile size_t *lower_header = (size_t *)lower - 1;
    CHECK(*lower_header & arena_flag);
    *lower_header &= ~arena_flag;
    free(block);
    *lower_header |= arena_flag;
    sem_post(&to_main);
    return unused;
}

static void free_during_a_neighbours_call(void)
{
    free(malloc(1));
    start(free_beside_a_chunk_without_its_flag, NULL);
    sem_wait(&to_main);
}

// glibc trims a heap first, and then corrects the size of the top chunk. This stands for another thread that
// is between the two, while the block below the top chunk is freed.
static void free_during_a_trim(void)
{
    const intptr_t trimmed = 1 << 16;
    mallopt(M_TOP_PAD, 1 << 20);
    free(malloc(1));
    start(idle, NULL);
    char *block;
    do
        block = pvalloc(1);
    while (*(size_t *)(block + malloc_usable_size(block)) < 2 * (size_t)trimmed);
    sbrk(-trimmed);
    free(block);
    sbrk(trimmed);
}

static void take_a_moment(void)
{
    usleep(MOMENT);
}

static void one_fork(void)
{
    start(idle, NULL);
    pthread_atfork(take_a_moment, NULL, NULL);
    say("forking\n");
    if (!fork())
        _exit(0);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(exit_during_a_page_fault),
                                                SCENARIO(malloc_during_the_exit),
                                                SCENARIO(malloc_during_an_aligned_call),
                                                SCENARIO(free_during_a_neighbours_call),
                                                SCENARIO(free_during_a_trim),
                                                SCENARIO(one_fork),
                                                {0}};
    sem_init(&to_main, 0, 0);
    sem_init(&to_thread, 0, 0);
    return run_scenario(scenarios, arguments[1]);
}
