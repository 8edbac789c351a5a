/* Landmarks: the functions of libc, the C++ runtime and CUDA that we recognize by name, to probe them or to
 * know what a stack frame is doing. The allocators' functions are in their descriptors. */
#pragma once

#include "allocators/allocator.h"

enum landmark_scope {
    IN_ANY_FILE,
    IN_LIBC, /* others may define the name, but only to wrap it */
};

#define NO_PROBE 0xff

struct landmark {
    const char *name; /* one * in it matches any text */
    enum landmark_scope scope;
    uint32_t frame_roles;  /* enum frame_role: what a frame inside it is marked with */
    uint8_t probe_role;    /* enum hw_role, or NO_PROBE */
    const char *arguments; /* that the probe reads, in the letters of struct heap_function */
    uint16_t site_flags;   /* of that probe */
};

/* The pattern must match the whole name. It may have one *, which matches any text. */
bool name_matches(const char *pattern, const char *name);
/* NULL if the name is no landmark's. */
const struct landmark *landmark_find(const char *name);
/* Whether a function is one of libc's by its name. A libc that is linked statically has no file to be known
 * by. */
bool name_is_libc_internal(const char *name);
