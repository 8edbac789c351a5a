/* The report for people. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"
#include "model/grouping.h"

struct text_report {
    FILE *out;
    bool has_colour;
    bool has_full_stacks; /* library frames are not folded */
    enum grouping grouping;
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
/* A line of its own. */
void text_put_line(const struct text_report *report, enum style style, const char *format, ...)
    PRINTF_LIKE(3, 4);

bool text_can_redraw(const struct text_report *report);
void text_clear_screen(const struct text_report *report);
