/* What a live session shows while it runs, apart from its findings. That is one of three things:
 *
 *   the table of --top, at its interval;
 *   under `memory` on a terminal, the growth so far, redrawn in place;
 *   otherwise on a terminal, a progress line with the time, the events and the memory. */
#pragma once

#include "cli/reporter.h"
#include "output/text/text_profile.h"
#include "trace/tracing.h"

enum display_kind {
    DISPLAY_NOTHING,
    DISPLAY_TOP,
    DISPLAY_GROWTH,
    DISPLAY_PROGRESS_REDRAWN,
    DISPLAY_PROGRESS_LINES, /* for `run`, whose command writes to the same terminal */
};

/* A zeroed one shows nothing. */
struct live_display {
    enum display_kind kind;
    uint64_t started_at, next_update;
    bool has_drawn_screen;
    struct growth_history top_history;
};

/* Chooses what to show, by the reporter's options and streams. */
void live_display_start(struct live_display *display, const struct reporter *reporter, uint64_t now);
/* When it next has something to show, or UINT64_MAX. */
uint64_t live_display_next_update(const struct live_display *display);
/* Does nothing before that time. */
void live_display_update(struct live_display *display, const struct reporter *reporter,
                         const struct tracer *tracer, uint64_t now);
/* Clears a screen that it has drawn, for the final report. A finding that is on it stays. */
void live_display_clear(const struct live_display *display, const struct reporter *reporter);
void live_display_free(struct live_display *display);
