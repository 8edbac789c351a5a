/* The things that events refer to, each stored once and known by a number: texts, modules, allocators,
 * frames and stacks. 0 is "none" for all of them, and nothing is ever removed. Stacks share their outer
 * frames as a tree. Symbols are looked up only when asked for. */
#pragma once

#include "base/map.h"
#include "base/number_index.h"

#define MAX_ALLOCATORS 1023

/* Part of the recording format, like frame_role. */
enum module_flag {
    MODULE_PROGRAM = 1 << 0,
    MODULE_LIBC = 1 << 1,
    MODULE_LOADER = 1 << 2,
    MODULE_ALLOCATOR = 1 << 3,   /* a library that is nothing else */
    MODULE_CXX_RUNTIME = 1 << 4, /* the same: libstdc++, libc++, libgcc */
    MODULE_HAS_LIBSTDCXX = 1 << 5,
    MODULE_REPLACES_NEW = 1 << 6,
    MODULE_CUDA_DRIVER = 1 << 7,
    MODULE_INTERPRETER = 1 << 8,
    MODULE_HAS_BUILD_ID = 1 << 9,
    MODULE_GNU_OPENMP = 1 << 10,
    MODULE_LLVM_OPENMP = 1 << 11,
    MODULE_BLOCKED_BY_RSEQ = 1 << 12, /* some of its probes would have been in a restartable sequence */
    MODULE_RUNTIME = MODULE_LIBC | MODULE_LOADER | MODULE_ALLOCATOR | MODULE_CXX_RUNTIME,
};

/* What the function around a frame is, whether or not the file has a name for it. */
enum frame_role {
    FRAME_GUESSED = 1 << 0, /* found without unwind tables */
    FRAME_DATA = 1 << 1,    /* a variable's address, to be symbolized as one */
    FRAME_PYTHON = 1 << 2,
    FRAME_SIGNAL = 1 << 3,
    FRAME_ALLOCATOR = 1 << 4,
    FRAME_NEW = 1 << 5, /* any operator new or delete */
    FRAME_THROW = 1 << 6,
    FRAME_ABORT = 1 << 7,
    FRAME_FORK = 1 << 8,
    FRAME_ONCE = 1 << 9,
    FRAME_ONCE_CALL = 1 << 10, /* the call of the routine itself */
    FRAME_GUARD = 1 << 11,
    FRAME_DLOPEN = 1 << 12,
    FRAME_CUDA = 1 << 13,
    FRAME_MUTEX = 1 << 14,
    FRAME_RWLOCK = 1 << 15,
    FRAME_CONDITION = 1 << 16,
    FRAME_SEMAPHORE = 1 << 17,
    FRAME_LIBC_LOCK = 1 << 18,
    FRAME_KEEPS_FOR_EVER = 1 << 19, /* what it allocates is the runtime's until exit */
    FRAME_THREAD_CLEANUP = 1 << 20,
    FRAME_EVAL = 1 << 21, /* the Python interpreter's loop */
    FRAME_SPAWN = 1 << 22,
    FRAME_LIBC = 1 << 23, /* linked statically */
    FRAME_POOL = 1 << 24, /* a function that --allocator declares */
};

struct module {
    uint32_t path;
    uint32_t identity; /* the build ID in hex, or a hash of the contents */
    uint32_t flags;
};

struct allocator {
    uint32_t name;
    uint32_t module;
};

struct symbol {
    uint32_t function;
    uint32_t file;
    uint32_t line;
};

struct frame {
    /* One past an address inside the instruction or variable, as a return address is. It is the file's
     * own virtual address, or without a module the process's. */
    uint64_t offset;
    uint32_t module;
    uint32_t roles;
    uint32_t first_symbol;
    uint16_t symbol_count;
    bool is_resolved;
};

struct stack_node {
    uint32_t caller; /* a stack */
    uint32_t frame;
};

struct stack_step {
    uint32_t frame;
    uint32_t stack; /* that it makes */
};

