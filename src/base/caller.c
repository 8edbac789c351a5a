#include "base/caller.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static struct credentials sudo_user;
static bool is_under_sudo;
static struct credentials chosen_reader;
static bool has_chosen_reader;
static bool has_been_refused;

static bool read_id(const char *variable, uint32_t *id)
{
    const char *text = getenv(variable);
    long value;
    if (!text || !text_parse_integer(text, 0, UINT32_MAX - 1, &value))
        return false;
    *id = (uint32_t)value;
    return true;
}

void caller_learn_from_environment(void)
{
    uint32_t uid, gid;
    assert(!is_under_sudo);
    if (geteuid() != 0 || !read_id("SUDO_UID", &uid) || !read_id("SUDO_GID", &gid))
        return;
    is_under_sudo = uid != 0;
    if (is_under_sudo)
        sudo_user = credentials_of_user(uid, gid);
}

const struct credentials *caller_credentials(void)
{
    return is_under_sudo ? &sudo_user : NULL;
}

void caller_note_refusal(void)
{
    has_been_refused = true;
}

bool caller_needs_root(void)
{
    return has_been_refused && geteuid() != 0;
}

const struct credentials *caller_reader(void)
{
    if (has_chosen_reader)
        return &chosen_reader;
    return is_under_sudo ? &sudo_user : &credentials_of_nobody;
}

bool caller_choose_reader(const char *user)
{
    long id;
    const struct passwd *account = getpwnam(user);
    if (!account && text_parse_integer(user, 0, UINT32_MAX - 1, &id))
        account = getpwuid((uid_t)id);
    if (!account) {
        log_error("there is no user %s; give --user root, or another name from /etc/passwd", user);
        return false;
    }
    assert(!has_chosen_reader);
    chosen_reader = credentials_of_user(account->pw_uid, account->pw_gid);
    has_chosen_reader = true;
    return true;
}

static bool is_numbered_entry(const char *path, const char *directory)
{
    long number;
    return text_starts_with(path, directory) &&
           text_parse_integer(path + strlen(directory), 0, INT32_MAX, &number);
}

/* Such a path passes through no directory of the caller's. What it leads to has been handed to us, but may
 * belong to root: sudo makes a terminal of its own, and the agent makes pipes for its workers. */
static bool names_our_descriptor(const char *path)
{
    if (!strcmp(path, "/dev/stdin") || !strcmp(path, "/dev/stdout") || !strcmp(path, "/dev/stderr"))
        return true;
    return is_numbered_entry(path, "/dev/fd/") || is_numbered_entry(path, "/proc/self/fd/");
}

static const struct credentials *credentials_for(const char *path)
{
    return names_our_descriptor(path) ? NULL : caller_credentials();
}

int caller_open_output(const char *path, int flags, mode_t mode)
{
    struct saved_credentials saved;
    int fd = -1;
    assert(!(flags & O_TRUNC));
    if (credentials_assume(credentials_for(path), &saved))
        fd = open(path, flags | O_CREAT | O_CLOEXEC | O_NOCTTY, mode);
    credentials_restore(&saved);
    return fd;
}

bool caller_rename(const char *from, const char *to)
{
    struct saved_credentials saved;
    bool is_done = credentials_assume(caller_credentials(), &saved) && rename(from, to) == 0;
    credentials_restore(&saved);
    return is_done;
}

bool caller_remove(const char *path)
{
    struct saved_credentials saved;
    bool is_done = credentials_assume(caller_credentials(), &saved) && unlink(path) == 0;
    credentials_restore(&saved);
    return is_done;
}

const char *caller_explain_refusal(int error)
{
    if (!is_under_sudo || (error != EACCES && error != EPERM))
        return "";
    return " (under sudo it is opened with your own rights; `sudo env -u SUDO_UID heapwarden` uses root's)";
}

bool caller_read_lines(const char *path, line_reader *take, void *context)
{
    struct saved_credentials saved;
    size_t size = 0;
    char *text = NULL;
    if (credentials_assume(credentials_for(path), &saved))
        text = file_read(path, MAX_TYPED_FILE_SIZE, &size);
    credentials_restore(&saved);
    if (!text) {
        log_error("cannot read %s: %s; give a text file of at most 1 MiB%s", path, strerror(errno),
                  caller_explain_refusal(errno));
        return false;
    }
    bool ok = text_read_lines(path, text, size, take, context);
    free(text);
    return ok;
}
