/* The files of code that targets use, each opened once and held open while it is in use, so that a replaced
 * library still symbolizes. */
#pragma once

#include <sys/stat.h>

#include "binary/parser.h"
#include "model/catalog.h"

#define KEPT_CALL_AREAS 64
#define UNKNOWN_ROOT 0

struct module_file {
    struct binary *binary; /* NULL if it cannot be read */
    char *problem;         /* why it is not probed */
    char *path;
    uint32_t id; /* in the catalog */
    uint32_t allocator;
    int root;
    struct stat status;
    bool is_elf; /* even if it cannot be read, as one for another processor cannot */
    bool is_probed;
    uint64_t probed_since; /* see struct site_info */
    bool is_leased;
    bool may_be_unmounted; /* it is not on our own root file system */
    bool is_reported;
    bool has_cut_stacks;
    bool is_expected; /* probed ahead of a program that is still to start */
    bool is_unwanted; /* about to be let go of */
    uint64_t last_used;
    bool has_failed_parser;                                 /* and is not asked about again */
    struct map points, return_addresses, questions_by_area; /* see code_points.h */
};

struct call_area {
    const struct module_file *file;
    uint64_t start;
    call_sites calls;
};

struct modules {
    struct catalog *catalog;
    struct parser *parser;
    string_vec problems; /* of the parser, in words, for the owner to take */
    VEC(struct module_file *) all;
    VEC(struct module_file *) unprobed;
    VEC(struct module_file *) closing; /* still borrowed */
    struct map once_probed; /* by inode, a hash of the version whose probes the kernel may still have */
    struct map by_inode;    /* as fstat gives it */
    struct map by_mapped;   /* as /proc gives it, which differs on overlays and btrfs */
    struct map by_id;
    struct map roots;
    struct map root_users; /* by a root's descriptor + 1, the thread that it was last kept for */
    struct call_area call_areas[KEPT_CALL_AREAS]; /* see code_points.c */
    uint64_t image_versions;                      /* handed out so far */
};

/* Becomes the catalog's resolver, and takes the parser. */
void modules_init(struct modules *modules, struct catalog *catalog, struct parser *parser);
void modules_free(struct modules *modules);

/* Takes the descriptor, and returns NULL if there is none. `root` is from modules_keep_root(), or -1. */
struct module_file *modules_add(struct modules *modules, int fd, const char *path, int root);
/* By the numbers of a memory area. NULL if that file has to be opened. */
struct module_file *modules_find_mapped(const struct modules *modules, uint64_t device, uint64_t inode);
void modules_note_mapped(struct modules *modules, uint64_t device, uint64_t inode, struct module_file *file);
/* For a process that is gone. The size guards against a file that has been replaced since. */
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
uint32_t module_file_allocator(struct catalog *catalog, const struct module_file *file,
                               const struct allocator_kind *kind);
/* Or is about to be, if it has a lease. */
bool module_file_is_rewritten(const struct module_file *file);
/* While there is one, whoever opens the file for writing waits for it to be given up. */
void module_file_set_lease(struct module_file *file, bool is_wanted);
struct parsed_file module_file_source(const struct module_file *file);
/* To be called after each question to the parser. */
void modules_note_failure(struct modules *modules, struct module_file *file);
