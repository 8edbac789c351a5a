/* Watching processes that have no probes: their deaths, their forks and their hangs. */
#pragma once

#include "capture/tracee.h"

void sentinel_handle_record(void *capture, const struct hw_record *record, size_t size);
/* The sentinel tells the model of a process only when there is something to look at. */
void sentinel_introduce(struct capture *capture, struct tracee *tracee);
