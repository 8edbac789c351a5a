/* The Python frames that BPF sends as addresses. */
#pragma once

#include "trace/tracer.h"

/* For an HW_COPY, and for the HW_PYTHON_CODE that follows those. */
void python_keep_copy(struct tracee *tracee, const struct hw_record *record);
void python_keep_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
/* Keeps the frames of an HW_PYTHON_STACK until the thread sends others. */
void python_keep_calls(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size);
