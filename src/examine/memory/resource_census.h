/* Takes the inventory of a live process's shared files, descriptors and threads (model/resources.h) from
 * /proc.
 *
 * A *census* covers a family of processes, and goes in *rounds*. In each round a file counts only for the
 * first process that has it, so the family's total is right. A process that is watched over time also has a
 * *history*: what it had at first, and the stacks that have made what came since. */
#pragma once

#include "base/map.h"
#include "model/emitter.h"
#include "target/target.h"

/* Zeroed but for the emitter, which is borrowed, it is ready for its first round. */
struct resource_census {
    struct emitter *emitter;
    uint64_t started_at;    /* by the wall clock; files that are older have not come during the session */
    struct map first_sizes; /* of those files, by key: the bytes when we first saw them, plus one */
    struct map counted;     /* the set of files in this round */
};

/* Zeroed, nothing is known. Stacks are stored plus one. */
struct resource_history {
    struct map descriptor_origins; /* by number + 1: the stack, and in the high half a part of the inode */
    struct map opened_files;       /* by key: the stack at which the process first got each file in memory */
    struct map made_files;         /* the same for those that it has created, or children that have ended */
    struct map made_devices;       /* the set of those files' devices */
    struct map thread_origins;     /* by tid */
    struct map ended_threads;      /* by thread pointer */

    /* What its first inventory had. */
    bool has_baseline;
    struct map first_descriptors, first_threads, first_files; /* sets */
    uint64_t first_file_bytes;

    uint64_t latest_hash; /* of the inventory that was sent last */
};

struct new_descriptor {
    uint32_t number;
    uint32_t stack; /* or 0 */
    uint64_t device, inode;
    bool is_in_memory, is_created;
};

void resource_history_add_descriptor(struct resource_history *history,
                                     const struct new_descriptor *descriptor);
void resource_history_add_thread(struct resource_history *history, uint32_t tid, uint32_t stack);
void resource_history_end_thread(struct resource_history *history, uint32_t tid, uint64_t thread_pointer);
/* The files that a process leaves behind at its end become its parent's. */
void resource_history_inherit_files(struct resource_history *parent, const struct resource_history *child);
void resource_history_free(struct resource_history *history);

/* Sends the inventory of a process, unless that has ended or nothing has changed. `memory` is a live target
 * that is open. `history` is NULL for a single look. */
void resource_census_take(struct resource_census *census, struct target *memory,
                          struct resource_history *history);
void resource_census_end_round(struct resource_census *census);
void resource_census_free(struct resource_census *census);
