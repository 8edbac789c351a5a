/* The symbols that matter to us, as tables: allocators and their functions, and landmarks in libc, the C++
 * runtime and CUDA. A new allocator is a few rows in allocators.c. */
#pragma once

#include "base/memory.h"
#include "maps.h"
#include "model/event.h"

/* `arguments` has a letter for each: p the pointer, o where to store the result, s the size, c a count that
 * multiplies it, a the alignment, and _ anything else. An allocation's p is a buffer that it may return
 * instead. */
struct heap_function {
    const char *name;
    enum hw_role role;
    const char *arguments;
    uint16_t site_flags;
    bool may_throw;            /* so it must not get a return probe */
    bool has_heap_twin;        /* mimalloc: also as heap_NAME and theap_NAME, with the heap first */
    enum unseen_effect effect; /* for HW_ROLE_UNSEEN */
};

struct allocator_kind {
    const char *name;
    /* It is known by PREFIX + signature and PREFIX + proof, or with no proof by any function that allocates:
     * a linker drops those that the program does not use. Each of its functions is PREFIX + name. */
    const char *signature, *proof;
    const char *prefix;                    /* NULL: whatever precedes the signature */
    const struct heap_function *functions; /* ends with a NULL name */
    const char *library;                   /* how the soname starts when it is a library of its own */
    const char *internals[2];              /* how the names of its other functions start */
    bool defines_malloc;                   /* a `malloc` in the same file is its own */
    uint16_t site_flags;
    /* Patterns for its exports that hand out no block and take none back. With them, any export that is
     * in neither list is probed as HW_ROLE_UNSEEN. */
    const char *const *harmless;
    const char *slow_path; /* a function that others call only if its fast path was inlined into them */
    const char *message;   /* text that every copy of it holds */
};

extern const struct allocator_kind allocator_kinds[];
extern const struct heap_function standard_c_functions[];
extern const struct heap_function standard_cxx_functions[];
/* Other names that a library which replaces malloc may define. */
extern const struct heap_function replacement_functions[];

bool allocator_is_libc(const struct allocator_kind *kind);
/* `name` has no prefix. */
bool allocator_export_is_harmless(const struct allocator_kind *kind, const char *name);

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
    const char *name; /* one * in it matches any text */
    enum landmark_scope scope;
    uint32_t frame_roles;
    uint8_t probe_role;
    const char *arguments;
};

bool name_matches(const char *pattern, const char *name);
const struct landmark *landmark_find(const char *name);
/* For a libc that is linked statically, and so has no file to be known by. */
bool name_is_libc_internal(const char *name);
