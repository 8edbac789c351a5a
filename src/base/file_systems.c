#include "base/file_systems.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

#define PATIENCE (2 * SECOND)
/* Once a file system is known to be silent, many paths may lead into it, and each would cost the full wait.
 */
#define SHORT_PATIENCE (100 * MILLISECOND)
#define MAX_EXTENSIONS 10
#define ANSWER_KEPT (10 * SECOND)
#define SILENCE_KEPT (60 * SECOND)
#define CHILD_STACK_SIZE 65536
/* With so many children stuck, no more are started, and what would have been asked counts as silent. */
#define MAX_STUCK_CHILDREN 64

struct question {
    int root;
    const char *path;
    int pipe; /* the child's end, which closes when it exits */
};

/* The child shares our memory, so its stack stays until it has been reaped. */
struct child {
    pid_t pid;
    char *stack;
};

struct verdict {
    uint64_t device;
    uint64_t expires_at;
    bool answers;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the next three */
static VEC(struct verdict) verdicts;
static VEC(struct child) stuck_children;
static uint64_t silence_expires_at;

bool device_may_be_remote(uint64_t device)
{
    return major(device) == 0;
}

static int locate(int root, const char *path, uint64_t resolve)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
    if (root >= 0)
        how.resolve |= RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
    return (int)syscall(SYS_openat2, root < 0 ? AT_FDCWD : root, path, &how, sizeof(how));
}

static void close_all_but(int first, int second)
{
    int kept[] = {MIN(first, second), MAX(first, second)};
    int from = 0;
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (kept[i] > from)
            syscall(SYS_close_range, from, kept[i] - 1, 0);
        from = kept[i] + 1;
    }
    syscall(SYS_close_range, from, ~0U, 0);
}

/* Runs in the child, on the caller's thread variables, so it makes only plain system calls. No cache answers
 * statfs(). */
static int ask(void *context)
{
    struct question question = *(struct question *)context;
    close_all_but(question.root, question.pipe);
    struct statfs status;
    fstatfs(locate(question.root, question.path, 0), &status);
    return 0;
}

static bool reap(const struct child *child, int options)
{
    if (TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, __WCLONE | options)) == 0)
        return false;
    free(child->stack);
    return true;
}

static void reap_stuck_children(void)
{
    for (size_t i = stuck_children.count; i--;)
        if (reap(&stuck_children.items[i], WNOHANG))
            vec_remove(&stuck_children, &stuck_children.items[i]);
}

/* The child sends no SIGCHLD and runs none of our handlers, so the rest of the program never hears of it. */
static struct child start_child(struct question *question)
{
    struct child child = {.stack = must_alloc(CHILD_STACK_SIZE)};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    child.pid = clone(ask, child.stack + CHILD_STACK_SIZE, CLONE_VM, question);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child;
}

static bool closes_in_time(int pipe, uint64_t patience)
{
    struct pollfd end = {.fd = pipe, .events = POLLIN};
    uint64_t deadline = clock_now() + patience;
    for (uint64_t now = clock_now(); now < deadline; now = clock_now())
        if (poll(&end, 1, (int)((deadline - now) / MILLISECOND) + 1) > 0)
            return true;
    return false;
}

static bool is_runnable(pid_t pid)
{
    char *text = proc_read((uint32_t)pid, "stat", NULL);
    const char *after_name = text ? strrchr(text, ')') : NULL;
    bool is_in_state_r = after_name && text_starts_with(after_name, ") R");
    free(text);
    return is_in_state_r;
}

/* A child that has had no processor says nothing about the file system. */
static bool exits_in_time(pid_t child, int pipe, uint64_t patience)
{
    for (int i = 0; i < MAX_EXTENSIONS; i++) {
        if (closes_in_time(pipe, patience))
            return true;
        if (!is_runnable(child))
            break;
    }
    return closes_in_time(pipe, MILLISECOND);
}

/* The lock must be held. */
static bool ask_in_child(int root, const char *path, uint64_t patience)
{
    reap_stuck_children();
    if (stuck_children.count >= MAX_STUCK_CHILDREN)
        return false;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true;
    struct question question = {root, path, ends[1]};
    struct child child = start_child(&question);
    close(ends[1]);
    bool answers = exits_in_time(child.pid, ends[0], patience);
    close(ends[0]);
    if (child.pid < 0) {
        free(child.stack);
    } else if (answers) {
        reap(&child, 0);
    } else {
        kill(child.pid, SIGKILL);
        vec_push(&stuck_children, child);
        silence_expires_at = clock_now() + SILENCE_KEPT;
    }
    return answers;
}

static const struct verdict *find_verdict(uint64_t device)
{
    uint64_t now = clock_now();
    for (size_t i = verdicts.count; i--;) {
        if (verdicts.items[i].expires_at <= now)
            vec_remove(&verdicts, &verdicts.items[i]);
        else if (verdicts.items[i].device == device)
            return &verdicts.items[i];
    }
    return NULL;
}

bool file_system_answers(uint64_t device, int root, const char *path)
{
    if (!device_may_be_remote(device))
        return true;
    pthread_mutex_lock(&lock);
    const struct verdict *known = find_verdict(device);
    bool answers = known ? known->answers : ask_in_child(root, path, PATIENCE);
    uint64_t kept_for = answers ? ANSWER_KEPT : SILENCE_KEPT;
    if (!known)
        vec_push(&verdicts, (struct verdict){device, clock_now() + kept_for, answers});
    pthread_mutex_unlock(&lock);
    return answers;
}

/* Returns false unless the kernel's caches alone lead to the file. Before Linux 5.12 it cannot be asked. */
static bool find_cached_device(int root, const char *path, uint64_t *device)
{
    struct statx status;
    int location = locate(root, path, RESOLVE_CACHED);
    bool is_found = location >= 0 && !statx(location, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status);
    file_close(location);
    if (is_found)
        *device = makedev(status.stx_dev_major, status.stx_dev_minor);
    return is_found;
}

bool file_path_answers(int root, const char *path)
{
    uint64_t device;
    if (find_cached_device(root, path, &device))
        return file_system_answers(device, root, path);
    pthread_mutex_lock(&lock);
    bool answers = ask_in_child(root, path, clock_now() < silence_expires_at ? SHORT_PATIENCE : PATIENCE);
    pthread_mutex_unlock(&lock);
    return answers;
}
