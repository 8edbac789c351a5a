/* The heap profile, and how it changes, for people. */
#pragma once

#include "output/text_report.h"

void text_put_profile(const struct text_report *report, const struct model *model);

/* The live bytes of each entry at the latest calls. Zeroed, there have been none. */
struct growth_history {
    struct map entries;
    size_t calls;
};

/* The entries that have grown most steadily over those. */
void text_put_top(const struct text_report *report, const struct model *model,
                  struct growth_history *history);
void growth_history_free(struct growth_history *history);
