/* The signal log: what BPF notes of each signal that is sent to `run` or to its command. */
#pragma once

#include <linux/types.h>

/* When the log is full, a new entry replaces the oldest. */
#define HW_SIGNAL_LOG_ENTRIES 4096

struct hw_sent_signal {
    __u64 time;   /* by CLOCK_MONOTONIC */
    __u32 sender; /* 0 for the kernel, and for a process outside our PID namespace */
    __u16 number;
    __u16 is_for_command; /* otherwise it is for the tracer */
};
