#include "base/credentials.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fatal.h"
#include "base/files.h"

#define READ_ALL_CAPABILITIES (1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_DAC_READ_SEARCH)
#define UNCHANGED_ID (-1)

const struct credentials credentials_of_nobody = {.uid = NOBODY_ID, .gid = NOBODY_ID};

struct credentials credentials_of_user(uint32_t uid, uint32_t gid)
{
    struct credentials user = {.uid = uid, .gid = gid, .may_read_all = uid == 0};
    const struct passwd *account = getpwuid(uid);
    if (!account)
        return user;
    char *name = must_copy(account->pw_name);
    int count = 1;
    /* A call that has too little room says how much it needs. */
    do
        vec_reserve(&user.groups, (size_t)count);
    while (getgrouplist(name, gid, user.groups.items, &count) < 0);
    user.groups.count = (size_t)count;
    free(name);
    return user;
}

/* The text behind a label of /proc/PID/status, or NULL. */
static char *status_field(char *status, const char *label)
{
    char *line = strstr(status, label);
    return line ? line + strlen(label) : NULL;
}

static u32_vec parse_groups(char *list)
{
    u32_vec groups = {0};
    for (;;) {
        list += strspn(list, " \t");
        if (*list < '0' || *list > '9')
            return groups;
        vec_push(&groups, (uint32_t)strtoul(list, &list, 10));
    }
}

/* Anyone can have all capabilities in a user namespace of their own, where they mean nothing to us. */
static bool shares_our_user_namespace(uint32_t pid)
{
    struct stat ours, theirs;
    if (stat("/proc/self/ns/user", &ours))
        return errno == ENOENT; /* The kernel has no user namespaces. */
    char *path = must_format("/proc/%u/ns/user", pid);
    bool is_shared = !stat(path, &theirs) && theirs.st_ino == ours.st_ino;
    free(path);
    return is_shared;
}

bool credentials_of_process(uint32_t pid, struct credentials *credentials)
{
    char *status = proc_read(pid, "status", NULL);
    if (!status)
        return false;
    char *uids = status_field(status, "\nUid:"), *gids = status_field(status, "\nGid:");
    char *groups = status_field(status, "\nGroups:"), *capabilities = status_field(status, "\nCapEff:");
    bool is_complete = uids && gids && groups && capabilities;
    if (is_complete) {
        /* The real id comes first on its line. */
        *credentials = (struct credentials){.uid = (uint32_t)strtoul(uids, NULL, 10),
                                            .gid = (uint32_t)strtoul(gids, NULL, 10),
                                            .groups = parse_groups(groups)};
        bool has_capability = strtoull(capabilities, NULL, 16) & READ_ALL_CAPABILITIES;
        credentials->may_read_all = credentials->uid == 0 && has_capability && shares_our_user_namespace(pid);
    }
    free(status);
    return is_complete;
}

struct credentials credentials_copy(const struct credentials *credentials)
{
    struct credentials copy = {credentials->uid, credentials->gid, .may_read_all = credentials->may_read_all};
    vec_append(&copy.groups, &credentials->groups);
    return copy;
}

static bool have_same_groups(const struct credentials *a, const struct credentials *b)
{
    if (a->groups.count != b->groups.count)
        return false;
    return !a->groups.count || !memcmp(a->groups.items, b->groups.items, a->groups.count * sizeof(gid_t));
}

bool credentials_equal(const struct credentials *a, const struct credentials *b)
{
    bool have_same_ids = a->uid == b->uid && a->gid == b->gid;
    return have_same_ids && a->may_read_all == b->may_read_all && have_same_groups(a, b);
}

void credentials_free(struct credentials *credentials)
{
    vec_free(&credentials->groups);
}

static struct credentials credentials_of_this_thread(void)
{
    struct credentials own = {.uid = geteuid(), .gid = getegid()};
    int count = getgroups(0, NULL);
    if (count > 0) {
        vec_reserve(&own.groups, (size_t)count);
        count = getgroups(count, own.groups.items);
        own.groups.count = (size_t)MAX(count, 0);
    }
    return own;
}

/* The functions below make the system calls themselves, because libc's wrappers change every thread. They set
 * the effective ids and not just the file system ids, since /proc/sys and others go by the effective ones. */
static bool set_user(uint32_t uid)
{
    return !syscall(SYS_setresuid, UNCHANGED_ID, uid, UNCHANGED_ID);
}

static bool set_groups(const struct credentials *wanted)
{
    struct credentials now = credentials_of_this_thread();
    bool has_them = have_same_groups(&now, wanted);
    credentials_free(&now);
    if (!has_them && syscall(SYS_setgroups, wanted->groups.count, wanted->groups.items))
        return false;
    return !syscall(SYS_setresgid, UNCHANGED_ID, wanted->gid, UNCHANGED_ID);
}

/* `call` is SYS_capget or SYS_capset. */
static bool transfer_capabilities(long call, struct __user_cap_data_struct *capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    return !syscall(call, &header, capabilities);
}

static bool suspend_capabilities(const struct saved_credentials *saved)
{
    struct __user_cap_data_struct suspended[_LINUX_CAPABILITY_U32S_3];
    for (size_t i = 0; i < COUNT_OF(suspended); i++) {
        suspended[i] = saved->capabilities[i];
        suspended[i].effective = 0;
    }
    return transfer_capabilities(SYS_capset, suspended);
}

bool credentials_assume(const struct credentials *credentials, struct saved_credentials *saved)
{
    *saved = (struct saved_credentials){0};
    if (!credentials || credentials->may_read_all || geteuid() != 0)
        return true;
    if (!transfer_capabilities(SYS_capget, saved->capabilities))
        return false;
    saved->must_restore = true;
    saved->own = credentials_of_this_thread();
    saved->is_dumpable = prctl(PR_GET_DUMPABLE);
    saved->parent = getppid();
    prctl(PR_GET_PDEATHSIG, &saved->parent_death_signal);
    return set_groups(credentials) && set_user(credentials->uid) && suspend_capabilities(saved);
}

static void restore_parent_death_signal(const struct saved_credentials *saved)
{
    if (!saved->parent_death_signal)
        return;
    prctl(PR_SET_PDEATHSIG, saved->parent_death_signal);
    bool has_parent_died_meanwhile = getppid() != saved->parent;
    if (has_parent_died_meanwhile)
        kill(getpid(), saved->parent_death_signal);
}

void credentials_restore(struct saved_credentials *saved)
{
    if (!saved->must_restore)
        return;
    int error = errno;
    /* Setting the groups takes a capability, so it comes last. */
    if (!set_user(saved->own.uid) || !transfer_capabilities(SYS_capset, saved->capabilities) ||
        !set_groups(&saved->own))
        fatal("cannot return to root's rights after opening a file as another user");
    prctl(PR_SET_DUMPABLE, saved->is_dumpable);
    restore_parent_death_signal(saved);
    credentials_free(&saved->own);
    saved->must_restore = false;
    errno = error;
}

int credentials_open_regular(const struct credentials *credentials, int root, const char *path)
{
    struct saved_credentials saved;
    int fd = credentials_assume(credentials, &saved) ? file_open_regular(root, path) : -1;
    credentials_restore(&saved);
    return fd;
}
