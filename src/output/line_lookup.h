/* Looks up, ahead of an event, the source lines that a detector will judge it by.
 *
 * A lookup asks the parsing helper, and detectors make no system call. Most of them need no names at all. The
 * two that do find the answers in the catalog, because whoever feeds an analysis calls this first. */
#pragma once

#include "detect/analysis.h"

/* Call it just before analysis_take(). For most events it does nothing. */
void look_up_lines_for(const struct analysis *analysis, const struct event *event);
