/* The *scene* of an abort: all that may explain it, as read from the process while that is still there.
 *
 * Which part of it counts depends on the functions that are on the stack. Their names can take seconds to
 * look up, and no thread may be kept waiting for that. So this reads everything without a name, and cause.h
 * chooses afterwards. */
#pragma once

#include "examine/aborts/exception.h"

/* A pointer and a length on the stack that make a text. */
struct text_on_stack {
    uint64_t slot; /* the address of the pointer */
    char *text;
};

/* It owns all that it points at. */
struct abort_scene {
    frame_vec frames;
    char *libc_message; /* the last that glibc has printed before an abort, or NULL */
    struct thrown_exception exception;
    VEC(struct text_on_stack) slices;
    uint32_t openmp_error; /* the number of the error that LLVM's or Intel's OpenMP has printed, or 0 */
};

struct abort_scene abort_scene_read(struct examined_process *process, struct target *memory,
                                    const struct hw_crash *state);
/* Accepts a zeroed scene. */
void abort_scene_free(struct abort_scene *scene);
