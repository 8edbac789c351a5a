/* The catalog: the things that events refer to, each stored once and known by a number, its *id*. They are
 * texts, modules, allocators, frames and stacks. The id 0 is "none" for all of them, and nothing is ever
 * removed.
 *
 * A *module* is an executable or a library. A *frame* is a place in one, and its *symbols* are the function,
 * file and line there. Those cost much to find, so they are looked up only when asked for. A *stack* is a
 * frame and the stack of its caller, so stacks form a tree and share their outer frames:
 *
 *     0 <- 1 main <- 2 load <- 3 malloc        stack 3 is malloc, load, main
 *               ^--- 4 save <- 5 malloc        stack 5 has the same first frame, and another caller
 *
 * The catalog owns all of it. A text stays where it is for as long as the catalog exists. Any other pointer
 * into the catalog is good only until something of its kind is added. */
#pragma once

#include "base/map.h"
#include "base/number_index.h"

/* The highest id of an allocator. A block has ten bits for it. */
#define MAX_ALLOCATORS 1023

/* What a module is or has. These and the frame roles are part of the recording format. */
enum module_flag {
    MODULE_PROGRAM = 1 << 0,
    MODULE_LIBC = 1 << 1,
    MODULE_LOADER = 1 << 2,
    MODULE_ALLOCATOR = 1 << 3,   /* a library that holds only an allocator */
    MODULE_CXX_RUNTIME = 1 << 4, /* libstdc++, libc++ or libgcc, as a library of its own */
    MODULE_HAS_LIBSTDCXX = 1 << 5,
    MODULE_REPLACES_NEW = 1 << 6,
    MODULE_CUDA_DRIVER = 1 << 7,
    MODULE_INTERPRETER = 1 << 8, /* it holds CPython */
    MODULE_HAS_BUILD_ID = 1 << 9,
    MODULE_GNU_OPENMP = 1 << 10,
    MODULE_LLVM_OPENMP = 1 << 11,
    MODULE_RUNTIME = MODULE_LIBC | MODULE_LOADER | MODULE_ALLOCATOR | MODULE_CXX_RUNTIME,
};

/* What the function around a frame is, whether or not the file has a name for it. */
enum frame_role {
    FRAME_GUESSED = 1 << 0, /* found without unwind tables */
    FRAME_DATA = 1 << 1,    /* a variable's address, to be symbolized as one */
    FRAME_PYTHON = 1 << 2,
    FRAME_SIGNAL = 1 << 3, /* the return from a signal handler */
    FRAME_ALLOCATOR = 1 << 4,
    FRAME_NEW = 1 << 5, /* any operator new or delete */
    FRAME_THROW = 1 << 6,
    FRAME_ABORT = 1 << 7,
    FRAME_FORK = 1 << 8,
    FRAME_ONCE = 1 << 9,
    FRAME_ONCE_CALL = 1 << 10, /* the call of the routine itself */
    FRAME_GUARD = 1 << 11,     /* the guard of a C++ static */
    FRAME_DLOPEN = 1 << 12,
    FRAME_CUDA = 1 << 13,
    FRAME_MUTEX = 1 << 14,
    FRAME_RWLOCK = 1 << 15,
    FRAME_CONDITION = 1 << 16,
    FRAME_SEMAPHORE = 1 << 17,
    FRAME_LIBC_LOCK = 1 << 18,
    FRAME_KEEPS_FOR_EVER = 1 << 19, /* what it allocates is the runtime's until exit */
    FRAME_THREAD_CLEANUP = 1 << 20,
    FRAME_EVAL = 1 << 21,  /* the Python interpreter's loop */
    FRAME_SPAWN = 1 << 22, /* pthread_create */
    FRAME_LIBC = 1 << 23,  /* a part of libc that is linked statically */
    FRAME_POOL = 1 << 24,  /* a function that --allocator declares */
    FRAME_EXIT = 1 << 25,
    FRAME_FINALIZE = 1 << 26, /* of the Python interpreter */
    FRAME_ENDING = FRAME_EXIT | FRAME_FINALIZE,
    /* Go's call into C, which goes on on another stack than its caller's. */
    FRAME_STACK_SWITCH = 1 << 27,
    FRAME_LOCK_LIBRARY = 1U << 31, /* see binary/lock_libraries.h */

    /* A *remark* is a frame without code. It says how a stack came by its memory. */
    FRAME_FIRST_WRITE = 1 << 28, /* innermost: it wrote first to a page that a heap reuses for other blocks */
    FRAME_KEPT = 1 << 29,        /* innermost: a short trace has seen it allocate blocks that stayed */
    FRAME_WORKER = 1 << 30, /* the frames inside are a worker thread's, and those outside waited for it */
    FRAME_REMARK = FRAME_FIRST_WRITE | FRAME_KEPT | FRAME_WORKER,
};

