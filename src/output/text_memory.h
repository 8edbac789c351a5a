/* Where memory is, and what has made it grow, for people. */
#pragma once

#include "output/text_report.h"

/* All of the memory command's report. */
void text_put_memory(const struct text_report *report, const struct model *model);
/* Only the stacks that have grown, while it runs. */
void text_put_growth_so_far(const struct text_report *report, const struct model *model);
void text_put_parts(const struct text_report *report, struct catalog *catalog, const event_vec *figures);
/* Why a traced process has more resident than its live blocks, if it has much more. */
void text_put_gap(const struct text_report *report, struct catalog *catalog,
                  const struct footprint *footprint, const struct memory_survey *survey);
