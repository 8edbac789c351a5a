/* Watching processes that have no probes: their crashes, their forks and their hangs. */
#pragma once

#include "base/memory.h"
#include "records.h"

struct tracer;

/* The processes to watch for hangs, and the programs whose start the hooks should hear of. */
void tracer_watch(struct tracer *tracer, const u32_vec *pids);
void tracer_await_program(struct tracer *tracer, uint64_t inode, bool is_awaited);
void sentinel_handle_record(void *tracer, const struct hw_record *record, size_t size);
