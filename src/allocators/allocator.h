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

    const char *library;        /* how the soname starts, when the allocator is a library of its own */
    const char *proxy_library;  /* the same for a library whose `malloc` only passes calls on to it */
    const char *device_library; /* how the name of a file starts that a process needs to use its device */
    const char *sonames[2];     /* the files to probe in advance where a dlopen cannot be paused */

    const char *internal_prefixes[2]; /* how the names of its internal functions start */
    /* Patterns for the exports that neither hand out a block nor take one back, without the prefix and ended
     * by NULL. If there is such a list, an export that is in neither list is probed as a blind spot. */
    const char *const *harmless_exports;
    /* An internal function, without the prefix. A build that exports it exports all of them, so that an
     * unknown export there is no sign of a new entry point. */
    const char *private_function;
    /* The one that the hooks `find_doubt` and `ask_usage` call. The file may have it with the prefix. */
    const char *query_function;
    const char *usable_size_function; /* without the prefix: the one that block_room_ask() calls */
    /* Patterns for the functions from which a program can learn that blocks have more room than it asked for,
     * other than by naming a block to a SIZE_QUERY. NULL ends them. */
    const char *const *size_class_functions;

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
    uint8_t spare_rule;        /* an enum hw_spare_rule of allocators/spare.h */
    uint8_t padding_byte;      /* with which some builds fill spare bytes after our probe, or 0 */
    /* Blocks of any size lie side by side with a size word between them, and free neighbours are merged.
     * Otherwise memory is divided into pages that each serve one size class at a time. */
    bool has_boundary_tags;
    /* A free never adds to the list that allocations take from. The thread that owns the memory collects the
     * freed blocks later, and those that other threads have freed one by one. */
    bool frees_to_other_list;
    /* If it makes a thread's cache only at the first call for a block that fits in there: the largest such
     * block. */
    uint16_t largest_cached_size;

    bool is_device;           /* its pointers may lie in a GPU's memory, and must not be read */
    bool avoids_static_data;  /* it never hands out an address inside a program or a library */
    bool keeps_address_space; /* it never unmaps memory, so nothing else can appear at a freed address */
    bool has_malloc_hooks;    /* some versions pass their calls on to __free_hook and the like */
    bool walk_misses_caches; /* `walk_heap` takes freed blocks in caches for live, and `ask_usage` does not */
    uint8_t heap_areas;      /* enum heap_area */
};

/* The hooks work with these types of later layers. */
struct allocator_inquiry;
struct allocator_kind;
struct block;
struct change_rule;
struct dead_list;
struct elf_file;
struct freed_change;
struct heap_exam;
struct heap_walk;
struct hw_control_call;
struct stated_usage;
struct survey_tally;
struct target;
struct word_rule;

/* What the allocator's layout tells of its blocks. Any hook may be NULL. */
struct allocator_blocks {
    /* How many bytes a program may use of a block of this size, at least. */
    uint64_t (*usable_size)(uint64_t size);
    /* How many bytes are surely this live block's alone, or 0 if that cannot be told. It may be slow. */
    uint64_t (*measure_room)(const struct heap_exam *exam, uint64_t address, const struct block *block);
    /* Whether the header before this address could be that of any block in a heap. */
    bool (*has_valid_header)(struct target *memory, uint64_t address);
    /* Where a link leads, if the allocator stores links in disguise. `place` is where it is stored. */
    uint64_t (*decode_link)(uint64_t stored, uint64_t place);

    /* The next five look for damage. Each returns whether it has found any, and then fills in the
     * examination's. */

    /* The allocator's bytes on both sides of a block that the ledger knows. */
    bool (*check_block)(struct heap_exam *exam, uint64_t address, const struct block *block);
    /* The same for the examination's focus, whose header BPF has found odd at its free. */
    bool (*check_before_free)(struct heap_exam *exam, const struct block *block);
    /* These two find their way without the ledger, and need all of the target's memory. */
    bool (*check_all_headers)(struct heap_exam *exam);
    bool (*check_free_lists)(struct heap_exam *exam);
    /* Looks for the origin of the examination's `bad_pointer`. `kind` is the allocator's own. */
    bool (*search_for_bad_pointer)(struct heap_exam *exam, const struct allocator_kind *kind);

