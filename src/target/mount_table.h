/* A process's mounts, as /proc/PID/mountinfo lists them, and which of them a path leads into. Nothing here
 * asks a file system anything, so it cannot hang on a dead mount. */
#pragma once

#include "base/memory.h"

/* The texts belong to the table. */
struct mount {
    uint64_t id, device;
    const char *point;  /* from the process's root */
    const char *type;   /* such as "nfs4" or "fuse.sshfs" */
    const char *source; /* such as "server:/export" */
};

struct mount_table {
    VEC(struct mount) mounts;
    char *text;
};

/* The table is empty if the thread is gone. */
struct mount_table mount_table_read(uint32_t tid);
/* Takes over a text from malloc, which may be NULL. */
struct mount_table mount_table_parse(char *text);
void mount_table_free(struct mount_table *table);

/* These two return NULL if there is none. */
const struct mount *mount_with_id(const struct mount_table *table, uint64_t id);
/* Goes by the text of an absolute path that has no "." or "..". */
const struct mount *mount_of_path(const struct mount_table *table, const char *path);

/* Whether it may depend on a server. */
bool mount_is_remote(const struct mount *mount);
/* Returns an absolute path without "." and "..", from malloc. Its symbolic links are followed inside `root`,
 * up to where it enters a remote mount, and only as far as the kernel has them in its cache. */
char *mount_table_resolve(const struct mount_table *table, int root, const char *path);
