/* The perf events that make the kernel put a batch's breakpoints into a process. See probes.h for the terms.
 *
 * One hazard comes with inheritance. When the scheduler switches between relatives whose perf events are all
 * inherited, it *swaps* their lists of events to save time. A uprobe event still names its first owner, so
 * the exit of one relative would then take the other's breakpoints out.
 *
 * From Linux 6.12, asking for PERF_SAMPLE_READ forbids the swap. Before that, each process gets a *pin*: a
 * dummy event that is not inherited, which makes its list unlike any other. */
#pragma once

#include "probe/probes_state.h"

/* In place of a pid: every process that BPF traces and does not have as withdrawn. */
#define ALL_PROBED_PROCESSES 0

/* Tries whether this kernel can forbid swaps, with an event on a process of our own. */
bool batch_coverage_can_forbid_swaps(uint32_t own_pid);
/* Covers each thread of `scope`, which is a pid or ALL_PROBED_PROCESSES. On failure it sets errno, and keeps
 * what it could open. */
bool batch_coverage_add(struct probes *probes, struct batch *batch, const struct kernel *kernel,
                        uint32_t scope);
/* Closes the batch's oldest perf events, here and in the cleanup helper. */
void batch_coverage_close_oldest(struct probes *probes, struct batch *batch, size_t count);
