/* The Python frames that BPF sends as addresses. */
#pragma once

#include "trace/tracer.h"

/* Keeps the frames of an HW_PYTHON_STACK until the thread's next record takes them. */
void python_keep_calls(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size);
