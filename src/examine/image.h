/* The files of code that a process has mapped, and where. */
#pragma once

#include "binary/modules.h"
#include "model/emitter.h"
#include "target/target.h"

struct loaded_module {
    uint64_t start, end, bias;
    uint64_t inode; /* as the target's areas give it */
    struct module_file *file;
    bool is_later_part; /* the kernel leaves the gaps in a program or a loader free for other memory */
};

typedef VEC(struct loaded_module) loaded_vec;

struct image {
    loaded_vec parts;    /* sorted */
    loaded_vec unloaded; /* the latest last */
    uint64_t version;    /* equal ones mean equal parts, but 0 says nothing */
    size_t last_found;
    bool is_listed; /* the parts are those of the present program */
};

struct image_change {
    bool is_read; /* if not, the image is as it was */
    bool has_added, has_removed;
    bool has_unopened_files;
    VEC(struct module_file *) unreadable; /* for the caller to free */
};

/* Brings the image up to date, and tells `emitter` what has changed, unless that is NULL. `stack` is the
 * load's. */
struct image_change image_update(struct image *image, struct modules *modules, const struct target *target,
                                 struct emitter *emitter, uint32_t stack);
const struct loaded_module *image_module_at(struct image *image, uint64_t address);
/* The latest that has had the address, or NULL. */
const struct loaded_module *image_unloaded_at(const struct image *image, uint64_t address);
/* The address of a variable in the first module that has it, or 0. */
uint64_t image_variable(const struct image *image, enum variable variable);

/* Where a file lies whose code at `offset` is mapped at `start`. Fails if `file` is NULL or unreadable. */
bool loaded_module_place(struct loaded_module *module, struct module_file *file, uint64_t inode,
                         uint64_t start, uint64_t offset);
/* Appends the file as one part for each run of segments. */
void loaded_append_parts(loaded_vec *modules, const struct loaded_module *whole);
/* Its EVENT_MAP, which still lacks the pid. */
struct event loaded_module_event(const struct loaded_module *module, uint32_t tid, uint32_t stack);
