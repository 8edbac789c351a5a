/* What a process keeps in the kernel beside its resident pages: shared memory files, descriptors and threads.
 *
 * These are its *resources*. They are counted in *groups* of one kind, from one stack and with similar names.
 * An *inventory* is all the groups of one moment. They arrive as EVENT_RESOURCEs, and an EVENT_INVENTORY
 * closes them. A footprint owns the latest inventory of its process. */
#pragma once

#include "base/memory.h"
#include "model/event.h"

enum resource_class {
    CLASS_SHARED_FILES,
    CLASS_DESCRIPTORS,
    CLASS_THREADS,
    RESOURCE_CLASSES,
};

/* Zeroed, there has been none. */
struct inventory {
    VEC(struct event) groups, open_groups; /* the second are those of the inventory that is arriving */
    struct event closing;                  /* the EVENT_INVENTORY */
};

/* The sum of some groups. The members are as in an EVENT_RESOURCE. */
struct resource_total {
    uint64_t count, added;
    uint64_t bytes, grown, resident;
};

/* As reports spell them. */
extern const char *const resource_kind_names[RESOURCE_KINDS];

enum resource_class resource_class_of(enum resource_kind kind);

/* Applies an EVENT_RESOURCE or an EVENT_INVENTORY. */
void inventory_apply(struct inventory *inventory, const struct event *event);
void inventory_free(struct inventory *inventory);

/* Whether the process was watched over time, so that `added` and `grown` are known. */
bool inventory_is_watched(const struct inventory *inventory);
struct resource_total inventory_total(const struct inventory *inventory, enum resource_class wanted);
/* Returns by how many descriptors or threads the count has risen while the process was watched, or 0. */
uint64_t inventory_rise(const struct inventory *inventory, enum resource_class wanted);
/* Returns the shared files that have no name any more, and so exist only for those who hold them. */
struct resource_total inventory_nameless_files(const struct inventory *inventory);
