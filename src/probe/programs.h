/* Loads the BPF programs that a mode needs, and creates their maps.
 *
 * All programs are in one *object*, of which the executable carries two *builds*: the full one, and one for
 * old kernels. Nothing is attached here. kernel.h does that, and is what other code uses. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

/* A paused thread goes on by itself after this long. */
#define PAUSE_LIMIT (5 * SECOND)

/* What a session wants from BPF. Every mode can list threads. */
enum kernel_mode {
    KERNEL_PROBES,    /* uprobes in chosen processes */
    KERNEL_SNAPSHOTS, /* nothing more */
    KERNEL_SENTINEL,  /* the agent's watch over a host or a cgroup, without uprobes */
    KERNEL_PROCESSES, /* records of chosen processes, without uprobes */
};

struct kernel_options {
    enum kernel_mode mode;
    const char *cgroup;       /* the sentinel's scope, or NULL */
    bool samples_faults;      /* in the chosen processes: see bpf/growth.bpf.h */
    bool has_guards;          /* watchpoints may be set, as for --guard */
    bool checks_freed_blocks; /* see bpf/freed.bpf.h */
    bool sees_new_resources;  /* see bpf/resources.bpf.h */
    uint32_t depth;           /* the most frames in a stack */
    uint64_t ring_size;       /* in bytes */
};

enum kernel_support {
    SUPPORT_FULL,
    SUPPORT_OLD,  /* the build for Linux 5.10, in which no thread can be paused */
    SUPPORT_NONE, /* nothing is loaded, and threads are listed through /proc */
};

/* Returns the object, which the caller destroys, or NULL with errno set. With KERNEL_PROBES the program
 * on_entry is not in it, and `entry_program` gets a descriptor of that, which the caller closes. Otherwise it
 * gets -1. */
struct tracer_bpf *programs_load(const struct kernel_options *options, enum kernel_support support,
                                 int *entry_program);
/* How many threads may wait for the tracer at once. Any others go on without a pause. */
uint32_t programs_max_paused_threads(void);
