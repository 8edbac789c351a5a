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
    uint32_t frame_roles;
    uint8_t probe_role;
    const char *arguments;
    uint16_t site_flags;
};

bool name_matches(const char *pattern, const char *name);
const struct landmark *landmark_find(const char *name);
/* For a libc that is linked statically, and so has no file to be known by. */
bool name_is_libc_internal(const char *name);