struct catalog;
/* Answers with catalog_set_symbols(), or not at all. */
typedef void frame_resolver(void *context, struct catalog *catalog, uint32_t frame);

struct source_files;
/* The text of a source file, from malloc; or NULL. `module` is that of the frame that names the file, and
 * `pid` the process that had the frame, or 0 if it may have been any. */
typedef char *source_reader(struct source_files *sources, uint32_t pid, uint32_t module, const char *path);

struct catalog {
    string_vec texts;
    VEC(struct module) modules;
    VEC(struct allocator) allocators;
    VEC(struct frame) frames;
    VEC(struct symbol) symbols;
    VEC(struct stack_node) stacks;
    struct map text_ids, module_ids, allocator_ids, frame_ids;
    struct number_index stack_index;
    VEC(struct stack_step) last_path; /* of the latest stack that was added whole, outermost first */
    frame_resolver *resolve;
    void *resolver_context;
    struct source_files *sources; /* see examine/source_files.h; without them no line is quoted */
    source_reader *read_source;
    bool forbids_lookups;    /* while detectors run, which must not cause the resolver's system calls */
    string_vec own_patterns; /* see origin.h */
    struct map own_files;
    u32_vec own_frames;
};

struct catalog *catalog_new(void);
void catalog_free(struct catalog *catalog);

uint32_t catalog_add_text(struct catalog *catalog, const char *text);
/* Takes a text from malloc, and returns the catalog's copy. */
const char *catalog_keep_text(struct catalog *catalog, char *text);
uint32_t catalog_add_module(struct catalog *catalog, const char *path, const char *identity, uint32_t flags);
/* Copies of one file are one allocator. */
uint32_t catalog_add_allocator(struct catalog *catalog, const char *name, uint32_t module);
uint32_t catalog_add_frame(struct catalog *catalog, uint32_t module, uint64_t offset, uint32_t roles);
uint32_t catalog_add_python_frame(struct catalog *catalog, const char *function, const char *file,
                                  uint32_t line);
uint32_t catalog_add_call(struct catalog *catalog, uint32_t caller, uint32_t frame);
/* Innermost first. */
uint32_t catalog_add_stack(struct catalog *catalog, const uint32_t *frames, size_t count);

/* Innermost first: inlined functions, then the one that holds them. Good until the next call. */
const struct symbol *catalog_symbols(struct catalog *catalog, uint32_t frame, size_t *count);
/* The same without asking the resolver. A Python frame has its symbol from the start. */
const struct symbol *catalog_known_symbols(const struct catalog *catalog, uint32_t frame, size_t *count);
void catalog_set_symbols(struct catalog *catalog, uint32_t frame, const struct symbol *symbols, size_t count);

static inline const char *catalog_text(const struct catalog *catalog, uint32_t text)
{
    return catalog->texts.items[text];
}

static inline const struct module *catalog_module(const struct catalog *catalog, uint32_t module)
{
    return &catalog->modules.items[module];
}

static inline const struct frame *catalog_frame(const struct catalog *catalog, uint32_t frame)
{
    return &catalog->frames.items[frame];
}

static inline uint32_t stack_caller(const struct catalog *catalog, uint32_t stack)
{
    return catalog->stacks.items[stack].caller;
}

static inline uint32_t stack_frame_id(const struct catalog *catalog, uint32_t stack)
{
    return catalog->stacks.items[stack].frame;
}

static inline const struct frame *stack_frame(const struct catalog *catalog, uint32_t stack)
{
    return catalog_frame(catalog, stack_frame_id(catalog, stack));
}

static inline uint32_t stack_module_flags(const struct catalog *catalog, uint32_t stack)
{
    return catalog_module(catalog, stack_frame(catalog, stack)->module)->flags;
}

const char *catalog_module_path(const struct catalog *catalog, uint32_t module);
const char *catalog_module_name(const struct catalog *catalog, uint32_t module);
const char *catalog_allocator_name(const struct catalog *catalog, uint32_t allocator);
