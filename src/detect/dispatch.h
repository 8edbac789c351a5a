/* The way into an analysis: each event goes to the detectors that it concerns, and then to the model. */
#pragma once

#include "detect/analysis.h"

void analysis_take(struct analysis *analysis, const struct event *event);
/* Ends the processes that are still running, so that their blocks count as left over. */
void analysis_end_session(struct analysis *analysis);
/* Once, after the last session: judges the distributed jobs that the sessions have seen together. */
void analysis_judge_jobs(struct analysis *analysis);
/* Call it after analysis_end_session(). With `only_lost`, blocks that are still reachable are left out, and
 * the rest are errors. */
void analysis_report_leaks(struct analysis *analysis, bool only_lost);

/* Two detectors judge stacks by their source lines, and detectors look nothing up. So before an event of
 * these types the caller asks which stacks those are, and looks them up: see output/line_lookup.h. The caller
 * frees each list. */

/* For EVENT_FAMILY: stack_from_own_code() will be asked of these. */
u32_vec analysis_stacks_to_classify(const struct analysis *analysis, const struct event *event);
/* For EVENT_OUT_OF_MEMORY: stack_origin_line() will be asked of these. */
u32_vec analysis_stacks_to_group(const struct analysis *analysis, const struct event *event);
