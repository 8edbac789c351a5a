/* What holds a process's memory, as its EVENT_HOLDERs have said.
 *
 * A *holder* is a variable, an object or a cycle that keeps memory from being released. Its *path* says how
 * to get to it. All names here are texts of the catalog. A zeroed list is empty, and the list owns its
 * vector. */
#pragma once

#include "base/memory.h"
#include "model/event.h"

#define MAX_HOLDER_CONTENTS 5

/* The memory of one type in a holder. Native memory counts for the Python object that it belongs to. */
struct holder_content {
    uint32_t type;
    uint64_t bytes, count;
};

struct memory_holder {
    enum holder_kind kind;
    uint32_t path, type;
    uint64_t length;    /* of a container; otherwise 0 */
    uint32_t item_type; /* of a container whose items are all of one type; otherwise 0 */
    uint64_t bytes;     /* that would be released if it let go, and `shared` */
    uint64_t objects;
    uint64_t grown;
    /* If most of what it leads to is held by others too, those bytes and the path of one such other. */
    uint64_t shared;
    uint32_t shared_with;
    struct holder_content contents[MAX_HOLDER_CONTENTS]; /* the largest first */
    size_t content_count;
};

struct holder_list {
    bool is_searched;
    bool is_compared; /* with an earlier moment, so the growth is known */
    uint64_t garbage, garbage_grown;
    VEC(struct memory_holder) holders; /* the one that has grown most first, or else the largest */
};

/* As reports spell them. */
extern const char *const holder_kind_names[HOLDER_KINDS];

void holder_list_apply(struct holder_list *list, const struct event *event);
/* Gives the sink the events from which holder_list_apply() makes this list again. They have no time. */
void holder_list_to_events(const struct holder_list *list, uint32_t pid, struct event_sink sink);
