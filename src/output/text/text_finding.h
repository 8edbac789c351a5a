/* A finding as text: its headline and the user's line, the evidence, the stacks with the likeliest cause
 * first, and a hint. The sentences come from output/words/. */
#pragma once

#include "output/text/text_report.h"

/* Writes it in one piece and flushes, so that a target's own output does not land in the middle. */
void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding);
