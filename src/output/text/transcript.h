/* A copy of the text report as lines of styled spans, from which the HTML page takes its words and figures.
 * So whatever the text comes to say, the page says too.
 *
 * A zeroed transcript is empty, and it owns its texts. Each function that changes one accepts NULL, which
 * stands for a report that has none. */
#pragma once

#include "base/memory.h"

enum style {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_FAINT,
    STYLE_ERROR,
    STYLE_WARNING,
    STYLE_HINT,
};

/* The page arranges these in an order of its own. */
enum text_section {
    SECTION_FINDING = 1, /* a single one */
    SECTION_THREADS,
    SECTION_COMPARISON,
    SECTION_MEMORY,
    SECTION_PROFILE,
    SECTION_DEVICES,
    SECTION_BLIND_SPOTS,
    SECTION_SUMMARY,
    SECTION_ONLY_IN_TEXT, /* what is not true of the page */
    TEXT_SECTIONS,
};

struct transcript_span {
    enum style style;
    char *text;
};

struct transcript_line {
    VEC(struct transcript_span) spans;
    enum text_section begins_section; /* or 0 */
    uint32_t stack;                   /* that it tells of, or 0 */
    bool is_frame;                    /* it is a part of that stack's listing */
};

struct transcript {
    VEC(struct transcript_line) lines;
    struct transcript_line open; /* the one that is being written */
};

void transcript_free(struct transcript *transcript);
void transcript_add(struct transcript *transcript, enum style style, const char *text);
void transcript_end_line(struct transcript *transcript);
/* Moves the lines of `from` to the end of `to`. */
void transcript_move(struct transcript *to, struct transcript *from);

/* These describe the line that is being written, or is about to be. */
void transcript_begin_section(struct transcript *transcript, enum text_section section);
void transcript_note_entry(struct transcript *transcript, uint32_t stack);
void transcript_note_frame(struct transcript *transcript, uint32_t stack);
