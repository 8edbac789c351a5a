/* Watching processes that have no probes: their crashes, their forks, their hangs and their growth. */
#pragma once

#include "probe/kernel.h"

struct tracer;

/* Every process in the sentinel's scope. */
process_figures_vec tracer_measure_processes(const struct tracer *tracer);
/* Those of them that are to be watched. To be called about once a second. */
void tracer_watch(struct tracer *tracer, const process_figures_vec *processes);
/* Of one of those. */
const string_vec *tracer_labels(const struct tracer *tracer, uint32_t pid);
/* The hooks should hear of the program's starts. */
void tracer_await_program(struct tracer *tracer, uint64_t identity, bool is_awaited);
/* Goes on from what an earlier sentinel knows of the growth of each process. */
void tracer_take_over(struct tracer *tracer, const struct tracer *earlier);
void sentinel_handle_record(void *tracer, const struct hw_record *record, size_t size);
