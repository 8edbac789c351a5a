/* Stacks as text.
 *
 * Readers look for their own code in a stack. So unless the report has full stacks, each run of other frames
 * is folded into one line, and frames that only start a thread or run the Python interpreter are left out.
 * The origin of a stack is its innermost line of the user's own (model/origin.h). */
#pragma once

#include "output/text/text_report.h"

/* Prints at most `limit` lines, unless the report has full stacks. */
void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit);
/* Ends a line that has named the origin. It adds the library function that the origin called and the text of
 * its source line, as far as those are known. */
void text_put_origin_rest(const struct text_report *report, const struct catalog *catalog,
                          const struct origin *origin);
/* An entry of a ranking: "  AMOUNT  TITLE", then `note`, if there is one, and the stack. */
void text_put_entry(const struct text_report *report, struct catalog *catalog, const char *amount,
                    uint32_t stack, const char *note);
