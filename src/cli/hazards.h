/* `doctor PID`: what could go wrong in a process that is healthy so far. */
#pragma once

#include "output/text_report.h"

/* Returns the exit status. */
int hazards_report(const struct text_report *report, uint32_t pid);
