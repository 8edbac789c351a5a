/* The back end of target.h for a running process, which is read through /proc and process_vm_readv. It is
 * never stopped, so two reads may show it at different moments. */
#pragma once

#include "target/target.h"

/* Only BPF can read the registers of a thread that is not stopped. That is a later layer, so the caller
 * supplies the function. `list` promises what target_threads() does. */
struct thread_lister {
    hw_thread_vec (*list)(const void *context, uint32_t pid);
    const void *context;
};

extern const struct target_backend live_backend;

/* Returns a target that reads the process through its thread `tid`. The lister must outlive it. With NULL
 * for that, target_threads() fails with ENOTSUP. */
static inline struct target live_target(uint32_t pid, uint32_t tid, const struct thread_lister *lister)
{
    return (struct target){
        .backend = &live_backend, .source = lister, .pid = pid, .tid = tid, .is_whole = true};
}

/* As target_areas(), for a process whose memory and files will not be read. It tries none of its mounts, as
 * that does for silent_areas.h. */
struct area_list live_target_bare_areas(const struct target *target);

/* Prepares a target for reading much of its memory, by opening /proc/PID/mem and /proc/PID/pagemap.
 * process_vm_readv pins the pages that it reads, and so gives a forked child its own copy of each; the file
 * does not. From then on no read gives the process a page that it has never had. Returns false and sets errno
 * on failure. Call live_target_close() either way. */
bool live_target_open(struct target *target);
/* Closes those two files, and frees the cache. */
void live_target_close(struct target *target);
