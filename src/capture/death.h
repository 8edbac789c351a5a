/* An abort, a fault or a watched write: where it happened, and whether that was inside an allocator. */
#pragma once

#include "capture/tracee.h"

/* For a record with struct hw_death. */
struct target_memory memory_of_record(const struct hw_record *record, size_t size);
void handle_write(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                  size_t size);
void handle_death(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                  size_t size);
