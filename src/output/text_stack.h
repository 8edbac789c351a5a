/* Stacks, for people. */
#pragma once

#include "output/text_report.h"

/* At most `limit` lines. If it has frames of the user's own, each run of others is one line. */
void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit);
/* The library function that the origin called and its source line, as far as those are known, and the line's
 * end. */
void text_put_origin_rest(const struct text_report *report, const struct origin *origin);
/* One of a ranking: "  AMOUNT  TITLE", then `note`, if there is one, and the stack. */
void text_put_entry(const struct text_report *report, struct catalog *catalog, const char *amount,
                    uint32_t stack, const char *note);
