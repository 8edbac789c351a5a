/* Acting with another user's rights.
 *
 * heapwarden usually runs as root, but many of the paths that it opens are chosen by someone else: a target,
 * a recording, or the owner of a directory. The kernel is the only reliable judge of what that user may open.
 * So a thread takes on the user's credentials, opens the file, and takes its own back. Other threads are not
 * affected. */
#pragma once

#include <linux/capability.h>

#include "base/memory.h"

/* The user and the group that own nothing. */
#define NOBODY_ID 65534

struct credentials {
    uint32_t uid, gid;
    u32_vec groups;    /* the supplementary ones */
    bool may_read_all; /* the user is not bound by file permissions, as root normally is not */
};

/* Whoever has these can open only what every user can. */
extern const struct credentials credentials_of_nobody;

/* By the host's user database. A user who is not in it gets no supplementary groups. */
struct credentials credentials_of_user(uint32_t uid, uint32_t gid);
/* Reads them from /proc. Returns false if the process is gone. Of a set-user-ID program it gives the real
 * user, who has started it. */
bool credentials_of_process(uint32_t pid, struct credentials *credentials);
struct credentials credentials_copy(const struct credentials *credentials);
bool credentials_equal(const struct credentials *a, const struct credentials *b);
void credentials_free(struct credentials *credentials);

/* What a thread had before credentials_assume(). */
struct saved_credentials {
    bool must_restore;
    struct credentials own;
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
    /* The kernel resets these two whenever a thread's credentials change. */
    int is_dumpable, parent_death_signal;
    int parent;
};

/* Makes the calling thread act as that user until credentials_restore(), which must be called either way.
 * Nothing changes if `credentials` is NULL, or if we are not root and so have no rights to lend. Fails with
 * EPERM if we are root without CAP_SETUID and CAP_SETGID. */
bool credentials_assume(const struct credentials *credentials, struct saved_credentials *saved);
/* Leaves errno as it is. */
void credentials_restore(struct saved_credentials *saved);

/* As file_open_regular(), with the rights that credentials_assume() gives. */
int credentials_open_regular(const struct credentials *credentials, int root, const char *path);
