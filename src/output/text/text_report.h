/* Writing the report that people read: styled pieces of text, and line ends. Much of that text comes from a
 * target, so all of it is made printable here, and nothing can steer the terminal. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"
#include "model/grouping.h"
#include "output/text/transcript.h"

struct text_report {
    FILE *out;
    bool has_colour;
    bool has_full_stacks; /* library frames are not folded */
    enum grouping grouping;
    uint32_t pid;                  /* whose source lines are quoted; 0 unless the text is about one process */
    struct transcript *transcript; /* gets a copy of the text, unless it is NULL */
};

/* Colour on a terminal, unless NO_COLOR is set. */
struct text_report text_report_to(FILE *out);

/* A newline in the text would be escaped like any control character: use text_end_line(). */
void text_put(const struct text_report *report, enum style style, const char *format, ...) PRINTF_LIKE(3, 4);
void text_end_line(const struct text_report *report);
/* The same, and ends the line. */
void text_put_line(const struct text_report *report, enum style style, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Whether the report goes to a terminal, on which text_clear_screen() works. */
bool text_can_redraw(const struct text_report *report);
void text_clear_screen(const struct text_report *report);
