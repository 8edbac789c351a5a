// std::call_once, for a C++ library that does not build it on pthread_once.
#include <mutex>
#include <sys/wait.h>
#include <thread>

#include "common.h"

std::once_flag flag;
std::mutex lock;

static void forks()
{
    std::thread(pause).detach();
    std::call_once(flag, [] {
        if (!fork())
            _exit(0);
        wait(nullptr);
    });
}

static void both_orders()
{
    lock.lock();
    std::thread([] { std::call_once(flag, [] { lock.lock(); }); }).detach();
    usleep(200000);
    std::call_once(flag, [] {});
}

int main(int, char **arguments)
{
    static const scenario scenarios[] = {SCENARIO(forks), SCENARIO(both_orders), {}};
    return run_scenario(scenarios, arguments[1]);
}
