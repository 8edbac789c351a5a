/* A directory of findings and their recordings, capped in size. The directory itself is all the state. */
#pragma once

#include "output/json_report.h"

/* Creates it if need be. Logs a failure. */
bool spool_prepare(const char *directory);
/* Writes NAME.json and, unless `recording` is -1, copies that file to NAME.hw. Then the oldest files go until
 * the rest fit in `limit`. A failure is logged. */
void spool_add(const char *directory, uint64_t limit, json_object *finding, int recording);
