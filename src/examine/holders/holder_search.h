/* Finds what holds a process's memory, live or in a core file. It needs no history, and neither stops the
 * process nor gives it a page.
 *
 *     graph.h         Python's objects and the heap's blocks, and what refers to what
 *     ownership.h     the shortest path to each from a root, and the bytes behind each
 *     candidates.h    the places on those paths that are worth naming
 *     holder_sizes.h  what each of them alone keeps
 *
 * A process that runs on gives a blurred picture. That is good enough for sizes, but is no proof of a leak.
 * Time and memory are linear in the number of objects and blocks, up to a limit. */
#pragma once

#include "examine/holders/candidates.h"
#include "model/footprint.h"

struct holder_search;

/* All are optional. */
struct holder_search_options {
    struct progress_listener progress;
    /* Addresses that are not in the process's heap, such as those of blocks on a device. holder_search_path()
     * then knows them too. */
    const u64_vec *foreign_blocks;
};

/* Reads the process, which takes nearly all of the time. `memory` is a core, or a live target on which
 * live_target_open() has been called and whose threads can be listed. It and the process must outlive the
 * search, and the process's image should be up to date. Returns NULL if the process has ended. */
struct holder_search *holder_search_open(struct examined_process *process, struct target *memory,
                                         struct holder_search_options options);
/* Accepts NULL. */
void holder_search_close(struct holder_search *search);

/* All in one, with a progress bar: emits the largest holders. `figures` are the process's survey. */
void holders_examine(struct examined_process *process, struct target *memory, const event_vec *figures);

/* Emits the largest holders. With a baseline that has been taken, they are those that have grown most since.
 * `baseline` may be NULL. */
void holder_search_emit(struct holder_search *search, const struct holder_baseline *baseline);
/* The caller frees the result with holder_baseline_free(). */
struct holder_baseline holder_search_baseline(struct holder_search *search);
void holder_baseline_free(struct holder_baseline *baseline);

/* Returns the path of what holds the block or object at an address, such as "__main__.trainer.history" for
 * the data of any tensor in that list. The caller frees it. Returns NULL if no root leads there. */
char *holder_search_path(struct holder_search *search, uint64_t address);
