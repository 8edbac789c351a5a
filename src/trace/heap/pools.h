/* The activity that follows the functions which the user has declared as a pool's, and the program's own
 * calls of mmap, mremap and munmap. BPF treats the two alike, and sends the same records for them. */
#pragma once

#include "binary/pool_declarations.h"
#include "trace/tracer.h"

struct pools_parameters {
    const pool_function_vec *functions; /* or NULL. It must outlive the tracer. */
    bool follows_mappings;
};

void pools_add(struct tracer *tracer, struct pools_parameters parameters);
/* To be called once for each file that has been probed. At the stop, there is a blind spot for each declared
 * function that none of them had. It does nothing in a session without the activity. */
void pools_note_file(struct tracer *tracer, const struct module_file *file);
