/* The activity that suspends the probes on malloc_usable_size and its like while they cost too much.
 *
 * Those probes only tell which blocks may rightly use their spare bytes. A program such as redis asks about
 * every block, so they take many traps and leave nothing to check. BPF reports such a process, and the probes
 * then go out of its allocator's file until it ends or calls exec.
 *
 * They go out of all the session's processes. To leave out one, the others would have to be covered anew, and
 * a child that one of them forked just then would lose its probe unnoticed. examine/heap/spare_bytes.c
 * accuses no program that has run without the probes, and says so if it finds a change there. */
#pragma once

#include "trace/tracer.h"

void size_queries_add(struct tracer *tracer);
