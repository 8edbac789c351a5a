/* The files of code that targets use, each opened once and held open while it is in use, so that a replaced
 * library still symbolizes. */
#pragma once

#include <sys/stat.h>

#include "binary/symbolizer.h"
#include "binary/unwind_rule.h"
#include "model/catalog.h"

/* A place in a file where a frame stands. */
struct code_point {
    struct unwind_rule rule;
    struct api_use callee;
    uint32_t frame;
    uint32_t roles;
    bool has_rule, has_callee;
    bool calls_own_free;
};

struct module_file {
    struct binary *binary; /* NULL if it cannot be read */
    char *problem;         /* why it is not probed */
    char *path;
    uint32_t id; /* in the catalog */
    uint32_t allocator;
    int root;
    struct stat status;
    bool is_probed;
    bool is_reported;
    bool has_cut_stacks;
    bool is_expected; /* probed ahead of a program that is still to start */
    bool is_unwanted; /* about to be let go of */
    uint64_t last_used;
    struct map points;
    struct symbolizer *symbolizer;
};

struct modules {
    struct catalog *catalog;
    struct probe_policy policy;
    VEC(struct module_file *) all;
    VEC(struct module_file *) unprobed;
    VEC(struct module_file *) closing; /* still borrowed */
    struct map once_probed; /* by inode, a hash of the version whose probes the kernel may still have */
    struct map by_inode;    /* as fstat gives it */
    struct map by_mapped;   /* as /proc gives it, which differs on overlays and btrfs */
    struct map by_id;
    struct map roots;
};

/* Becomes the catalog's resolver. */
void modules_init(struct modules *modules, struct catalog *catalog);
void modules_free(struct modules *modules);

/* A line of /proc/PID/maps. */
struct memory_area {
    uint64_t start, end, offset, device, inode;
    bool is_code, is_shared;
    const char *path;
};

/* Cuts up `*text` as it goes. */
bool memory_area_next(char **text, struct memory_area *area);

/* NULL if the file cannot be opened. */
struct module_file *modules_of_area(struct modules *modules, uint32_t tid, const struct memory_area *area);
/* For a process that is gone. The size guards against a file that has been replaced since. */
struct module_file *modules_of_path(struct modules *modules, int root, const char *path, uint64_t size);
/* The thread's root directory, which stays open; -1 if it is gone. */
int modules_root_of(struct modules *modules, uint32_t tid);
/* The files that an exec of `path` by that thread would load first. Returns the program, or NULL. */
struct module_file *modules_of_program(struct modules *modules, uint32_t tid, const char *path);
/* Queues the file for probes_add_new_files(), if it needs that. */
void modules_want_probes(struct modules *modules, struct module_file *file);

/* Lets go of the files that have `is_unwanted`, once their frames have names, and of the roots that neither a
 * file nor `roots_in_use` (by descriptor + 1) needs. */
void modules_release_unwanted(struct modules *modules, struct map *roots_in_use);
uint32_t module_file_allocator(struct catalog *catalog, const struct module_file *file,
                               const struct allocator_kind *kind);
bool module_file_is_rewritten(const struct module_file *file);
struct debug_search module_file_search(const struct module_file *file);
/* `offset` is one past an address inside the instruction. The point stays where it is. */
struct code_point *module_file_point(struct modules *modules, struct module_file *file, uint64_t offset);
