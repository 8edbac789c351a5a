#include "base/sandbox.h"

#include <errno.h>
#include <grp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/credentials.h"
#include "base/files.h"

/* Of the environment the helper gets only what it may need to find its libraries. */
static bool spawn(const char *argument, int socket, int *pid)
{
    const char *library_path = getenv("LD_LIBRARY_PATH");
    char *environment[] = {library_path ? must_format("LD_LIBRARY_PATH=%s", library_path) : NULL, NULL};
    char *arguments[] = {"heapwarden", (char *)argument, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, SANDBOX_SOCKET);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int error = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    free(environment[0]);
    return !error;
}

int sandbox_start(const char *argument, int *pid)
{
    int ends[2];
    if (descriptor_checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)))
        return -1;
    bool has_started = spawn(argument, ends[1], pid);
    close(ends[1]);
    if (has_started)
        return ends[0];
    close(ends[0]);
    return -1;
}

/* A tracer without CAP_SETUID and CAP_SETGID cannot change its user, nor can one in a user namespace that has
 * no such user. That is no failure: the filter still keeps the helper from every file. */
static bool become_nobody_if_possible(void)
{
    if (setgroups(0, NULL) || setresgid(NOBODY_ID, NOBODY_ID, NOBODY_ID))
        return true;
    return !setresuid(NOBODY_ID, NOBODY_ID, NOBODY_ID) || errno == EPERM || errno == EINVAL;
}

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return !syscall(SYS_capset, &header, none);
}

static bool limit_memory(uint64_t limit)
{
    struct rlimit memory;
    if (getrlimit(RLIMIT_AS, &memory))
        return false;
    memory.rlim_cur = memory.rlim_max = MIN(memory.rlim_cur, limit);
    return !setrlimit(RLIMIT_AS, &memory);
}

bool sandbox_give_up_privileges(uint64_t memory_limit)
{
    /* Schedulers send signals to every process of a job, and those are meant for the target. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (close_range(SANDBOX_SOCKET + 1, ~0U, 0) || chdir("/"))
        return false;
    if (!become_nobody_if_possible() || !limit_memory(memory_limit) || !drop_capabilities())
        return false;
    /* Other processes of nobody's must not be able to read what we are given. */
    return !prctl(PR_SET_DUMPABLE, 0);
}

bool sandbox_restrict_system_calls(bool (*add_rules)(scmp_filter_ctx filter), int error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(error));
    if (!filter)
        return false;
    bool ok = !seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) &&
              add_rules(filter) && !seccomp_load(filter);
    seccomp_release(filter);
    return ok;
}
