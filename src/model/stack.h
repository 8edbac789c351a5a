/* Questions about a stack in a catalog. A stack is also the list of its own tails: each function here that
 * finds a frame returns the stack that starts at it, or 0. */
#pragma once

#include "model/catalog.h"

uint32_t stack_find_role(const struct catalog *catalog, uint32_t stack, uint32_t roles);
/* Goes past the outermost frame that has one of the roles, if there is any. */
uint32_t stack_skip_role(const struct catalog *catalog, uint32_t stack, uint32_t roles);
/* The runtime is libc, the loader, allocators and the C++ runtime, however they are linked. */
bool is_runtime_code(uint32_t module_flags, uint32_t roles);
uint32_t stack_skip_runtime(const struct catalog *catalog, uint32_t stack);
/* The module of the outermost frame beyond the runtime: for a thread, whoever started it. */
uint32_t stack_outermost_module(const struct catalog *catalog, uint32_t stack);
/* Of the first `depth` frames beyond the runtime. The same on every host that has the same files. */
uint64_t stack_fingerprint(struct catalog *catalog, uint32_t stack, size_t depth);

/* The same of every frame, the interpreter's too, for stacks that are to be added up. */
uint64_t stack_identity(struct catalog *catalog, uint32_t stack);

/* Whether one of its Python frames is in a file whose path ends like this. */
bool stack_has_python_file(const struct catalog *catalog, uint32_t stack, const char *path_ending);

/* With the symbols that have been looked up so far. */
uint32_t stack_copy(struct catalog *to, const struct catalog *from, uint32_t stack);

/* These names belong to the catalog. `module+0xoffset` stands in where there is no symbol. */
const char *frame_name(struct catalog *catalog, uint32_t frame);
/* Without its parameters, and with long template arguments cut. */
const char *function_short_name(struct catalog *catalog, const char *function);
/* The innermost frame beyond the runtime and the interpreter. */
uint32_t stack_culprit_frame(const struct catalog *catalog, uint32_t stack);

/* A stack as it is shown: a line for each function, the inlined ones too. */
struct stack_line {
    const char *function;
    const char *module; /* these two may be empty */
    const char *file;
    uint32_t line;
    uint32_t frame;
    uint32_t roles;
    uint32_t module_flags;
    uint64_t offset;
    bool is_inlined;
    bool is_named;
};

typedef VEC(struct stack_line) stack_lines;

void frame_append_lines(struct catalog *catalog, uint32_t frame, stack_lines *lines);
stack_lines stack_expand(struct catalog *catalog, uint32_t stack);
/* Whether text_matches() any frame's function, module or source file, or with `file:line` the last two. */
bool stack_matches(struct catalog *catalog, uint32_t stack, const char *pattern);
