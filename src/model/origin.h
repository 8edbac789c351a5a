/* Tells the user's own code from what was installed, and finds it in a stack.
 *
 * A report should name a line that the user can change. Code is the user's *own* if it matches the catalog's
 * `own_patterns`. If there are none, it is all code that does not lie where packages are installed. A stack's
 * *origin* is its innermost line of own code. The answers are cached in the catalog, which also owns every
 * text that is returned here. These functions look up symbols, so a detector must not call them. */
#pragma once

#include "model/stack.h"

bool line_is_own(struct catalog *catalog, const struct stack_line *line);
/* Whether the frame's file lies outside the places where packages are installed. This alone looks up no
 * symbol, and pays no heed to `own_patterns`. */
bool frame_is_in_own_file(struct catalog *catalog, uint32_t frame);
/* Whether a user would know the line's function by its name. One that only passes a call on is not public,
 * and nor are the runtime's internal ones. */
bool line_is_public(const struct catalog *catalog, const struct stack_line *line);
/* Whether the module is the interpreter, or passes calls between Python and native code. */
bool module_is_python_glue(const struct catalog *catalog, uint32_t module);

struct origin {
    struct stack_line line; /* `function` is NULL for an empty stack */
    bool is_own;            /* if not, the stack has no own code, and the line is stack_from_culprit()'s */
    const char *library_function; /* the outermost named one that the line has called, or NULL */
};

/* Returns the stack from its innermost frame of own code, or 0. */
uint32_t stack_from_own_code(struct catalog *catalog, uint32_t stack);
struct origin stack_origin(struct catalog *catalog, uint32_t stack);
/* Returns the origin's `line` alone. That is cheaper, because it needs no symbols of libraries. */
struct stack_line stack_origin_line(struct catalog *catalog, uint32_t stack);
/* Names the code behind a stack in a sentence, as in "load (through inflate)". The first function is the
 * user's own, and the second is the library's that it called. */
const char *stack_culprit(struct catalog *catalog, uint32_t stack);
/* Returns the first of those two alone. */
const char *stack_culprit_function(struct catalog *catalog, uint32_t stack);
/* Returns "train.py:16 in step", or less where less is known. */
const char *origin_describe(struct catalog *catalog, const struct origin *origin);
