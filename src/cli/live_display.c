#include "cli/live_display.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "output/text/text_devices.h"
#include "output/text/text_memory.h"

#define REDRAW_INTERVAL SECOND
#define FIRST_PROGRESS_LINE (3 * SECOND)
#define LONGEST_PAUSE_BETWEEN_LINES (60 * SECOND)

static enum display_kind choose_kind(const struct reporter *reporter)
{
    const struct options *options = reporter->options;
    if (options->command == COMMAND_MEMORY && text_can_redraw(&reporter->text))
        return DISPLAY_GROWTH;
    if (options->top)
        return DISPLAY_TOP;
    if (!reporter->has_probes || options->is_worker || !isatty(STDERR_FILENO))
        return DISPLAY_NOTHING;
    /* Such a command runs at nearly its own speed, maybe for days, and its terminal is best left to it. */
    if (options->command == COMMAND_RUN && options->light)
        return DISPLAY_NOTHING;
    return options->command == COMMAND_RUN ? DISPLAY_PROGRESS_LINES : DISPLAY_PROGRESS_REDRAWN;
}

static void schedule_update(struct live_display *display, const struct options *options, uint64_t now)
{
    uint64_t elapsed = now - display->started_at;
    uint64_t pause = REDRAW_INTERVAL;
    if (display->kind == DISPLAY_TOP)
        pause = options->top;
    /* Lines stay on the screen among the command's own, so each pause is as long as all before it. */
    if (display->kind == DISPLAY_PROGRESS_LINES)
        pause = MIN(MAX(elapsed, FIRST_PROGRESS_LINE), LONGEST_PAUSE_BETWEEN_LINES);
    display->next_update = now + pause;
}

void live_display_start(struct live_display *display, const struct reporter *reporter, uint64_t now)
{
    display->kind = choose_kind(reporter);
    display->started_at = now;
    schedule_update(display, reporter->options, now);
}

uint64_t live_display_next_update(const struct live_display *display)
{
    return display->kind == DISPLAY_NOTHING ? UINT64_MAX : display->next_update;
}

static bool has_findings(const struct reporter *reporter)
{
    return reporter->analysis->findings.in_order.count > 0;
}

static void draw_growth(struct live_display *display, const struct reporter *reporter)
{
    /* Redrawing would wipe a finding off the screen. */
    if (has_findings(reporter))
        return;
    text_clear_screen(&reporter->text);
    text_put_growth_so_far(&reporter->text, reporter->analysis->model);
    display->has_drawn_screen = true;
}

static void show_progress(const struct live_display *display, const struct model *model,
                          const struct tracer *tracer, uint64_t now)
{
    if (!progress_is_visible())
        return;
    char *line = must_format("%.0f s, ", (double)(now - display->started_at) / SECOND);
    if (!(model->session_flags & SESSION_WITHOUT_HEAP))
        text_append(&line, "%" PRIu64 " events, %s live, ", model->events,
                    text_bytes(model->history.profile.live.bytes).text);
    text_append(&line, "%s resident", text_bytes(tracer_resident_bytes(tracer)).text);
    if (display->kind == DISPLAY_PROGRESS_LINES)
        log_note("%s", line);
    else
        progress_show("%s", line);
    free(line);
}

void live_display_update(struct live_display *display, const struct reporter *reporter,
                         const struct tracer *tracer, uint64_t now)
{
    if (now < live_display_next_update(display))
        return;
    const struct model *model = reporter->analysis->model;
    if (display->kind == DISPLAY_TOP)
        text_put_top(&reporter->text, model, &display->top_history);
    else if (display->kind == DISPLAY_GROWTH)
        draw_growth(display, reporter);
    else
        show_progress(display, model, tracer, now);
    if (display->kind == DISPLAY_TOP || (display->kind == DISPLAY_GROWTH && !has_findings(reporter)))
        text_put_devices_now(&reporter->text, model);
    schedule_update(display, reporter->options, now);
}

void live_display_clear(const struct live_display *display, const struct reporter *reporter)
{
    if (display->has_drawn_screen && !has_findings(reporter))
        text_clear_screen(&reporter->text);
}

void live_display_free(struct live_display *display)
{
    growth_history_free(&display->top_history);
}
