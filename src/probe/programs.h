/* Loading the BPF programs that a mode needs. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

#define PAUSE_LIMIT (5 * SECOND)

/* The thread lister is loaded in all. */
enum kernel_mode {
    KERNEL_PROBES,
    KERNEL_SNAPSHOTS,
    KERNEL_SENTINEL,
    KERNEL_GROWTH,
};

struct kernel_options {
    enum kernel_mode mode;
    const char *cgroup; /* the sentinel's scope, or NULL */
    bool has_guards;
    bool checks_freed_blocks;
    uint32_t depth;
    uint64_t ring_size;
};

enum kernel_support {
    SUPPORT_FULL,
    SUPPORT_OLD,  /* the build for Linux 5.10, in which no thread can be paused */
    SUPPORT_NONE, /* nothing is loaded, and threads are listed through /proc */
};

/* NULL, with errno, if the kernel refuses. `entry_program` gets a descriptor of on_entry to close, or -1. */
struct tracer_bpf *programs_load(const struct kernel_options *options, enum kernel_support support,
                                 int *entry_program);
/* How many threads may wait for the tracer at once. Any others go on without a pause. */
uint32_t programs_max_paused_threads(void);
