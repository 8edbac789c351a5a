/* All that heapwarden knows about one kind of allocator, behind one descriptor.
 *
 * Each folder here defines a `struct allocator_kind`, and allocator.c lists them. Code outside this
 * directory never asks which allocator it has before it. It reads a trait or calls a hook.
 *
 * Terms: a "block" is the memory that a program gets from one allocation. Its "size" is what the program
 * asked for. A "header" is the allocator's own bytes just before a block, and a "link" is a pointer that the
 * allocator stores inside a freed block to keep it on a free list.
 *
 * Descriptors are constants, so nobody owns or frees one. Zero is the cautious value of every member. */
#pragma once

#include "allocators/functions.h"
#include "model/catalog.h"

/* A set of entry points whose names share a prefix. A file has the interface if it defines the prefix
 * followed by one of the signatures, and also the prefix followed by the proof. */
struct allocator_interface {
    const char *prefix; /* NULL if each build chooses its own: then it is whatever precedes the signature */
    const char *signatures[2];
    /* If this is NULL, any function that allocates will do, because a static link drops unused ones. */
    const char *proof;
    const struct heap_function *functions; /* named without the prefix; a NULL name ends the table */
};

/* How to recognize the allocator in an ELF file, and which functions to probe there. */
struct allocator_identity {
    struct allocator_interface interfaces[2];
    bool is_libc;        /* it counts only in a C library, because other allocators imitate its names */
    bool defines_malloc; /* a `malloc` in the same file belongs to it */

    const char *library;       /* how the soname starts, when the allocator is a library of its own */
    const char *proxy_library; /* the same for a library whose `malloc` only passes calls on to it */
    const char *sonames[2];    /* the files to probe in advance where a dlopen cannot be paused */

    const char *internal_prefixes[2]; /* how the names of its internal functions start */
    /* Patterns for the exports that neither hand out a block nor take one back, without the prefix and ended
     * by NULL. If there is such a list, an export that is in neither list is probed as a blind spot. */
    const char *const *harmless_exports;

    const char *slow_path;       /* foreign code calls this only if the fast path was inlined there */
    const char *inlining_symbol; /* a file that defines this is known to have inlined the fast path */
    const char *message;         /* text by which even a stripped copy can be recognized */
    bool is_part_of_python;      /* the interpreter has a copy, which is reported with its other pools */
};

/* Where the memory of an allocator lies, for one whose heap cannot be walked. */
enum heap_area {
    HEAP_AREA_UNRESERVED = 1 << 0, /* anonymous mappings with MAP_NORESERVE are taken for its own */
    HEAP_AREA_BRK = 1 << 1,        /* so is [heap] */
    HEAP_AREA_ANY = 1 << 2,        /* failing those, all anonymous memory is an upper bound */
};

struct allocator_traits {
    uint8_t header_size;       /* 0 if one block may start where another ends */
    uint8_t link_size;         /* the bytes that it writes at the start of every freed block */
    uint8_t largest_link_size; /* the bytes that it writes there in some freed blocks */
    /* Blocks of any size lie side by side with a size word between them, and free neighbours are merged.
     * Otherwise memory is divided into pages that each serve one size class at a time. */
    bool has_boundary_tags;
    /* If it makes a thread's cache only at the first call for a block that fits in there: the largest such
     * block. */
    uint16_t largest_cached_size;

    bool is_device;           /* its pointers may lie in a GPU's memory, and must not be read */
    bool avoids_static_data;  /* it never hands out an address inside a program or a library */
    bool keeps_address_space; /* it never unmaps memory, so nothing else can appear at a freed address */
    bool has_malloc_hooks;    /* some versions pass their calls on to __free_hook and the like */
    uint8_t heap_areas;       /* enum heap_area */
};

struct allocator_kind {
    /* Reports show this name and recordings store it, so it must never change. */
    const char *name;
    struct allocator_identity identity;
    struct allocator_traits traits;
    uint16_t site_flags; /* the traits that BPF needs: each of its probes gets these of enum hw_site_flag */
};

/* Every kind, ended by NULL. */
extern const struct allocator_kind *const allocator_kinds[];

/* The kind behind one of a catalog's allocator ids. A declared pool, or a name that only a later release
 * knows, gets a descriptor in which all is zero. */
const struct allocator_kind *allocator_kind_of(const struct catalog *catalog, uint32_t allocator);

/* The kind's place in the list, counted from 1, and the reverse. 0 stands for NULL, and so does a number
 * that is out of range. These numbers hold only within one build. */
size_t allocator_kind_number(const struct allocator_kind *kind);
const struct allocator_kind *allocator_kind_by_number(size_t number);
size_t allocator_kind_count(void);
