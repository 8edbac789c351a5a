/* The report for people. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"

struct text_report {
    FILE *out;
    bool has_colour;
};

/* Colour on a terminal, unless NO_COLOR is set. */
struct text_report text_report_to(FILE *out);

enum style {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_FAINT,
    STYLE_ERROR,
    STYLE_WARNING,
    STYLE_HINT,
};

/* The text is made printable, so a newline needs text_end_line(). */
void text_put(const struct text_report *report, enum style style, const char *format, ...) PRINTF_LIKE(3, 4);
void text_end_line(const struct text_report *report);
/* At most `limit` lines. */
void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit);

void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding);
void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes);

/* In text_profile.c. */
void text_put_profile(const struct text_report *report, const struct model *model);
/* The stacks whose live bytes have grown most since the last call. `before` starts out empty. */
void text_put_growth(const struct text_report *report, const struct model *model, u64_vec *before);
