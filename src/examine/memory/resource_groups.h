/* Adds up a process's resources in the groups of model/resources.h, and sends those as events. */
#pragma once

#include "base/map.h"
#include "model/emitter.h"
#include "model/resources.h"

/* One file, descriptor or thread. The sizes are as in an EVENT_RESOURCE. */
struct resource {
    enum resource_kind kind;
    uint32_t stack;
    const char *name; /* or NULL */
    uint64_t bytes, grown, resident;
    bool is_added;
};

/* Zeroed, it is empty. */
struct resource_groups {
    VEC(struct resource_group {
        struct event event;
        char *name; /* what the members' names begin with, or NULL */
        bool names_differ;
    })
    groups;
    struct map index_of_key; /* plus one */
};

void resource_groups_add(struct resource_groups *groups, const struct resource *resource);
/* Takes `released` bytes off the growth of the shared files, in proportion. */
void resource_groups_lessen_growth(struct resource_groups *groups, uint64_t released);
/* Returns a number that changes when any group does. */
uint64_t resource_groups_hash(const struct resource_groups *groups);
/* Sends the largest groups, and for each kind the sum of the others, which has no name or stack. Add nothing
 * afterwards. */
void resource_groups_emit(struct resource_groups *groups, struct emitter *emitter, uint32_t pid);
void resource_groups_free(struct resource_groups *groups);
