/* Where memory is, and what has made it grow, as text. A survey of a process is a list of figures
 * (model/footprint.h). Some figures are the parts that add up to its resident size, and the others are
 * details of a part. */
#pragma once

#include "output/text/text_report.h"

/* All of the memory command's report. */
void text_put_memory(const struct text_report *report, const struct model *model);
/* What that command shows while it still runs: only the stacks that have grown. */
void text_put_growth_so_far(const struct text_report *report, const struct model *model);
/* A row for each part, with its largest details. */
void text_put_parts(const struct text_report *report, struct catalog *catalog, const event_vec *figures,
                    uint64_t unsurveyed);
/* Explains the gap between a traced process's resident size and its live blocks at one of its surveys. */
void text_put_gap(const struct text_report *report, const struct model *model,
                  const struct footprint *footprint, const struct memory_survey *survey);
