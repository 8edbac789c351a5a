// Hangs, forks inside initializers, and correct programs that look like them.
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common.h"

extern "C" void pool_start(), pool_use(), pool_crash();

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void start(void (*work)())
{
    std::thread(work).detach();
    usleep(100000);
}
KEEP static void idle()
{
    for (;;)
        pause();
}
KEEP static void fork_and_wait(void (*in_child)())
{
    pid_t child = fork();
    if (!child) {
        in_child();
        _exit(0);
    }
    waitpid(child, nullptr, 0);
}
static void nothing()
{
}

KEEP static void lock_first()
{
    pthread_mutex_lock(&first);
}
KEEP static void hold_first()
{
    lock_first();
    idle();
}
KEEP static void backwards()
{
    pthread_mutex_lock(&second);
    lock_first();
}
static void lock_order()
{
    start(idle);
    start(idle);
    lock_first();
    start(backwards);
    pthread_mutex_lock(&second);
}
static void relock()
{
    lock_first();
    lock_first();
}
static void join_holding()
{
    start(idle);
    lock_first();
    std::thread(lock_first).join();
}
KEEP static void write_then_lock()
{
    pthread_rwlock_wrlock(&table);
    lock_first();
}
static void rwlock_order()
{
    start(idle);
    lock_first();
    start(write_then_lock);
    pthread_rwlock_rdlock(&table);
}
KEEP static void use_once()
{
    pthread_once(&once, lock_first);
}
static void once_order()
{
    start(idle);
    lock_first();
    start(use_once);
    use_once();
}
KEEP static void use_static()
{
    static int value = (lock_first(), getpid());
    CHECK(value);
}
static void guard_order()
{
    start(idle);
    lock_first();
    start(use_static);
    use_static();
}

static void (*constructor_work)();
extern "C" void in_constructor()
{
    constructor_work();
}
KEEP static void load_plugin()
{
    CHECK(dlopen("libplugin.so", RTLD_NOW));
}
static void loader_order()
{
    start(idle);
    constructor_work = lock_first;
    lock_first();
    start(load_plugin);
    load_plugin();
}

static void child_mutex()
{
    start(hold_first);
    fork_and_wait(lock_first);
}
KEEP static void hold_table()
{
    pthread_rwlock_rdlock(&table);
    idle();
}
KEEP static void write_table()
{
    pthread_rwlock_wrlock(&table);
}
static void child_rwlock()
{
    start(hold_table);
    fork_and_wait(write_table);
}
KEEP static int never_ready()
{
    idle();
    return 1;
}
KEEP static void use_slow_static()
{
    static int value = never_ready();
    CHECK(value);
}
static void child_guard()
{
    start(use_slow_static);
    fork_and_wait(use_slow_static);
}
static void child_pool()
{
    pool_start();
    usleep(100000);
    fork_and_wait(pool_use);
}
static void child_crash()
{
    pool_start();
    usleep(100000);
    fork_and_wait(pool_crash);
}
KEEP static void crash_here()
{
    *(volatile int *)8 = 1;
}
static void unrelated_crash()
{
    pool_start();
    start(idle);
    fork_and_wait(crash_here);
}

KEEP static void spin_handler()
{
    for (volatile bool done = false; !done;)
        continue;
}
static void prepare_blocks()
{
    pthread_atfork(lock_first, nullptr, nullptr);
    start(hold_first);
    fork_and_wait(nothing);
}
KEEP static void polling_handler()
{
    for (volatile bool done = false; !done;)
        usleep(1000);
}
static void prepare_polls()
{
    pthread_atfork(polling_handler, nullptr, nullptr);
    fork_and_wait(nothing);
}
static void prepare_spins()
{
    pthread_atfork(spin_handler, nullptr, nullptr);
    fork_and_wait(nothing);
}
static void child_handler_spins()
{
    pthread_atfork(nullptr, nullptr, spin_handler);
    fork_and_wait(nothing);
}

