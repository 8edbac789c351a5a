/* Where every thread waits, as of an EVENT_FAMILY that the analysis has not taken yet. */
#pragma once

#include "output/text_report.h"

void text_put_threads(const struct text_report *report, struct analysis *analysis);
void json_put_threads(FILE *out, struct analysis *analysis);
