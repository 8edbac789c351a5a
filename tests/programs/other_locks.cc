// Waits on locks that record no owner. The argument names one.
#include <cstdio>
#include <string>
#include <thread>

#include <absl/synchronization/mutex.h>
#include <absl/synchronization/notification.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

absl::Mutex accounts, rates, jobs;
absl::CondVar has_job;
absl::Notification has_accounts, has_rates, never;
int own_lock = 7;

__attribute__((noinline)) void Transfer()
{
    absl::MutexLock first(&accounts);
    has_accounts.Notify();
    has_rates.WaitForNotification();
    absl::MutexLock second(&rates);
}

__attribute__((noinline)) void Revalue()
{
    absl::MutexLock first(&rates);
    has_rates.Notify();
    has_accounts.WaitForNotification();
    absl::MutexLock second(&accounts);
}

__attribute__((noinline)) void AwaitJob()
{
    absl::MutexLock lock(&jobs);
    has_job.Wait(&jobs);
}

__attribute__((noinline)) void TakeOwnLock()
{
    for (;;)
        syscall(SYS_futex, &own_lock, FUTEX_WAIT_PRIVATE, own_lock, nullptr);
}

int main(int, char **argv)
{
    std::string name = argv[1];
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
    if (name == "own_lock") {
        std::thread(TakeOwnLock).detach();
        std::thread(TakeOwnLock).join();
    }
    std::thread(AwaitJob).detach();
    if (name == "both_orders") {
        std::thread(Transfer).detach();
        std::thread(Revalue).detach();
    }
    never.WaitForNotification();
}
