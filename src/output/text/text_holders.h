/* The part of the memory command's text that says what holds a process's memory. */
#pragma once

#include "model/footprint.h"
#include "output/text/text_report.h"

/* Whether the first holder explains the process's main cause, and so should open the report. */
bool holders_explain_footprint(const struct footprint *footprint);
/* Writes a sentence on the first holder, the next few with their contents, and a remedy. */
void text_put_holder_headline(const struct text_report *report, const struct catalog *catalog,
                              const struct footprint *footprint);
/* Writes the same holders as a plain list, if there are any. */
void text_put_holder_list(const struct text_report *report, const struct catalog *catalog,
                          const struct footprint *footprint);
