/* A process's *image*: the files of code that it has mapped, and where each lies.
 *
 * Such a file is a *module*, and its *bias* is what must be added to an address of the file to get the
 * address in the process. The kernel leaves the gaps between the segments of a program or a loader free for
 * other memory. So a module is listed as one *part* for each run of adjoining segments. Most modules have
 * only one.
 *
 * A zeroed image is empty. It owns its two vectors, and `struct modules` owns the files. */
#pragma once

#include "binary/modules.h"
#include "model/emitter.h"
#include "target/target.h"

/* One part of a module. */
struct loaded_module {
    uint64_t start, end, bias;
    uint64_t inode;           /* as the target's areas give it */
    struct module_file *file; /* its `binary` is never NULL */
    bool is_later_part;       /* it is not its module's first part */
};

typedef VEC(struct loaded_module) loaded_vec;

struct image {
    loaded_vec parts;    /* sorted, and not overlapping */
    loaded_vec unloaded; /* the last few that have been removed, the latest last */
    uint64_t version;    /* images with the same version have the same parts, unless it is 0 */
    size_t last_found;   /* the index at which image_module_at() looks first */
    bool is_listed;      /* the parts are those of the program that the process runs now */
};

struct image_change {
    bool is_read; /* the target's areas could be listed; if not, the image is as it was */
    bool has_added, has_removed;
    bool has_unopened_files;              /* some file of code could not be opened */
    VEC(struct module_file *) unreadable; /* those that opened but could not be parsed; the caller frees it */
};

/* Brings the image up to date, and emits an event for each change, unless `emitter` is NULL. `stack` is that
 * of the dlopen() or dlclose() that has made the changes, or 0. */
struct image_change image_update(struct image *image, struct modules *modules, const struct target *target,
                                 struct emitter *emitter, uint32_t stack);
/* Returns the part that has the address, or NULL. It is good until the next update. */
const struct loaded_module *image_module_at(struct image *image, uint64_t address);
/* Returns the latest of the unloaded parts that had the address, or NULL. */
const struct loaded_module *image_unloaded_at(const struct image *image, uint64_t address);
/* Returns the address of a variable in the first module that has it, or 0. */
uint64_t image_variable(const struct image *image, enum variable variable);

/* The rest are for building an image from something other than a target's areas. */

/* Works out where a whole module lies, given that its code at the file offset `offset` is mapped at `start`.
 * Returns false if `file` is NULL or unreadable, or has no code there. */
bool loaded_module_place(struct loaded_module *module, struct module_file *file, uint64_t inode,
                         uint64_t start, uint64_t offset);
/* Divides a whole module into its parts, and appends those. */
void loaded_append_parts(loaded_vec *modules, const struct loaded_module *whole);
/* Returns a part's EVENT_MAP. The caller fills in the pid. */
struct event loaded_module_event(const struct loaded_module *module, uint32_t tid, uint32_t stack);
