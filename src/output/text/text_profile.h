/* The heap profile as text: the rankings of `report`, and the entries that `--top` shows while tracing. An
 * entry is a group of stacks, such as all that come from one line (model/grouping.h). */
#pragma once

#include "output/text/text_report.h"

/* Prints nothing if nothing was allocated. */
void text_put_profile(const struct text_report *report, const struct model *model);

/* What text_put_top() remembers from one call to the next. It starts zeroed. */
struct growth_history {
    struct map entries; /* the live bytes of each at the latest samples, by its key */
    size_t samples;
};

/* Takes a sample, and prints the entries that have grown most steadily over the latest samples. */
void text_put_top(const struct text_report *report, const struct model *model,
                  struct growth_history *history);
void growth_history_free(struct growth_history *history);