    /* Reports the memory of one copy of the allocator, and each block in use: see examine/memory/heap_walk.h.
     */
    void (*walk_heap)(struct heap_walk *walk);
    /* Asks a copy for its own statistics, with its `query_function` in a replica. Returns whether it has
     * answered. This is for an allocator whose walk is missing, or cannot tell all that is free. */
    bool (*ask_usage)(struct allocator_inquiry *inquiry, struct stated_usage *usage);
    /* For a survey of memory: claims the allocator's heaps as in use or free, adds its figures, and lists the
     * heaps in the tally's `walked_heaps`. Returns whether the process uses the allocator. */
    bool (*survey_heaps)(struct survey_tally *tally);
    /* If this page starts a block that has a mapping of its own: the length of that mapping. Otherwise 0. */
    uint64_t (*mapped_block_length)(const uint64_t *page);
    /* For a search for leaks: adds its free memory and its own records, whose pointers keep nothing alive. */
    void (*add_dead_memory)(struct dead_list *dead);
};

/* What the first word of a freed block is. */
enum link_state {
    LINK_SOUND,   /* something that the allocator may have stored */
    LINK_ODD,     /* probably not, but that is no proof */
    LINK_CORRUPT, /* surely not */
};

/* What a call of a control function, such as mallctl, may do to the program's blocks with no other probe
 * firing. Each effect includes those before it. */
enum control_effect {
    CONTROL_NOTHING,
    CONTROL_TAKES_MEMORY, /* it may use freed blocks for the allocator's own records */
    CONTROL_FREES,
    CONTROL_ANYTHING,
};

/* What it takes to prove that a change in a freed block is the program's doing. examine/heap/freed_bytes.h
 * tells how these are used. A NULL name ends each table of rules. */
struct allocator_judgement {
    /* A module has one of these two, to say for which copies of its allocator the rules hold
     * (examine/heap/vouching.h). The first asks the process's own copy, and the second reads its file. Each
     * returns NULL to vouch for that copy. Otherwise it says why not, in a constant text that can follow a
     * colon. */
    const char *(*find_doubt)(struct allocator_inquiry *inquiry);
    const char *(*find_build_doubt)(const struct elf_file *file);
    /* For a call of a CONTROL function of that name. Without this hook, each has CONTROL_TAKES_MEMORY. */
    enum control_effect (*control_effect)(const char *function, const struct hw_control_call *call);

    const struct word_rule *word_rules;
    /* Without these, no change in its freed blocks is ever reported. */
    const struct change_rule *change_rules;
    enum link_state (*check_link)(const struct heap_exam *exam, const struct freed_change *change);
    /* Whether it may write this word after it has filled the block with a pattern. */
    bool (*overwrites_fill)(const struct heap_exam *exam, const struct freed_change *change, size_t word);
};

/* How to make the allocator return the free memory that it keeps. */
struct allocator_remedy {
    const char
        *library;     /* how the name of a file starts for whose built-in copy this holds; or NULL for any */
    const char *text; /* whole sentences; NULL ends a table */
};

struct allocator_kind {
    /* Reports show this name and recordings store it, so it must never change. */
    const char *name;
    struct allocator_identity identity;
    struct allocator_traits traits;
    uint16_t site_flags; /* the traits that BPF needs: each of its probes gets these of enum hw_site_flag */
    struct allocator_blocks blocks;
    struct allocator_judgement judgement;
    const struct device_pool *device_pool;   /* NULL unless it is a framework's pool on a device */
    const struct allocator_remedy *remedies; /* the first that fits is shown; may be NULL */
};

#define MAX_ALLOCATOR_KINDS 16

/* Every kind, ended by NULL. */
extern const struct allocator_kind *const allocator_kinds[];

/* Gives a descriptor in which all is zero if no kind has the name. */
const struct allocator_kind *allocator_kind_named(const char *name);
/* The kind behind one of a catalog's allocator ids. A declared pool, or a name that only a later release
 * knows, gets a descriptor in which all is zero. */
const struct allocator_kind *allocator_kind_of(const struct catalog *catalog, uint32_t allocator);

/* The kind's place in the list, counted from 1, and the reverse. 0 stands for NULL, and so does a number
 * that is out of range. These numbers hold only within one build. */
size_t allocator_kind_number(const struct allocator_kind *kind);
const struct allocator_kind *allocator_kind_by_number(size_t number);
size_t allocator_kind_count(void);

/* The hook `usable_size`, or the size itself where there is none. */
uint64_t allocator_usable_size(const struct allocator_kind *kind, uint64_t size);
/* The least distance from a block of this size to the next one, as far as the traits tell. */
uint64_t allocator_block_stride(const struct allocator_kind *kind, uint64_t size);
/* The hook `has_valid_header`, or true where there is none. */
bool allocator_accepts_header(const struct allocator_kind *kind, struct target *memory, uint64_t address);
/* `kind` may be NULL. */
bool allocator_judges_freed_blocks(const struct allocator_kind *kind);
/* Whether a free pushes its block on the list that the thread's next allocation of that class pops from, by a
 * plain link in its first word. */
bool allocator_has_link_stacks(const struct allocator_kind *kind);
