/* The cache of the files of code that targets use. Each file is opened and parsed once, whichever processes
 * map it. It stays open while it is in use, so that frames in a library that has been replaced still get
 * names.
 *
 * A module_file is one version of one inode. A root is a descriptor of a process's root directory, in which
 * the files that belong to a module are looked up. The cache owns the files, the roots and the parser. A
 * pointer to a module_file is valid until modules_release_unwanted() finds it unwanted. */
#pragma once

#include <sys/stat.h>

#include "binary/parser.h"
#include "model/catalog.h"

/* See code_points.h. */
#define KEPT_CALL_AREAS 64
#define UNKNOWN_ROOT 0

struct module_file {
    struct binary *binary; /* NULL if it cannot be read */
    char *problem;         /* why it is not probed, or NULL */
    char *path;
    uint32_t id;        /* in the catalog */
    uint32_t allocator; /* the same, or 0 if it has none that is probed */
    int root;           /* borrowed from `roots`, or -1 */
    struct stat status; /* as it was when the file was opened */
    bool is_elf;        /* even if it cannot be read, as one for another processor cannot */
    bool is_probed;
    bool has_heap_probes;  /* its heap sites have theirs too: see probe/probes.h */
    uint64_t probed_since; /* when its probes went live */
    /* By clock_now(): when the probes on its size queries last came back after a suspension, or 0. */
    uint64_t size_queries_resumed_at;
    bool are_size_queries_apart, are_size_queries_suspended; /* see probe/probes.h */
    bool is_leased;                                          /* see module_file_set_lease() */
    bool may_be_unmounted;                                   /* it is not on our own root file system */
    bool is_reported;                                        /* its blind spot, if it has one */
    bool has_cut_stacks;    /* the user has been told that stacks end in it */
    bool is_expected;       /* probed ahead of a program that is still to start */
    bool is_unwanted;       /* the owner sets this for modules_release_unwanted() */
    uint64_t last_used;     /* by clock_now() */
    bool has_failed_parser; /* so the helper is not asked about it again */
    struct map points, return_addresses, questions_by_area; /* see code_points.h */
};

typedef VEC(struct module_file *) module_file_vec;

static inline bool module_file_has_probe(const struct module_file *file, const struct probe_site *site)
{
    if (site->site.role == HW_ROLE_SIZE_QUERY && file->are_size_queries_suspended)
        return false;
    return file->is_probed && (file->has_heap_probes || !site->site.is_of_heap);
}

/* The calls in one area of a file's code. `file` is NULL in an unused one. */
struct call_area {
    const struct module_file *file;
    uint64_t start;
    call_sites calls;
};

struct modules {
    struct catalog *catalog;
    struct parser *parser;
    string_vec problems; /* of the parser, in words, for the owner to take */
    module_file_vec all;
    module_file_vec unprobed; /* see modules_want_probes() */
    module_file_vec closing;  /* unwanted, but another thread still borrows them */
    struct map once_probed;   /* by inode, a hash of the version whose probes the kernel may still have */
    struct map by_inode;      /* as fstat gives it */
    struct map by_mapped;     /* as /proc gives it, which differs on overlays and btrfs */
    struct map by_id;         /* copies of one file share an id, and any of them serves */
    struct map roots;         /* from a directory's identity to its descriptor + 1 */
    struct map root_users;    /* by a root's descriptor + 1, a thread in its mount namespace */
    struct call_area call_areas[KEPT_CALL_AREAS]; /* see code_points.c */
    uint64_t image_versions; /* the last number that examine/image.c has given to a process's image */
};

/* Becomes the catalog's resolver, and takes the parser. */
void modules_init(struct modules *modules, struct catalog *catalog, struct parser *parser);
void modules_free(struct modules *modules);

/* Takes the descriptor, and gives the file that it refers to. That may be known already, or have no `binary`.
 * NULL if `fd` is -1 or unusable. `root` is from modules_keep_root(), or -1. */
struct module_file *modules_add(struct modules *modules, int fd, const char *path, int root);
/* By the device and inode that /proc shows for a mapping. NULL if that file has to be opened. */
struct module_file *modules_find_mapped(const struct modules *modules, uint64_t device, uint64_t inode);
/* Makes modules_find_mapped() give this file for those numbers. */
void modules_note_mapped(struct modules *modules, uint64_t device, uint64_t inode, struct module_file *file);
/* Opens a file by its path, for a process that is gone. NULL if its size shows that it has been replaced. */
struct module_file *modules_of_path(struct modules *modules, int root, const char *path, uint64_t size);
/* Takes a root directory, or -1. Returns the one descriptor that all processes with that root share. `tid` is
 * a thread that has that root, or 0. Neither roots nor files keep a mount busy: see base/mounts.h. */
int modules_keep_root(struct modules *modules, int root, uint32_t tid);
/* A number that tells root directories apart, or UNKNOWN_ROOT. */
uint64_t root_identity(int root);
/* The kept descriptor of that root, which stays the modules'; or -1. */
int modules_find_root(const struct modules *modules, uint64_t identity);
/* The reverse. root_identity() will not do for a kept descriptor, which may be on a copy of the mount. */
uint64_t modules_identify_root(const struct modules *modules, int kept_root);
/* Queues the file for probes_add_new_files(), if it needs that. */
void modules_want_probes(struct modules *modules, struct module_file *file);

/* Lets go of the files that have `is_unwanted`, once their frames have names, and of the roots that neither a
 * file nor `roots_in_use` (by descriptor + 1) needs. */
void modules_release_unwanted(struct modules *modules, struct map *roots_in_use);
/* The catalog's id for an allocator in this file. */
uint32_t module_file_allocator(struct catalog *catalog, const struct module_file *file,
                               const struct allocator_kind *kind);
/* Whether the contents have changed since it was opened or, with a lease, a writer is waiting. */
bool module_file_is_rewritten(const struct module_file *file);
/* Takes or gives up a read lease (see fcntl(2)). Whoever opens the file for writing waits until it is given
 * up. `is_leased` says whether there is one now. */
void module_file_set_lease(struct module_file *file, bool is_wanted);
/* How a question to the parser names the file, which must have a `binary`. */
struct parsed_file module_file_source(const struct module_file *file);
/* Call this after each question to the parser. If that has failed, it adds to `problems`, once a file. */
void modules_note_failure(struct modules *modules, struct module_file *file);
