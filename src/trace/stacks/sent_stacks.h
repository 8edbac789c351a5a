/* The activity that keeps what BPF sends of a stack ahead of the record that needs it.
 *
 * - HW_STACK is the native stack of a call whose result is still to come.
 * - HW_PYTHON_STACK is a thread's Python frames, as addresses of code objects. They hold for all its records
 *   until it sends others.
 * - HW_PYTHON_CODE announces a code object that BPF has not sent before. HW_COPY records come before it, with
 *   the memory of its name and its line table, so that it can be read even if it has been freed since. */
#pragma once

#include "trace/tracer.h"

void sent_stacks_add(struct tracer *tracer);
/* Takes one of the three records for Python. An activity that accounts for its own time can call this in
 * place of having the one above in its list. */
void sent_stacks_keep_python(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size);
