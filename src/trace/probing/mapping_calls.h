/* Answering a thread that is paused at an mmap, mremap or mprotect which may concern probed code.
 *
 * If the call would let the process read, overwrite or replace a breakpoint, the process is withdrawn first.
 * bpf/mapping_calls.bpf.h picks the calls that come here. */
#pragma once

#include "trace/tracer.h"

/* The hook for HW_MAPPING_CALL. */
void handle_mapping_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size);
