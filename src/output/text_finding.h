/* A finding, for people. */
#pragma once

#include "output/text_report.h"

void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding);
