/* The activity behind --leaks. It decides when and how often to scan a process for lost blocks: at its exit,
 * or at the stop if it lives on. examine/memory/leak_scan.h does the scanning.
 *
 * The process is never stopped for that, so there are two kinds of scan. An *exact* one is made once, and
 * counts only if no thread has run meanwhile. A *repeated* one is for a process that runs: a pointer may be
 * on its way from one place to another, so a block is lost only if several scans in a row agree. */
#pragma once

#include "trace/tracer.h"

void leak_search_add(struct tracer *tracer);
/* Searches the running processes, and ends the activity. It does nothing in a session without that. */
void leak_search_finish(struct tracer *tracer);
