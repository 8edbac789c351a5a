/* What we know about one file of code: what it is, where its landmarks are, and where to probe it. */
#pragma once

#include <elfutils/libdw.h>

#include "arch/instruction.h"
#include "base/map.h"
#include "binary/elf_file.h"
#include "binary/rseq.h"
#include "binary/symbols.h"
#include "model/catalog.h"

struct function {
    uint64_t address, size;
};

static inline bool function_contains(struct function function, uint64_t address)
{
    return address - function.address < function.size;
}

struct marked_range {
    uint64_t start, end;
    uint32_t roles;
    uint8_t once_register; /* in a once function: holds the once word, or is HW_NO_REGISTER */
};

/* What is at an address that code calls, or behind a GOT slot. */
struct callee {
    struct api_use use;  /* unknown where several names disagree */
    uint8_t role;        /* of the probe there, or NO_PROBE */
    bool is_named;       /* it has a name from the standard API */
    uint64_t definition; /* in this file, if it has one */
};

struct probe_site {
    uint64_t address;
    struct hw_site site;
    const struct allocator_kind *allocator;
    enum unseen_effect effect; /* with `name`, for HW_ROLE_UNSEEN */
    const char *name;
    uint32_t pool_row; /* which declared function it is for, from 1 */
};

typedef VEC(struct probe_site) site_vec;

struct probe_policy {
    bool avoid_return_probes;
    bool avoid_fast_paths; /* see fast_path.h */
    bool wants_size_queries;
    bool wants_mappings;
};

struct import {
    const char *name; /* static */
    uint64_t slot;
};

/* Variables that we read in a running process; 0 where the file has none. */
enum variable {
    VARIABLE_ABORT_MESSAGE,
    VARIABLE_FREE_HOOK_SLOT, /* in a glibc that has hooks: points at __free_hook, which others may define */
    VARIABLE_COUNT,
};

struct binary {
    struct elf_file *file;
    uint32_t flags;                         /* enum module_flag */
    const struct allocator_kind *allocator; /* the first, if it has several */
    bool has_unknown_malloc;
    const struct allocator_kind *hidden_allocator; /* it is there, but cannot be probed */
    bool may_hide_new; /* stripped C++ that imports no operator new: it may have its own */
    bool has_libc, is_musl;
    uint32_t python_minor; /* of the CPython 3 in it, if that is a build that we could read */
    bool is_free_threaded;
    bool has_tail_call_loop; /* each opcode is a function, so no one frame is the interpreter's loop */
    uint64_t variables[VARIABLE_COUNT];
    VEC(struct marked_range) marks; /* sorted */
    site_vec sites;
    string_vec site_names;

    /* The rest exists only in the process that has parsed the file. */
    struct map callees;         /* by address or slot */
    struct map stub_slots;      /* by address, plus one */
    VEC(struct import) imports; /* of the standard API */
    bool has_read_slots;
    struct rseq_sections rseq; /* empty until binary_read_rseq() */
    bool has_read_rseq;
    Elf *unwind_elf;
    Dwarf_CFI *unwind_tables;
};

void binary_close(struct binary *binary);

uint32_t binary_roles_at(const struct binary *binary, uint64_t address);
uint8_t binary_once_register_at(const struct binary *binary, uint64_t address);
void binary_sort_marks(struct binary *binary);
void binary_mark(struct binary *binary, uint64_t start, uint64_t end, uint32_t roles);
void binary_mark_function(struct binary *binary, struct function function, uint32_t roles);
void binary_read_rseq(struct binary *binary);
bool binary_decode(const struct binary *binary, uint64_t address, struct instruction *out);
