#include "cli/reporter.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "detect/dispatch.h"
#include "output/json_report.h"

/* The JSON has them all. */
#define LEAKS_IN_TEXT 20

FILE *output_open(const char *path, const char *option, bool appends)
{
    if (!strcmp(path, "-"))
        return stdout;
    int fd = file_create(AT_FDCWD, path, O_WRONLY | (appends ? O_APPEND : O_TRUNC), 0666);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file)
        log_error("cannot write %s: %s; give %s a path in a writable directory", path, strerror(errno),
                  option);
    return file;
}

bool output_close(FILE *file, const char *path)
{
    bool ok = !fflush(file) && !ferror(file);
    ok &= file == stdout || !fclose(file);
    if (!ok)
        log_error("cannot write all of %s: %s; make room, or choose another path", path, strerror(errno));
    return ok;
}

static void put_finding(struct reporter *reporter, const struct finding *finding)
{
    if (reporter->json) {
        json_put_line(reporter->json, json_finding(reporter->catalog, finding));
        fflush(reporter->json);
    }
    reporter->leaks_seen += finding->kind == FINDING_LEAK;
    if (reporter->text.out && (finding->kind != FINDING_LEAK || reporter->leaks_seen <= LEAKS_IN_TEXT))
        text_put_finding(&reporter->text, reporter->catalog, finding);
}

static void on_found(void *context, struct finding *finding)
{
    struct reporter *reporter = context;
    finding->is_suppressed = suppressions_match(&reporter->suppressions, reporter->catalog, finding);
    if (!finding->is_suppressed && !reporter->is_deferred)
        put_finding(reporter, finding);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    const struct reporter *reporter = context;
    if (reporter->occurred)
        reporter->occurred(reporter->context, finding, event);
}

bool reporter_open(struct reporter *reporter, const struct options *options)
{
    *reporter = (struct reporter){.options = options,
                                  .catalog = catalog_new(),
                                  .wants_leaks = options->leaks,
                                  .is_deferred = options->command == COMMAND_REPORT};
    reporter->analysis =
        analysis_new(reporter->catalog, (struct analysis_listener){on_found, on_occurred, reporter});
    if ((options->suppressions && !suppressions_read(options->suppressions, &reporter->suppressions)) ||
        (options->json && !(reporter->json = output_open(options->json, "--json", false))))
        return false;
    bool is_stdout_taken = options->command == COMMAND_RUN || reporter->json == stdout ||
                           (options->html && !strcmp(options->html, "-"));
    if (options->command != COMMAND_EXPORT)
        reporter->text = text_report_to(is_stdout_taken ? stderr : stdout);
    return true;
}

void reporter_close(struct reporter *reporter)
{
    if (reporter->json && reporter->json != stdout)
        fclose(reporter->json);
    suppressions_free(&reporter->suppressions);
    analysis_free(reporter->analysis);
    catalog_free(reporter->catalog);
}

static void show_blind_spots(struct reporter *reporter)
{
    const u32_vec *spots = &reporter->analysis->model->blind_spots;
    struct text_report text = reporter->text.out ? reporter->text : text_report_to(stderr);
    for (; reporter->blind_spots_shown < spots->count; reporter->blind_spots_shown++) {
        text_put(&text, STYLE_WARNING, "heapwarden: blind spot: %s",
                 catalog_text(reporter->catalog, spots->items[reporter->blind_spots_shown]));
        text_end_line(&text);
        fflush(text.out);
    }
}

void reporter_take(void *context, const struct event *event)
{
    struct reporter *reporter = context;
    analysis_take(reporter->analysis, event);
    if (event->type == EVENT_SESSION) {
        reporter->has_session = true;
        reporter->has_probes |= !(event->flags & SESSION_WITHOUT_PROBES);
        reporter->wants_leaks |= event->flags & SESSION_WITH_LEAKS;
    } else if (event->type == EVENT_BLIND_SPOT && !reporter->is_deferred) {
        show_blind_spots(reporter);
    }
}

static void put_unused_suppressions(const struct reporter *reporter, const string_vec *unused)
{
    vec_each(line, unused) {
        text_put(&reporter->text, STYLE_PLAIN, "heapwarden: the suppression `%s` matched nothing", *line);
        text_end_line(&reporter->text);
    }
}

static bool finish_json(struct reporter *reporter, const string_vec *unused_suppressions)
{
    FILE *json = reporter->json;
    json_object *summary = json_summary(reporter->analysis);
    if (reporter->options->suppressions)
        json_add_strings(summary, "unused_suppressions", unused_suppressions);
    if (reporter->is_deferred)
        json_put_line(json, json_profile(reporter->analysis->model));
    json_put_line(json, summary);
    reporter->json = NULL;
    return output_close(json, reporter->options->json);
}

bool reporter_finish(struct reporter *reporter)
{
    struct analysis *analysis = reporter->analysis;
    analysis_end_session(analysis);
    if (reporter->wants_leaks)
        analysis_report_leaks(analysis);
    vec_each(finding, &analysis->findings.in_order)
        if (reporter->is_deferred && !(*finding)->is_suppressed)
            put_finding(reporter, *finding);
    if (reporter->text.out && reporter->leaks_seen > LEAKS_IN_TEXT) {
        text_put(&reporter->text, STYLE_PLAIN, "heapwarden: %zu smaller leaks are listed only by --json",
                 reporter->leaks_seen - LEAKS_IN_TEXT);
        text_end_line(&reporter->text);
    }
    if (reporter->is_deferred && reporter->has_session)
        text_put_profile(&reporter->text, analysis->model);
    show_blind_spots(reporter);
    string_vec unused = suppressions_unused(&reporter->suppressions);
    if (!reporter->has_session) {
        log_error("the recording was cut short before its first event; record again, and end the tracer with "
                  "Ctrl+C");
    } else if (reporter->text.out) {
        put_unused_suppressions(reporter, &unused);
        text_put_summary(&reporter->text, analysis, reporter->has_probes);
    }
    bool ok = !reporter->json || finish_json(reporter, &unused);
    string_vec_free(&unused);
    return ok && reporter->has_session;
}

bool reporter_has_errors(const struct reporter *reporter)
{
    return analysis_count_findings(reporter->analysis, true);
}

int reporter_exit_status(const struct reporter *reporter)
{
    if (!reporter_has_errors(reporter))
        return EXIT_CLEAN;
    return reporter->options->error_exitcode >= 0 ? (int)reporter->options->error_exitcode : EXIT_FINDINGS;
}
