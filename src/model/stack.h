/* Questions about a stack in a catalog, and the names of its frames.
 *
 * A stack's id is that of its innermost frame together with the callers, so each *tail* of a stack is a stack
 * too. A function here that finds a frame returns the tail that starts at it, or 0 if there is none.
 *
 * The *runtime* is libc, the loader, allocators and the C++ runtime, however they are linked. An error is
 * noticed there, but caused by a caller. Every text that is returned here belongs to the catalog. */
#pragma once

#include "model/catalog.h"

/* Finds the innermost frame that has one of the roles. */
uint32_t stack_find_role(const struct catalog *catalog, uint32_t stack, uint32_t roles);
/* Goes past the outermost frame that has one of the roles. If none has, it returns the whole stack. */
uint32_t stack_skip_role(const struct catalog *catalog, uint32_t stack, uint32_t roles);
/* Goes past the innermost frame if that is a remark. */
uint32_t stack_skip_remark(const struct catalog *catalog, uint32_t stack);
bool is_runtime_code(uint32_t module_flags, uint32_t roles);
/* Finds the innermost frame that is not the runtime's. */
uint32_t stack_skip_runtime(const struct catalog *catalog, uint32_t stack);
/* Returns the module of the outermost frame that is not the runtime's: for a thread, whoever started it. */
uint32_t stack_outermost_module(const struct catalog *catalog, uint32_t stack);

/* Hashes the first `depth` frames that are neither the runtime's nor the interpreter's. The result is the
 * same on every host that has the same files. Users keep these, so the way that they are made must not
 * change. */
uint64_t stack_fingerprint(struct catalog *catalog, uint32_t stack, size_t depth);
/* A finer hash, for stacks that are to be added up. It has the interpreter's frames too. */
uint64_t stack_identity(struct catalog *catalog, uint32_t stack);

/* Whether one of its Python frames is in a file whose path ends like this. */
bool stack_has_python_file(const struct catalog *catalog, uint32_t stack, const char *path_ending);

/* Adds a stack to another catalog, with the symbols that have been looked up so far. Returns its id there. */
uint32_t stack_copy(struct catalog *to, const struct catalog *from, uint32_t stack);

/* Returns the name of the function that holds the frame, or `module+0xoffset` where there is no symbol. */
const char *frame_name(struct catalog *catalog, uint32_t frame);
/* Returns a demangled name without its return type and parameters, and with long template arguments cut. */
const char *function_short_name(struct catalog *catalog, const char *function);
/* Finds the innermost frame beyond the runtime. If that is the interpreter's, it takes the Python code that
 * was being run. A stack that lies wholly in the runtime is returned as it is. */
uint32_t stack_from_culprit(const struct catalog *catalog, uint32_t stack);

/* One line of a stack as it is shown. A frame has one for its function, and one for each that is inlined
 * there. */
struct stack_line {
    const char *function;
    const char *module; /* these two may be empty */
    const char *file;
    uint32_t line;
    uint32_t frame;
    uint32_t roles;
    uint32_t module_flags;
    uint64_t offset; /* inside the instruction, so one less than the frame's */
    bool is_inlined; /* into the function of the next line */
    bool is_named;   /* if not, `function` is an address */
};

typedef VEC(struct stack_line) stack_lines;

/* Appends at least one line, the innermost first. */
void frame_append_lines(struct catalog *catalog, uint32_t frame, stack_lines *lines);
/* Returns the lines of all frames, the innermost first. The caller frees the vector. */
stack_lines stack_expand(struct catalog *catalog, uint32_t stack);
/* Whether the line's function, module or source file matches the pattern, as text_matches() has it. */
bool stack_line_matches(const struct stack_line *line, const char *pattern);
/* Whether any line of the stack matches. Here the pattern may also be `file:number`. */
bool stack_matches(struct catalog *catalog, uint32_t stack, const char *pattern);
