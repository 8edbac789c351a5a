/* The last lines of the text report: the findings that came more than once, the processes that a signal
 * killed, and one line that sums the session up. That line claims no more than was seen. */
#pragma once

#include "output/text/text_report.h"

/* `has_probes` says whether allocations were traced. `blind_spots` is how many the text has named. */
void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes,
                      size_t blind_spots);
