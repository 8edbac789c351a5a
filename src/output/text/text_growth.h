/* The lines that have made processes grow, as text. */
#pragma once

#include "model/growth_lines.h"
#include "model/model.h"
#include "output/text/text_report.h"

/* Lists entries that have been grouped, under `title`. The unproved ones follow under a title of their own.
 * `indent` goes before each title. */
void text_put_growth_lines(const struct text_report *report, struct catalog *catalog, const entry_vec *lines,
                           const char *indent, const char *title);
/* What has come and stayed in the example and the processes beside it. NULL stands for all that still run. */
void text_put_growth(const struct text_report *report, const struct model *model,
                     const struct footprint *example);
/* Explains the largest spike that any process had, if there was one. */
void text_put_spike(const struct text_report *report, const struct model *model);
