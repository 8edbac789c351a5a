/* The report's last lines. */
#pragma once

#include "output/text_report.h"

/* `blind_spots` is how many the text has named. */
void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes,
                      size_t blind_spots);
