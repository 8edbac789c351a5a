/* Hands each event to the detectors that it concerns, and then to the model. */
#pragma once

#include "detect/analysis.h"

void analysis_take(struct analysis *analysis, const struct event *event);
/* Ends the processes that are still running. */
void analysis_end_session(struct analysis *analysis);
void analysis_report_leaks(struct analysis *analysis, bool only_lost);