KEEP static void forking_routine()
{
    fork_and_wait(nothing);
}
static void fork_in_own_once()
{
    start(idle);
    pthread_once(&once, forking_routine);
}
static void fork_in_own_once_and_stay()
{
    fork_in_own_once();
    idle();
}
static void fork_in_own_static()
{
    start(idle);
    static int value = (forking_routine(), getpid());
    CHECK(value);
}
static void fork_in_constructor()
{
    start(idle);
    constructor_work = forking_routine;
    load_plugin();
}
KEEP static void use_slow_once()
{
    pthread_once(&once, idle);
}
static void fork_during_once()
{
    start(use_slow_once);
    forking_routine();
}
static void fork_during_constructor()
{
    constructor_work = idle;
    start(load_plugin);
    forking_routine();
    _exit(0);
}

static void fork_in_once_alone()
{
    pthread_once(&once, forking_routine);
}
static void spawn_in_once()
{
    start(idle);
    pthread_once(&once, [] {
        pid_t child;
        char *arguments[] = {(char *)"true", nullptr};
        CHECK(!posix_spawnp(&child, "true", nullptr, nullptr, arguments, environ) &&
              waitpid(child, nullptr, 0) == child && !system("true"));
    });
}
// How long the correct programs below look as if they hung.
static unsigned idle_seconds()
{
    const char *given = getenv("IDLE_SECONDS");
    return given ? atoi(given) : 2;
}
static void slow_holder()
{
    start([] {
        lock_first();
        sleep(idle_seconds());
        pthread_mutex_unlock(&first);
    });
    lock_first();
}
KEEP static void wait_for_work()
{
    static std::mutex lock;
    static std::condition_variable work;
    std::unique_lock<std::mutex> held(lock);
    work.wait(held, [] { return false; });
}
static void idle_child()
{
    start(idle);
    fork_and_wait([] {
        alarm(idle_seconds());
        wait_for_work();
    });
}
// The child starts a pool of its own, then waits for something that has no part in it.
static void idle_child_with_own_pool()
{
    pool_start();
    fork_and_wait([] {
        static sem_t woken;
        sem_init(&woken, 0, 0);
        pool_start();
        signal(SIGALRM, [](int) { sem_post(&woken); });
        alarm(idle_seconds());
        while (sem_wait(&woken))
            continue;
    });
}

static void idle_pool()
{
    for (int i = 0; i < 3; i++)
        start(wait_for_work);
    sleep(idle_seconds());
    _exit(0);
}
static void shared_mutex()
{
    auto *shared =
        (pthread_mutex_t *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(shared, &attributes);
    pthread_mutex_lock(shared);
    start(idle);
    if (!fork())
        _exit(pthread_mutex_lock(shared));
    sleep(idle_seconds());
    pthread_mutex_unlock(shared);
    wait(nullptr);
}
static void forks_all_day()
{
    pthread_atfork([] { usleep(20000); }, nullptr, nullptr);
    for (unsigned i = 0; i < 40 * idle_seconds(); i++)
        fork_and_wait(nothing);
}

static void slow_holder_that_stays()
{
    slow_holder();
    pause();
}

int main(int, char **arguments)
{
    static const scenario scenarios[] = {SCENARIO(lock_order),
                                         SCENARIO(relock),
                                         SCENARIO(join_holding),
                                         SCENARIO(rwlock_order),
                                         SCENARIO(once_order),
                                         SCENARIO(guard_order),
                                         SCENARIO(loader_order),
                                         SCENARIO(child_mutex),
                                         SCENARIO(child_rwlock),
                                         SCENARIO(child_guard),
                                         SCENARIO(child_pool),
                                         SCENARIO(child_crash),
                                         SCENARIO(unrelated_crash),
                                         SCENARIO(prepare_blocks),
                                         SCENARIO(prepare_polls),
                                         SCENARIO(prepare_spins),
                                         SCENARIO(child_handler_spins),
                                         SCENARIO(fork_in_own_once),
                                         SCENARIO(fork_in_own_once_and_stay),
                                         SCENARIO(fork_in_own_static),
                                         SCENARIO(fork_in_constructor),
                                         SCENARIO(fork_during_once),
                                         SCENARIO(fork_during_constructor),
                                         SCENARIO(fork_in_once_alone),
                                         SCENARIO(spawn_in_once),
                                         SCENARIO(slow_holder),
                                         SCENARIO(slow_holder_that_stays),
                                         SCENARIO(idle_child),
                                         SCENARIO(idle_pool),
                                         SCENARIO(idle_child_with_own_pool),
                                         SCENARIO(shared_mutex),
                                         SCENARIO(forks_all_day),
                                         {}};
    return run_scenario(scenarios, arguments[1]);
}
