/* What we know about one file of code: what it is, what its functions are for, and where to probe it.
 *
 * A mark is a range of code that has roles, such as "inside an allocator" or "waits for a mutex". Stack
 * frames get their roles from the marks. A site is an instruction to probe (sites.h). A slot is a word of the
 * GOT. All addresses are the file's own.
 *
 * The parsing helper makes a binary (binary_open.h), and sends the tracer a copy of its first part. A binary
 * owns its elf_file and all of its vectors and maps. */
#pragma once

#include <elfutils/libdw.h>

#include "arch/instruction.h"
#include "base/map.h"
#include "binary/elf_file.h"
#include "binary/rseq.h"
#include "binary/symbols.h"
#include "model/catalog.h"

/* The code of one function. */
struct function {
    uint64_t address, size;
};

static inline bool function_contains(struct function function, uint64_t address)
{
    return address - function.address < function.size;
}

struct marked_range {
    uint64_t start, end;
    uint32_t roles;        /* enum frame_role */
    uint8_t once_register; /* in a once function, the register with the flag's address; or HW_NO_REGISTER */
};

/* What is at an address that code calls, or behind a slot. See callees.h. */
struct callee {
    struct api_use use;  /* its `api` is unknown if the function has several names that disagree */
    uint8_t role;        /* enum hw_role of the function's probe, or NO_PROBE */
    bool is_named;       /* it has a name from the standard heap API */
    uint64_t definition; /* the function's address, or 0 if it is in another file */
};

struct probe_site {
    uint64_t address;
    struct hw_site site;                    /* what BPF is told */
    const struct allocator_kind *allocator; /* for the entry of an allocator's function; otherwise NULL */
    enum unseen_effect effect;              /* for HW_ROLE_UNSEEN */
    const char *name;                       /* the same: the function's, kept in `site_names` */
    enum device_action device_action;
    uint32_t pool_row; /* of a declared function (pool_declarations.h), or 0 */
};

typedef VEC(struct probe_site) site_vec;

/* Why an instruction that needs a probe cannot have one. */
enum site_obstacle {
    OBSTACLE_NONE,
    OBSTACLE_RSEQ,          /* it is in a restartable sequence */
    OBSTACLE_REFUSED,       /* the kernel cannot probe such an instruction */
    OBSTACLE_UNWIND_TABLES, /* they contradict our reading of the code, so it may be no instruction at all */
    OBSTACLE_OUT_OF_REACH,  /* it is not in the file's first 4 GiB */
    OBSTACLE_TOO_MANY,      /* the file has MAX_SITES_PER_FILE already */
    SITE_OBSTACLES,
};

/* What the session and the host ask of the choice of sites. */
struct probe_policy {
    bool avoid_return_probes; /* probe the exits of every function instead */
    bool avoid_fast_paths;    /* see fast_path.h */
    bool wants_size_queries;  /* probe malloc_usable_size and its like, and watch spare bytes */
    bool wants_mappings;      /* probe mmap, mremap and munmap */
};

/* A function of the standard heap API that the file calls through a slot. */
struct import {
    const char *name; /* static */
    uint64_t slot;
};

/* Variables that we read in a running process, and functions that we call in a replica of it. */
enum variable {
    VARIABLE_ABORT_MESSAGE,
    VARIABLE_FREE_HOOK_SLOT, /* in a glibc that has hooks: points at __free_hook, which others may define */
    VARIABLE_GET_EXCEPTIONS, /* __cxa_get_globals() */
    VARIABLE_COPY_STRING,    /* memccpy() */
    VARIABLE_COUNT,
};

struct binary {
    struct elf_file *file;
    uint32_t flags; /* enum module_flag */
    bool has_libc;  /* it is libc, a part of that, or a static program */
    bool is_musl;

    const struct allocator_kind *allocator;        /* the first that is probed in it, or NULL */
    const struct allocator_kind *hidden_allocator; /* one that is in it but cannot be probed, or NULL */
    enum site_obstacle obstacle; /* why that one, or else another group, has no probes: see sites.h */
    bool lacks_a_site;           /* a function such as fork or dlopen has to do without one */
    bool has_unknown_malloc;     /* it defines a malloc that is no known allocator's */
    bool may_hide_new; /* it is stripped C++ that imports no operator new, and so may have its own */

    /* All allocators that it has, probed or not: a bit for each allocator_kind_number(). */
    uint32_t allocator_set;

    uint32_t python_minor; /* of the CPython 3 in it, or 0 if it has none that we could read */
    bool is_free_threaded;
    bool has_tail_call_loop; /* each opcode is a function, so no one frame is the interpreter's loop */

    uint64_t variables[VARIABLE_COUNT]; /* addresses; 0 where the file has none */
    /* The same for each allocator's `query_function`, by allocator_kind_number(). */
    uint64_t query_functions[MAX_ALLOCATOR_KINDS];
    uint64_t usable_size_function; /* of `allocator`, or 0 */
    uint32_t size_class_imports;   /* size_classes_told_by() of all its imports */
    bool imports_dlsym;
    bool imports_usable_size; /* malloc_usable_size */
    VEC(struct marked_range) marks;
    site_vec sites;
    string_vec site_names;

    /* The rest exists only in the process that has parsed the file. Most of it is read at its first use. */
    struct map callees;    /* see callees.h */
    struct map stub_slots; /* from the address of code to the slot that it jumps through, plus one */
    VEC(struct import) imports;
    bool has_read_slots;
    struct rseq_sections rseq; /* empty until binary_read_rseq() */
    bool has_read_rseq;
    Elf *unwind_elf;
    Dwarf_CFI *unwind_tables;
};

/* Accepts NULL. */
void binary_close(struct binary *binary);

/* Add a mark, unless `roles` is 0. Call binary_sort_marks() before the next look-up. */
void binary_mark(struct binary *binary, uint64_t start, uint64_t end, uint32_t roles);
void binary_mark_function(struct binary *binary, struct function function, uint32_t roles);
void binary_sort_marks(struct binary *binary);
/* The roles of all the marks that cover the address. */
uint32_t binary_roles_at(const struct binary *binary, uint64_t address);
/* The `once_register` of a mark that covers the address, or HW_NO_REGISTER. */
uint8_t binary_once_register_at(const struct binary *binary, uint64_t address);

/* Fills in `rseq`, unless that has been done. */
void binary_read_rseq(struct binary *binary);
/* Returns false if the address is not in code, or the bytes there are no instruction. */
bool binary_decode(const struct binary *binary, uint64_t address, struct instruction *out);
