#include "cli/child.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/options.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* Returns 0 if the file can be executed, and otherwise an errno that says why not. */
static int check_program(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || access(path, X_OK) != 0)
        return errno;
    return S_ISREG(status.st_mode) ? 0 : EACCES;
}

/* Searches PATH as a shell does. Returns 0 and sets `*found`, from malloc, or returns an errno. */
static int search_path(const char *name, char **found)
{
    const char *path = getenv("PATH");
    char *directories = must_copy(path ? path : DEFAULT_PATH);
    char *rest = directories;
    int error = ENOENT;
    for (const char *directory; error && (directory = strsep(&rest, ":"));) {
        /* An empty entry stands for the current directory. */
        char *candidate = must_format("%s/%s", *directory ? directory : ".", name);
        int result = check_program(candidate);
        if (result == 0)
            *found = candidate;
        else
            free(candidate);
        /* A file that may not be executed explains more than the directories that lack one. */
        if (result == 0 || result == EACCES)
            error = result;
    }
    free(directories);
    return error;
}

int child_find_program(const char *name, char **found)
{
    if (!*name)
        return ENOENT;
    if (!strchr(name, '/'))
        return search_path(name, found);
    *found = must_copy(name);
    return check_program(name);
}

/* Logs the errno, and returns the exit status that a shell has for it. */
static int report_exec_failure(const char *name, int error)
{
    if (error == ENOENT) {
        log_error("cannot run %s: %s; check its name, PATH and interpreter", name, strerror(error));
        return EXIT_NOT_FOUND;
    }
    log_error("cannot run %s: %s; check that it is an executable file", name, strerror(error));
    return EXIT_NOT_EXECUTABLE;
}

static bool switch_to_account(const struct passwd *account)
{
    if (initgroups(account->pw_name, account->pw_gid) || setgid(account->pw_gid) || setuid(account->pw_uid)) {
        log_error("cannot become %s: %s; run as root, or leave out --user", account->pw_name,
                  strerror(errno));
        return false;
    }
    return !setenv("HOME", account->pw_dir, true) && !setenv("USER", account->pw_name, true) &&
           !setenv("LOGNAME", account->pw_name, true);
}

/* The child sends one byte when it is ready, and the parent one to release it. */
static bool send_byte(int socket)
{
    return send(socket, "", 1, MSG_NOSIGNAL) == 1;
}

static bool receive_byte(int socket)
{
    char byte;
    return TEMP_FAILURE_RETRY(read(socket, &byte, 1)) == 1;
}

struct inherited_state inherited_state_read(void)
{
    struct inherited_state state = {.niceness = getpriority(PRIO_PROCESS, 0)};
    getrlimit(RLIMIT_NOFILE, &state.open_files);
    sigprocmask(SIG_BLOCK, NULL, &state.blocked_signals);
    sigemptyset(&state.ignored_signals);
    for (int number = 1; number < SIGRTMIN; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&state.ignored_signals, number);
    }
    return state;
}

/* All but the mask of signals. */
static void restore_inherited_state(const struct inherited_state *state)
{
    setpriority(PRIO_PROCESS, 0, state->niceness);
    setrlimit(RLIMIT_NOFILE, &state->open_files);
    /* Setting an action can discard a pending signal, so only those are set that the tracer changes. */
    static const int changed[] = {SIGCHLD, SIGPIPE, SIGXFSZ};
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        signal(changed[i], sigismember(&state->ignored_signals, changed[i]) ? SIG_IGN : SIG_DFL);
}

/* The child's whole life. A signal that comes while it waits stays pending until just before the exec. */
static _Noreturn void exec_when_released(const struct child *child, char **arguments,
                                         const struct passwd *account,
                                         const struct inherited_state *inherited)
{
    restore_inherited_state(inherited);
    bool changes_user = account && account->pw_uid != geteuid();
    if (changes_user && !switch_to_account(account))
        _exit(EXIT_RUN_FAILED);
    if (!send_byte(child->socket) || !receive_byte(child->socket))
        _exit(EXIT_RUN_FAILED);
    sigprocmask(SIG_SETMASK, &inherited->blocked_signals, NULL);
    execvp(child->program, arguments);
    _exit(report_exec_failure(arguments[0], errno));
}

/* `user` is a name or a number. */
static const struct passwd *find_account(const char *user)
{
    const struct passwd *account = getpwnam(user);
    long id;
    if (!account && text_parse_integer(user, 0, UINT32_MAX - 1, &id))
        account = getpwuid((uid_t)id);
    return account;
}

/* Returns false, with the cause in errno, if there is no child. */
static bool fork_child(struct child *child, char **arguments, const struct passwd *account,
                       const struct inherited_state *inherited)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    int parent_end = ends[0], child_end = ends[1];

    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    child->pid = fork();
    if (child->pid == 0) {
        close(parent_end);
        child->socket = child_end;
        exec_when_released(child, arguments, account, inherited);
    }
    close(child_end);
    if (child->pid < 0) {
        close(parent_end);
        return false;
    }
    child->socket = parent_end;
    /* If our own parent left it ignored, the kernel would reap the child and discard its status. */
    signal(SIGCHLD, SIG_DFL);
    return true;
}

int child_start(struct child *child, char **arguments, const char *user,
                const struct inherited_state *inherited)
{
    *child = (struct child){.pid = -1, .socket = -1};
    if (!user && geteuid() == 0)
        user = getenv("SUDO_USER");
    const struct passwd *account = user ? find_account(user) : NULL;
    if (user && !account) {
        log_error("there is no user %s; give --user root, or another name from /etc/passwd", user);
        return EXIT_RUN_FAILED;
    }
    int error = child_find_program(arguments[0], &child->program);
    if (error)
        return report_exec_failure(arguments[0], error);
    if (!fork_child(child, arguments, account, inherited)) {
        log_error("cannot start %s: %s; raise the limits on processes and open files", arguments[0],
                  strerror(errno));
        return EXIT_RUN_FAILED;
    }
    return receive_byte(child->socket) ? 0 : EXIT_RUN_FAILED;
}

void child_release(struct child *child)
{
    assert(child->socket >= 0);
    send_byte(child->socket);
    close(child->socket);
    child->socket = -1;
}

void child_free(struct child *child)
{
    if (child->socket >= 0) {
        /* A helper that was forked later may have a copy of the socket, so closing ours is not enough. */
        shutdown(child->socket, SHUT_RDWR);
        close(child->socket);
        waitpid(child->pid, NULL, 0);
    }
    free(child->program);
}
