/* Choosing processes by name, executable, user and cgroup. */
#pragma once

#include "base/memory.h"

/* Each is a pattern for text_matches(), except `user`: a name or a number. NULL accepts all. */
struct filter {
    const char *name, *executable, *user, *cgroup;
    long user_id;
};

/* Looks the user up, before the others are called. Logs what is wrong. */
bool filter_prepare(struct filter *filter);
bool filter_is_set(const struct filter *filter);
/* Never one of heapwarden's own. */
bool filter_accepts(const struct filter *filter, uint32_t pid);
/* Those of a cgroup's directory, or with NULL of the host. */
u32_vec filter_list(const struct filter *filter, const char *cgroup);
