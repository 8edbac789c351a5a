/* Telling the user's own code from what was installed, and finding it in a stack. */
#pragma once

#include "model/stack.h"

/* By the catalog's `own_patterns` if it has any, and else by where the file lies. */
bool line_is_own(struct catalog *catalog, const struct stack_line *line);

struct origin {
    struct stack_line line;       /* `function` is NULL for an empty stack */
    bool is_own;                  /* if not, the stack has no such frame, and this is the best stand-in */
    const char *library_function; /* the outermost named one that it called, or NULL */
};

/* The innermost frame of the user's own code, or 0. */
uint32_t stack_own_frame(struct catalog *catalog, uint32_t stack);
struct origin stack_origin(struct catalog *catalog, uint32_t stack);
/* Its `line` alone, which needs no symbols of libraries. */
struct stack_line stack_origin_line(struct catalog *catalog, uint32_t stack);
/* The function to name in a sentence: the user's own, and beside it the library function that it called. */
const char *stack_culprit(struct catalog *catalog, uint32_t stack);
/* The first of those two alone. */
const char *stack_culprit_function(struct catalog *catalog, uint32_t stack);
/* "train.py:16 in step", or less where less is known. It belongs to the catalog. */
const char *origin_describe(struct catalog *catalog, const struct origin *origin);
