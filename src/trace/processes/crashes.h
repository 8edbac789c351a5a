/* The activity that examines a fatal signal, and an exit from the handler of a fault or an abort.
 *
 * A thread can be paused at an abort and at an exit, and then the whole process can be read. It cannot be
 * paused at a fault. There BPF sends a copy of the process's pages ahead of the record, and this keeps
 * them. */
#pragma once

#include "trace/tracer.h"

void crashes_add(struct tracer *tracer);
/* In place of that, for a session in which another activity takes each HW_CRASH and passes it to the next
 * function. */
void crashes_add_on_request(struct tracer *tracer);
/* Examines an HW_CRASH, and sends the events. */
void crash_report_from_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size);

/* Reads the memory that came with a record whose tail is a struct hw_crash: see tracer_record_target(). This
 * needs no activity. */
struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size);
