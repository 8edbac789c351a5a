// Misuses of the allocator that ALLOCATE, RESIZE and RELEASE name.
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "common.h"

void *ALLOCATE(size_t size), *RESIZE(void *block, size_t size), RELEASE(void *block);

KEEP static char *make(size_t size)
{
    return ALLOCATE(size);
}
KEEP static void first_drop(void *block)
{
    RELEASE(block);
}
// Most allocators would go on with a broken heap.
KEEP static void drop(void *block)
{
    RELEASE(block);
    _exit(0);
}

static void twice(void)
{
    char *block = make(200);
    first_drop(block);
    drop(block);
}
static void resize_freed(void)
{
    char *block = make(200);
    first_drop(block);
    RESIZE(block, 9000);
    _exit(0);
}
static void interior(void)
{
    drop(make(200) + 32);
}
static void deep_interior(void)
{
    drop(make(8 << 20) + (5 << 20));
}
static char settings[256] __attribute__((aligned(16)));
static void global(void)
{
    drop(settings + 64);
}
static void local(void)
{
    char buffer[256] __attribute__((aligned(16))) = "";
    drop(buffer + 64);
}
static void *local_main(void *unused)
{
    local();
    return unused;
}
static void local_in_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, local_main, NULL);
    pthread_join(thread, NULL);
}
static void unmapped(void)
{
    drop((void *)0x12345670);
}
static void mapped(void)
{
    drop((char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4160);
}
static void from_libc(void)
{
    drop(strdup("a block that libc's own allocator made"));
}

KEEP static char *make_earlier(void)
{
    return ALLOCATE(200);
}
KEEP static void drop_earlier(void *block)
{
    RELEASE(block);
}
static void two_lives(void)
{
    char *stale = make_earlier();
    drop_earlier(stale);
    char *block = make(200);
    CHECK(block == stale);
    first_drop(stale);
    drop(block);
}

static void twice_across_fork(void)
{
    char *block = make(200);
    first_drop(block);
    if (!fork())
        drop(block);
    wait(NULL);
}

KEEP static void on_signal(int number)
{
    twice();
}
KEEP static void interrupted(void)
{
    raise(SIGUSR1);
}
static void in_signal_handler(void)
{
    signal(SIGUSR1, on_signal);
    interrupted();
}

KEEP static void recurse(int depth)
{
    depth ? recurse(depth - 1) : twice();
}
static void deep(void)
{
    recurse(300);
}
KEEP static void large_frame(void)
{
    volatile char buffer[200000];
    buffer[0] = 0;
    twice();
}

static inline __attribute__((always_inline)) void inlined_drop(void *block)
{
    RELEASE(block);
}
static void inlined(void)
{
    char *block = make(200);
    inlined_drop(block);
    drop(block);
}

static void overflow(void)
{
    char *block = make(40), *next = malloc(40), *last = malloc(40);
    memset(block, 'A', 100);
    drop(last);
}

static void overflow_own(void)
{
    char *block = make(41);
    memset(block, 'A', 64);
    drop(block);
}
static void overflow_top(void)
{
    char *block = make(60008);
    memset(block, 0xff, 60024);
    make(70000);
}
static void write_after_free(void)
{
    char *block = make(2000);
    make(2000);
    first_drop(block);
    memset(block, 'A', 16);
    make(3000);
}

KEEP static void leak_large(void)
{
    for (volatile int i = 0; i < 3; i++)
        make(1000);
}
KEEP static void leak_small(void)
{
    make(10);
}
static void leaks(void)
{
    leak_small();
    leak_large();
    first_drop(make(5000));
}
static void twice_later(void)
{
    usleep(300000);
    char *block = make(200);
    first_drop(block);
    drop(block);
}
// Says now and then how many of its pairs of calls were slow enough to have been traced.
static void works(void)
{
    enum {
        SLOW_NS = 400
    };
    double lost = 0;
    for (long round = 0;; round++) {
        struct timespec before, after;
        for (volatile int i = 0; i < 2000; i++)
            continue;
        clock_gettime(CLOCK_MONOTONIC, &before);
        first_drop(make(100));
        clock_gettime(CLOCK_MONOTONIC, &after);
        double spent = (after.tv_sec - before.tv_sec) * 1e9 + after.tv_nsec - before.tv_nsec;
        lost += spent > SLOW_NS;
        if (round % 50000 == 0)
            dprintf(1, "%.0f\n", lost);
    }
}
static void usable(void)
{
    char *block = make(9);
    memset(block, 1, malloc_usable_size(block));
    first_drop(block);
}
KEEP static void fill_too_much(char *block, size_t size)
{
    memset(block, 0, size + 1);
}
static void exact_then_over(void)
{
    char *block = make(8);
    memset(block, 0, 8);
    fill_too_much(block, 8);
}
static void grows(void)
{
    for (;; usleep(5000))
        leak_large();
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(twice),
                                                SCENARIO(resize_freed),
                                                SCENARIO(interior),
                                                SCENARIO(deep_interior),
                                                SCENARIO(global),
                                                SCENARIO(local),
                                                SCENARIO(local_in_thread),
                                                SCENARIO(unmapped),
                                                SCENARIO(mapped),
                                                SCENARIO(from_libc),
                                                SCENARIO(two_lives),
                                                SCENARIO(twice_across_fork),
                                                SCENARIO(in_signal_handler),
                                                SCENARIO(deep),
                                                SCENARIO(large_frame),
                                                SCENARIO(inlined),
                                                SCENARIO(overflow),
                                                SCENARIO(overflow_own),
                                                SCENARIO(overflow_top),
                                                SCENARIO(write_after_free),
                                                SCENARIO(leaks),
                                                SCENARIO(grows),
                                                SCENARIO(twice_later),
                                                SCENARIO(works),
                                                SCENARIO(usable),
                                                SCENARIO(exact_then_over),
                                                {0}};
    return run_scenario(scenarios, arguments[1]);
}
