/* Finds out which allocator each module of a running process would reach if it called malloc, free, new or
 * delete.
 *
 * A module calls an imported function through a *slot* of its global offset table. The loader *binds* the
 * slot, by storing the function's address there, either at the load or at the first call. Modules of one
 * process can be bound to different allocators, and then a block that passes between them is freed by the
 * wrong one. */
#pragma once

#include "examine/process.h"

enum bound_function {
    BOUND_MALLOC,
    BOUND_FREE,
    BOUND_NEW,
    BOUND_DELETE,
    BOUND_FUNCTIONS,
};

struct module_bindings {
    uint32_t module; /* in the catalog */
    /* The name of an allocator or, if the function is in none that we know, that of its file. NULL if the
     * module does not import the function, or its slot is not bound yet. The strings are borrowed. */
    const char *targets[BOUND_FUNCTIONS];
};

typedef VEC(struct module_bindings) bindings_vec;

/* Returns one item for each module of the process's image. The caller frees the vector. */
bindings_vec bindings_read(struct examined_process *process, struct target *memory);
