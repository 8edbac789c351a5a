/* The symbols that matter to us, as tables: allocators and their functions, and landmarks in libc, the C++
 * runtime and CUDA. A new allocator is a few rows in allocators.c. */
#pragma once

#include "base/memory.h"
#include "maps.h"
#include "model/event.h"

/* `arguments` has a letter for each: p the pointer, o where to store the result, s the size, c a count that
 * multiplies it, and _ anything else. */
struct heap_function {
    const char *name;
    enum hw_role role;
    const char *arguments;
    uint8_t site_flags;
    bool may_throw;     /* so it must not get a return probe */
    bool has_heap_twin; /* mimalloc: also as heap_NAME, with the heap first */
};

struct allocator_kind {
    const char *name;
    /* It is known by PREFIX + signature and PREFIX + proof. Each of its functions is PREFIX + name. */
    const char *signature, *proof;
    const char *prefix;                    /* NULL: whatever precedes the signature */
    const struct heap_function *functions; /* ends with a NULL name */
    const char *library;                   /* how the soname starts when it is a library of its own */
    const char *internals;                 /* how the names of its other functions start */
    bool defines_malloc;                   /* a `malloc` in the same file is its own */
    uint8_t site_flags;
};

extern const struct allocator_kind allocator_kinds[];
extern const struct heap_function standard_c_functions[];
extern const struct heap_function standard_cxx_functions[];

struct api_use {
    enum api api;
    bool is_sized;
    bool allocates, releases;
};

struct api_use api_of_name(const char *name);

enum landmark_scope {
    IN_ANY_FILE,
    IN_LIBC, /* others may define the name, but only to wrap it */
};

#define NO_PROBE 0xff

struct landmark {
    const char *name; /* a trailing * matches any ending */
    enum landmark_scope scope;
    uint32_t frame_roles;
    uint8_t probe_role;
    const char *arguments;
};

const struct landmark *landmark_find(const char *name);
/* For a libc that is linked statically, and so has no file to be known by. */
bool name_is_libc_internal(const char *name);
