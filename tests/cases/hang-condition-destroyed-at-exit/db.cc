#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include <unistd.h>

// Its user is supposed to stop the workers first. The destructor does not.
struct CompactionPool {
    std::mutex mutex;
    std::condition_variable wakeup;
    int jobs = 0;

    __attribute__((noinline)) void AwaitJobs()
    {
        std::unique_lock<std::mutex> lock(mutex);
        for (;; --jobs)
            wakeup.wait(lock, [this] { return jobs > 0; });
    }
    __attribute__((noinline)) void StartWorkers()
    {
        for (int i = 0; i < 2; ++i)
            std::thread(&CompactionPool::AwaitJobs, this).detach();
    }
    __attribute__((noinline)) ~CompactionPool()
    {
    }
};

// Wakes now and then, as some thread does in any server.
static void ReportStatistics()
{
    for (;;)
        sleep(1);
}

int main()
{
    static CompactionPool pool;
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
    pool.StartWorkers();
    std::thread(ReportStatistics).detach();
    usleep(300000);
}
