/* The file that --allocator names: the functions of pools that a program keeps above malloc. */
#pragma once

#include "base/memory.h"
#include "maps.h"

struct pool_function {
    char *pool, *module; /* the second is a pattern for text_matches() */
    char *symbol;
    char *place; /* "FILE:LINE" */
    enum hw_role role;
    char arguments[8]; /* as in struct heap_function */
};

typedef VEC(struct pool_function) pool_function_vec;

/* Appends to `functions`. Logs a failure. */
bool pool_declarations_read(const char *path, pool_function_vec *functions);
void pool_declarations_free(pool_function_vec *functions);
/* Those that are for a module, as binary_add_pool_probes() takes them. From malloc; NULL if there are none.
 */
char *pool_declarations_for(const pool_function_vec *functions, const char *path);
