/* Reading the file that --allocator names. It declares pools: allocators that a program keeps above malloc.
 *
 *     pool frames libvideo.so
 *     alloc frame_get _ size
 *     free  frame_put _ pointer
 *
 * Each function becomes a struct pool_function, which owns its strings. A function's row is its index in the
 * vector, plus one. Sites carry that number back to the tracer. */
#pragma once

#include "base/memory.h"
#include "maps.h"

struct pool_function {
    char *pool;
    char *module; /* a pattern for text_matches() */
    char *symbol;
    char *place; /* "FILE:LINE" of the declaration */
    enum hw_role role;
    char arguments[8]; /* a letter for each, as in struct heap_function */
};

typedef VEC(struct pool_function) pool_function_vec;

/* Appends to `functions`. Logs a failure, which a file that declares no function is too. */
bool pool_declarations_read(const char *path, pool_function_vec *functions);
void pool_declarations_free(pool_function_vec *functions);
/* The functions that are declared for the file at `path`, with a line "ROW ROLE LETTERS SYMBOL" for each. The
 * caller frees the text. NULL if there are none, or if `functions` is NULL. */
char *pool_declarations_for(const pool_function_vec *functions, const char *path);
