/* Which allocator each module of a running process would reach, read from its GOT. */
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
    uint32_t module;
    /* An allocator's name or, if it is none that we know, its file's. NULL if the module does not call the
     * function, or has not yet. */
    const char *targets[BOUND_FUNCTIONS];
};

typedef VEC(struct module_bindings) bindings_vec;

bindings_vec bindings_read(struct examined_process *process, struct target *memory);
