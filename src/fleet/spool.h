/* The directory of --spool, which keeps each finding and its recording, up to a limit on their size.
 *
 * The directory itself is all the state. A file's name is TIME-KIND-FINGERPRINT, so names sort by age. All is
 * done with the rights of whoever called sudo (base/caller.h). */
#pragma once

#include "output/json/json_report.h"

/* Creates the directory if need be, and checks that it can be written. Logs a failure. */
bool spool_prepare(const char *directory);
/* Writes NAME.json and, unless `recording` is -1, copies that file to NAME.hw. Then the oldest files go until
 * the rest fit in `limit`. A failure is logged. */
void spool_add(const char *directory, uint64_t limit, json_object *finding, int recording);
