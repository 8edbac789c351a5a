// Correct programs that are hard on a tracer. Each checks its own results.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <atomic>
#include <thread>
#include <vector>

#include "common.h"

static std::atomic<char *> slots[64];
static std::atomic<bool> stop;

// Blocks change hands between threads, so that addresses come back all the time.
KEEP static void trade(unsigned *seed)
{
    size_t size = 16 + rand_r(seed) % 300;
    char *block = (char *)memset(rand_r(seed) % 2 ? malloc(size) : realloc(calloc(1, 8), size), 7, size);
    block = slots[rand_r(seed) % 64].exchange(block);
    CHECK(!block || block[15] == 7);
    free(block);
    delete[] new char[size];
}

static void in_threads(unsigned count, void (*work)(unsigned))
{
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < count; seed++)
        threads.emplace_back(work, seed);
    for (auto &thread : threads)
        thread.join();
}

static void eight_threads()
{
    in_threads(8, [](unsigned seed) {
        for (int i = 0; i < 10000; i++)
            trade(&seed);
    });
}

// If there is a file `rounds`, it grows with the work that is done.
static void until_told()
{
    static int rounds = open("rounds", O_WRONLY | O_APPEND);
    std::thread listener([] {
        getchar();
        stop = true;
    });
    in_threads(4, [](unsigned seed) {
        for (unsigned number = seed, round = 0; !stop; round++) {
            trade(&seed);
            if (!number && round % 64 == 0)
                CHECK(!dlclose(dlopen("libz.so.1", RTLD_NOW)));
            if (round % 16 == 0)
                usleep(100);
            if (round % 64 == 63 && rounds >= 0)
                CHECK(write(rounds, ".", 1) == 1);
        }
    });
    listener.join();
}

// Each child frees what other threads were trading at the fork.
static void forks_among_threads()
{
    in_threads(3, [](unsigned seed) {
        while (seed && !stop) {
            unsigned own = seed;
            for (int i = 0; i < 50; i++)
                trade(&own);
        }
        for (int i = 0; !seed && i < 60; i++) {
            int status;
            if (!fork()) {
                for (auto &slot : slots)
                    free(slot);
                _exit(0);
            }
            CHECK(wait(&status) > 0 && !status);
        }
        stop = true;
    });
}

// Relatives that share one CPU and exit at different times: 30 children, each with 3 of its own.
static void family()
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    for (int child = 0; child < 30; child++) {
        if (fork())
            continue;
        usleep(50000);
        for (int i = 0; i < 3; i++)
            if (!fork()) {
                sched_yield();
                _exit(0);
            }
        for (int i = 0; i < 100; i++) {
            free(malloc(4321));
            sched_yield();
        }
        while (wait(nullptr) > 0)
            continue;
        _exit(0);
    }
    while (wait(nullptr) > 0)
        continue;
}

static ucontext_t outside, inside;
static jmp_buf escape;
static void odd_control_flow()
{
    getcontext(&inside);
    inside.uc_stack = {malloc(65536), 0, 65536};
    makecontext(
        &inside,
        [] {
            for (unsigned seed = 0;; swapcontext(&inside, &outside))
                trade(&seed);
        },
        0);
    std::set_new_handler([] { longjmp(escape, 1); });
    for (static int i; i < 200; i++) {
        swapcontext(&outside, &inside);
        if (!setjmp(escape))
            CHECK(!operator new(1UL << 62));
    }
}

static void under_seccomp()
{
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_brk, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {sizeof(rules) / sizeof(rules[0]), rules};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    for (unsigned seed = 0, i = 0; i < 100; i++)
        trade(&seed);
    _exit(0);
}

// 1 + 2 + ... + 1000 bytes, and a realloc of each tenth block.
KEEP static void counted()
{
    for (int i = 1; i <= 1000; i++) {
        void *block = malloc(i);
        free(i % 10 ? block : realloc(block, 2 * i));
    }
}

// From each call site: hits and misses of the allocator's caches, large blocks, and failures.
KEEP static void down_every_path()
{
    static void *blocks[256];
    unsigned seed = 1;
    for (int i = 0; i < 4000; i++) {
        void **slot = &blocks[rand_r(&seed) % 256];
        int dice = rand_r(&seed) % 100;
        size_t size = dice < 2 ? SIZE_MAX >> dice
                               : rand_r(&seed) % (dice < 4    ? 1 << 21
                                                  : dice < 20 ? 20000
                                                              : 200);
        free(*slot);
        *slot = i % 7 ? malloc(size) : realloc(nullptr, size);
        CHECK(!*slot == (dice < 2));
        if (dice >= 2 && i % 3 == 0)
            delete[] new char[size];
    }
}

static void every_path()
{
    down_every_path();
}

static void every_path_in_a_thread()
{
    std::thread(down_every_path).join();
}

static void one_dlopen()
{
    puts("loading");
    fflush(stdout);
    void *library = dlopen("libtbbmalloc.so.2", RTLD_NOW);
    CHECK(library);
    ((void (*)(void *))dlsym(library, "scalable_free"))(
        ((void *(*)(size_t))dlsym(library, "scalable_malloc"))(100));
    puts("loaded");
}

static void nothing()
{
}

int main(int, char **arguments)
{
    static const scenario scenarios[] = {
        SCENARIO(eight_threads), SCENARIO(until_told),       SCENARIO(forks_among_threads),
        SCENARIO(family),        SCENARIO(odd_control_flow), SCENARIO(under_seccomp),
        SCENARIO(counted),       SCENARIO(every_path),       SCENARIO(every_path_in_a_thread),
        SCENARIO(one_dlopen),    SCENARIO(nothing),          {}};
    return run_scenario(scenarios, arguments[1]);
}
