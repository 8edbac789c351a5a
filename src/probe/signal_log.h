/* Reading the log of bpf/signal_log.bpf.h, which has the signals that others send to `run` or its command. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "signals.h"

struct kernel;

/* The descriptor stays the kernel object's, and is good until that is closed. */
struct signal_log {
    int queue;
    /* While this is not 0, BPF has stopped a process, and the tracer must go on running to continue it. */
    const volatile uint32_t *stopped_processes;
};

/* Logs from now on. The kernel object must have been opened for probes. */
struct signal_log signal_log_start(const struct kernel *kernel, uint32_t command_pid);
/* Takes the oldest entry out of the log. Returns false if it is empty. Any thread may call this. */
bool signal_log_next(const struct signal_log *log, struct hw_sent_signal *entry);
