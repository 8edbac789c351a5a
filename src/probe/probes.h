/* Putting probes into processes, and into no others.
 *
 * The sites of files that we meet together form a batch: one tracefs event for entries and one for returns.
 * The kernel sets breakpoints only in processes that have a perf event open on those, and children inherit
 * the perf events. */
#pragma once

#include "binary/modules.h"
#include "probe/kernel.h"

struct probes;

/* What a site number in a record stands for. */
struct site_info {
    uint32_t allocator;
    struct allocator_traits traits; /* of that allocator; all zero if there is none */
    uint8_t role;
    uint16_t flags;
    bool has_size;
    enum unseen_effect effect;
    uint32_t name;     /* with `effect`, for HW_ROLE_UNSEEN */
    uint32_t pool_row; /* see struct probe_site */
    /* By the clock, where no thread waited for it: until then, other probes of its file were missing. */
    uint64_t live_since;
};

/* Before kernel_open(): it forks. Logs a failure. */
struct probes *probes_open(void);
/* Before the first probe. Logs a failure. */
bool probes_try_events(struct probes *probes);
/* What probes_narrow() has left goes in the background, once no debugger is there. */
void probes_close(struct probes *probes);
/* Lets the cleanup helper begin. No more files can be probed. */
void probes_finish(struct probes *probes);
/* To be called now and then: see probe_lock.h. */
void probes_give_way(struct probes *probes);
uint32_t probes_cleanup_helper_pid(const struct probes *probes);

/* Probes every file that has sites and no probes yet, in all traced processes. Returns whether there was
 * any. A file that fails gets a `problem`. */
bool probes_add_new_files(struct probes *probes, struct kernel *kernel, struct modules *modules);
/* Extends all probes to a process. errno says why not. */
bool probes_cover(struct probes *probes, const struct kernel *kernel, uint32_t pid);
/* Takes the breakpoints out of every process but these. A child may have inherited them, so the listed ones
 * are covered anew. Returns false, and takes nothing out, where that fails. */
bool probes_narrow(struct probes *probes, const struct kernel *kernel, const u32_vec *pids);
/* Takes them out of every process that BPF has as withdrawn, or does not have at all. Fails in the same way.
 */
bool probes_withdraw(struct probes *probes, const struct kernel *kernel);
/* Withdraws the batches of which every file has `is_unwanted`. */
void probes_drop_unwanted(struct probes *probes);
/* To be called for each new child. */
void probes_pin(struct probes *probes, uint32_t pid);
void probes_unpin(struct probes *probes, uint32_t pid);
/* Withdraws the probes of files that were rewritten in place. Returns whether events may have been missed. */
bool probes_drop_rewritten(struct probes *probes, struct kernel *kernel, struct modules *modules);
/* `probes` may be NULL. */
const struct site_info *probes_site(const struct probes *probes, uint16_t site);
