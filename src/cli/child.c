#include "cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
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

/* 0, or why the file cannot be run. */
static int check_program(const char *path)
{
    struct stat status;
    if (stat(path, &status) || access(path, X_OK))
        return errno;
    return S_ISREG(status.st_mode) ? 0 : EACCES;
}

static int find_program(const char *name, char **found)
{
    const char *directories = getenv("PATH");
    directories = directories ? directories : DEFAULT_PATH;
    if (strchr(name, '/'))
        return check_program(*found = must_copy(name));
    int error = ENOENT;
    for (size_t length; *name; directories += length + 1) {
        length = strcspn(directories, ":");
        free(*found);
        *found = length ? must_format("%.*s/%s", (int)length, directories, name) : must_format("./%s", name);
        int result = check_program(*found);
        error = !result || result == EACCES ? result : error;
        if (!result || !directories[length])
            break;
    }
    return error;
}

static int report_exec_failure(const char *name, int error)
{
    log_error("cannot run %s: %s; %s", name, strerror(error),
              error == ENOENT ? "check its name, PATH and interpreter"
                              : "check that it is an executable file");
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

static bool become(const struct passwd *account)
{
    if (initgroups(account->pw_name, account->pw_gid) || setgid(account->pw_gid) || setuid(account->pw_uid)) {
        log_error("cannot become %s: %s; run as root, or leave out --user", account->pw_name,
                  strerror(errno));
        return false;
    }
    return !setenv("HOME", account->pw_dir, true) && !setenv("USER", account->pw_name, true) &&
           !setenv("LOGNAME", account->pw_name, true);
}

static _Noreturn void be_child(const struct child *child, char **arguments, const struct passwd *account)
{
    char byte = 0;
    if ((account && account->pw_uid != geteuid() && !become(account)) || write(child->gate, &byte, 1) != 1 ||
        TEMP_FAILURE_RETRY(read(child->gate, &byte, 1)) != 1)
        _exit(EXIT_RUN_FAILED);
    execvp(child->program, arguments);
    _exit(report_exec_failure(arguments[0], errno));
}

static const struct passwd *find_account(const char *user)
{
    long id;
    const struct passwd *account = getpwnam(user);
    return !account && text_parse_integer(user, 0, UINT32_MAX - 1, &id) ? getpwuid((uid_t)id) : account;
}

int child_start(struct child *child, char **arguments, const char *user)
{
    *child = (struct child){.pid = -1, .gate = -1};
    if (!user && !geteuid())
        user = getenv("SUDO_USER");
    const struct passwd *account = user ? find_account(user) : NULL;
    if (user && !account) {
        log_error("there is no user %s; give --user root, or another name from /etc/passwd", user);
        return EXIT_RUN_FAILED;
    }
    int error = find_program(arguments[0], &child->program), ends[2];
    if (error)
        return report_exec_failure(arguments[0], error);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (child->pid = fork()) < 0) {
        log_error("cannot start %s: %s; raise the limits on processes and open files", arguments[0],
                  strerror(errno));
        return EXIT_RUN_FAILED;
    }
    child->gate = ends[!child->pid];
    close(ends[child->pid != 0]);
    if (!child->pid)
        be_child(child, arguments, account);
    char byte;
    return TEMP_FAILURE_RETRY(read(child->gate, &byte, 1)) == 1 ? 0 : EXIT_RUN_FAILED;
}

void child_release(struct child *child)
{
    send(child->gate, "", 1, MSG_NOSIGNAL);
    file_close(child->gate);
    child->gate = -1;
}

void child_free(struct child *child)
{
    if (child->gate >= 0) {
        shutdown(child->gate, SHUT_RDWR);
        close(child->gate);
        waitpid(child->pid, NULL, 0);
    }
    free(child->program);
}
