/* Spells the way from a Python object to those that it owns, as the user would type it.
 *
 * A *step* is one piece of a path, such as `.history` or `['train']`. It may pass over nodes that the user
 * does not see, such as an instance's dict. Some objects have no step that leads to them: a dict's keys, what
 * an extension keeps, and the private attributes of a library's classes. A path ends before those. */
#pragma once

#include "examine/holders/ownership.h"

struct step {
    uint32_t node; /* where it leads */
    bool is_item;  /* of a container, as opposed to an attribute or a variable */
    char *text;
};

typedef VEC(struct step) step_vec;

/* Says whether the caller is interested in a node, or in something that it owns. */
struct node_filter {
    bool (*accepts)(const void *context, uint32_t node);
    const void *context;
};

/* These two list the steps to accepted nodes. The names are read from the process as it is now. A step from a
 * frame is the bare name of a variable. */
step_vec steps_from_root(struct graph *graph, const struct ownership *ownership, const struct root *root,
                         struct node_filter filter);
step_vec steps_from_object(struct graph *graph, const struct ownership *ownership, uint32_t node,
                           struct node_filter filter);
void step_vec_free(step_vec *steps);

/* Whether the module that has this dict comes with Python or from an installed package. */
bool is_library_module(struct graph *graph, uint64_t dict);
