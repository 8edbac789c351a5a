/* A running process, read through /proc and process_vm_readv. It is never stopped. */
#pragma once

#include "target/target.h"

/* Only BPF can read the registers of a thread that is not stopped. */
struct thread_lister {
    hw_thread_vec (*list)(const void *context, uint32_t pid);
    const void *context;
};

extern const struct target_backend live_backend;

/* Without a lister it has no threads. */
static inline struct target live_target(uint32_t pid, uint32_t tid, const struct thread_lister *lister)
{
    return (struct target){&live_backend, lister, pid, tid, .is_whole = true};
}

/* For reading much of it. process_vm_readv pins the pages that it reads, and so gives a forked child its own
 * copy of each; /proc/PID/mem does not. It must be closed either way, and errno says why not. */
bool live_target_open(struct target *target);
void live_target_close(struct target *target);
