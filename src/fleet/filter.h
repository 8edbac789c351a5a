/* The --only-* options, which choose processes by name, executable, user and cgroup. */
#pragma once

#include "base/memory.h"

/* A process must match each member that is not NULL. The strings stay the caller's. */
struct filter {
    const char *name, *executable, *cgroup; /* patterns for text_matches() */
    const char *user;                       /* a name or a number */
    long user_id;                           /* set by filter_prepare() */
};

/* Looks the user up. It must be called before the others. Logs what is wrong. */
bool filter_prepare(struct filter *filter);
/* Whether any of the options was given. */
bool filter_is_set(const struct filter *filter);
/* Reads what it needs in /proc. It never accepts one of heapwarden's own processes. */
bool filter_accepts(const struct filter *filter, uint32_t pid);
/* The accepted processes in and below a cgroup's directory, or with NULL on the host. The caller
 * frees them. */
u32_vec filter_list(const struct filter *filter, const char *cgroup);
