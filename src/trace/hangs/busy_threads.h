/* Samples the threads that are running, to show their share of a processor and where they stay.
 *
 * A sample is a listing, as for any snapshot, so nothing is stopped, signalled or set on the target. It has
 * the registers of the thread's last timer tick, and the stack is read a little later. So the inner frames of
 * one sample may be wrong, and only what many samples agree on should be believed. */
#pragma once

#include "examine/threads/snapshot.h"
#include "trace/tracer.h"

/* Zeroed, it has none. */
struct busy_threads {
    struct map by_tid;
    size_t rounds;
};

/* Samples all tracees together. That takes a third of a second, or much less if none of their threads runs.
 */
struct busy_threads busy_threads_sample(struct tracer *tracer);
/* Gives the busy ones among the snapshot's threads their details. One that is running also gets the stack
 * that its samples agree on best. */
void busy_threads_describe(const struct busy_threads *busy, struct snapshot *snapshot);
void busy_threads_free(struct busy_threads *busy);
