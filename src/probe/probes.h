/* Puts probes into the traced processes, and into no others.
 *
 * A *site* is an instruction of a file that is to be probed (binary/sites.h). The sites of files that we meet
 * together form a *batch*. In tracefs a batch is one group with two events, one for entries and one for
 * returns, and each event has many sites. Defining an event sets no breakpoint. The kernel does that only in
 * a process that has a perf event open on it. Those perf events are the batch's *coverage*: we open one for
 * each thread, and new threads and children inherit them.
 *
 *     batch --> tracefs event "entry" --> sites in libc.so.6, ld.so ...
 *                  ^   ^   ^
 *                  |   |   +-- link: holds our BPF program, which then runs for every hit of the event
 *                  |   +------ coverage, on thread 100  -- inherited by -->  its child, process 230
 *                  +---------- coverage, on thread 101
 *
 * An inherited event cannot be closed by itself, but goes with the one that we opened. So to *withdraw* the
 * breakpoints from one process, we cover all the others anew and then close the old coverage.
 *
 * The *heap sites* are those that follow an allocator of host memory. They take nearly all the traps, so a
 * session may go without them, or have them only for a while. They then get batches of their own.
 *
 * A file's *size queries*, such as malloc_usable_size, may be set *apart* in a batch of their own. They can
 * then be *suspended*, by closing its coverage. Its event stays defined, since removing one would wait for
 * every paused thread.
 *
 * The caller owns the struct probes. The files belong to `modules`, which must outlive it. The definitions
 * are removed by the cleanup helper (cleanup_helper.h), even if the tracer is killed. */
#pragma once

#include "binary/modules.h"
#include "probe/kernel.h"
#include "probe/site_info.h"

struct probes;

/* Starts the cleanup helper. That forks, so call this before kernel_open(). Logs a failure and
 * returns NULL. */
struct probes *probes_open(enum heap_sites heap_sites);
/* Finds out how perf events behave on this kernel. Call it before the first probe. Logs a failure. */
bool probes_try_events(struct probes *probes);
/* Lets the cleanup helper begin. No more files can be probed. */
void probes_finish(struct probes *probes);
/* Accepts NULL. Breakpoints that probes_narrow() has left go in the background, once no debugger is there. */
void probes_close(struct probes *probes);
/* Call this now and then, so that other tracers get their turn at removing probes: see probe_lock.h. */
void probes_give_way(struct probes *probes);
uint32_t probes_cleanup_helper_pid(const struct probes *probes);
/* For an unknown number, or if `probes` is NULL, it returns a site without an allocator. */
const struct site_info *probes_site(const struct probes *probes, uint16_t site);

/* Adding and removing files. */

/* Probes every file that has sites and no probes yet, in all traced processes. Returns whether there was
 * any. A file that fails gets a `problem`. */
bool probes_add_new_files(struct probes *probes, struct kernel *kernel, struct modules *modules);
/* Gives probes to the heap sites of all probed files, and of those that follow. They go in one by one. */
void probes_add_heap_sites(struct probes *probes, struct kernel *kernel, struct modules *modules);
/* The reverse. */
void probes_drop_heap_sites(struct probes *probes);
bool probes_have_heap_sites(const struct probes *probes);
/* Takes the breakpoints on a file's size queries out of all processes, if they are apart. */
void probes_suspend_size_queries(struct probes *probes, struct module_file *file);
/* The reverse. If it fails, they stay suspended. */
void probes_resume_size_queries(struct probes *probes, const struct kernel *kernel, struct module_file *file);
/* Removes the batches of which every file has `is_unwanted`. It clears that mark on the files that stay. */
void probes_drop_unwanted(struct probes *probes);
/* Removes the probes of files that were rewritten in place. The other files of their batches are probed
 * again. Returns whether that happened, so that events may have been missed. */
bool probes_drop_rewritten(struct probes *probes, struct kernel *kernel, struct modules *modules);

/* Adding and removing processes. Those that return false leave the reason in errno. */

/* Extends all probes to a process. */
bool probes_cover(struct probes *probes, const struct kernel *kernel, uint32_t pid);
/* Withdraws the breakpoints from every process but these. If it fails, it has withdrawn none. */
bool probes_narrow(struct probes *probes, const struct kernel *kernel, const u32_vec *pids);
/* Withdraws them from every process that BPF has as withdrawn, or does not have at all. Fails in the same
 * way. */
bool probes_withdraw(struct probes *probes, const struct kernel *kernel);
/* Keeps a process's breakpoints safe from the exits of its relatives, as batch_coverage.h explains. Call it
 * for each new child, and probes_unpin() when that has gone. */
void probes_pin(struct probes *probes, uint32_t pid);
void probes_unpin(struct probes *probes, uint32_t pid);
