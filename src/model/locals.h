/* The local variables of Python frames, which only `inspect --locals` reads.
 *
 * Each arrives as an EVENT_LOCAL, whose text is "name=value" and whose stack is its one frame. The *owner* of
 * a frame is a thread, by its tid, or a task, by its address. An owner's variables come together, those of
 * its innermost frame first. They are kept until the next EVENT_FAMILY. */
#pragma once

#include "base/map.h"
#include "model/event.h"

struct local_variable {
    uint32_t stack;
    uint32_t depth; /* tells the frames of a recursion apart */
    uint32_t text;
};

typedef VEC(struct local_variable) local_vec;

/* In these functions `locals` leads from an owner to its local_vec. */
void locals_add(struct map *locals, const struct event *event);
/* Returns NULL if the owner has none. */
const local_vec *locals_of(const struct map *locals, uint64_t owner);
/* Leaves the map empty, and fit for use. */
void locals_clear(struct map *locals);