/* In these structs, a name, path, identity, function or file is the id of a text. */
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
    uint32_t roles;        /* a set of enum frame_role */
    uint32_t first_symbol; /* an index in the catalog's `symbols` */
    uint16_t symbol_count;
    bool is_resolved; /* its symbols have been looked up, though there may be none */
};

struct stack_node {
    uint32_t caller; /* a stack */
    uint32_t frame;
};

struct stack_step {
    uint32_t frame;
    uint32_t stack; /* the one that starts at this frame */
};

struct catalog;
/* Looks up a frame's symbols, and passes any that it finds to catalog_set_symbols(). */
typedef void frame_resolver(void *context, struct catalog *catalog, uint32_t frame);

struct source_files;
/* Returns the text of a source file, which the caller frees, or NULL. `module` is that of the frame that
 * names the file, and `pid` the process that had the frame, or 0 if it may have been any. */
typedef char *source_reader(struct source_files *sources, uint32_t pid, uint32_t module, const char *path);

struct catalog {
    /* Each of these is indexed by id. */
    string_vec texts;
    VEC(struct module) modules;
    VEC(struct allocator) allocators;
    VEC(struct frame) frames;
    VEC(struct symbol) symbols;
    VEC(struct stack_node) stacks;

    /* These find the id of something that has been added before. */
    struct map text_ids, module_ids, allocator_ids, frame_ids;
    struct number_index stack_index;
    VEC(struct stack_step) last_path; /* of the latest stack that was added whole, outermost first */

    /* The catalog's owner may set these. They are borrowed. */
    frame_resolver *resolve;
    void *resolver_context;
    struct source_files *sources; /* see examine/sources/source_files.h; needed to quote a line */
    source_reader *read_source;
    bool forbids_lookups; /* while detectors run, which must not cause the resolver's system calls */

    /* What is the user's own code: see origin.h. */
    string_vec own_patterns;
    struct map own_files; /* a cache, by the address of a path's text */
    u32_vec own_frames;   /* a cache, by frame */
};

struct catalog *catalog_new(void);
/* Accepts NULL. */
void catalog_free(struct catalog *catalog);

/* Each catalog_add function returns an id, which is the same as before if the thing is there already. Texts
 * are copied. NULL and "" have the id 0. */
uint32_t catalog_add_text(struct catalog *catalog, const char *text);
/* Adds a text from malloc, frees it, and returns the catalog's copy. */
const char *catalog_keep_text(struct catalog *catalog, char *text);
/* A module keeps the flags with which it was first added. */
uint32_t catalog_add_module(struct catalog *catalog, const char *path, const char *identity, uint32_t flags);
/* Copies of one file hold the same allocator, whatever their paths. */
uint32_t catalog_add_allocator(struct catalog *catalog, const char *name, uint32_t module);
uint32_t catalog_add_frame(struct catalog *catalog, uint32_t module, uint64_t offset, uint32_t roles);
uint32_t catalog_add_python_frame(struct catalog *catalog, const char *function, const char *file,
                                  uint32_t line);
/* Adds the stack that is a remark on top of the stack `caller`. */
uint32_t catalog_add_remark(struct catalog *catalog, uint32_t caller, enum frame_role remark);
/* Adds the stack that is `frame` on top of the stack `caller`. */
uint32_t catalog_add_call(struct catalog *catalog, uint32_t caller, uint32_t frame);
/* Adds a whole stack. The frames are given from the innermost to the outermost. */
uint32_t catalog_add_stack(struct catalog *catalog, const uint32_t *frames, size_t count);

/* Returns a frame's symbols, and looks them up if this is the first time. Inlined functions come first, and
 * the one that holds them last. The result is good until the next call. */
const struct symbol *catalog_symbols(struct catalog *catalog, uint32_t frame, size_t *count);
/* The same without any lookup, so that a detector may call it. A Python frame has its symbol from
 * the start. */
const struct symbol *catalog_known_symbols(const struct catalog *catalog, uint32_t frame, size_t *count);
/* Copies the symbols, which are in that order, and marks the frame as resolved. */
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

/* This and the next two are about the stack's innermost frame. */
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
/* Returns the last part of the path. */
const char *catalog_module_name(const struct catalog *catalog, uint32_t module);
const char *catalog_allocator_name(const struct catalog *catalog, uint32_t allocator);
