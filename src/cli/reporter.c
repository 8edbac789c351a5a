#include "cli/reporter.h"

#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "cli/outputs.h"
#include "detect/dispatch.h"
#include "examine/sources/source_files.h"
#include "output/jobs.h"
#include "output/json/json_devices.h"
#include "output/json/json_memory.h"
#include "output/json/sarif.h"
#include "output/line_lookup.h"
#include "output/tasks.h"
#include "output/text/text_devices.h"
#include "output/text/text_finding.h"
#include "output/text/text_memory.h"
#include "output/text/text_profile.h"
#include "output/text/text_summary.h"
#include "output/threads.h"
#include "output/words/blind_spot_words.h"

/* The text shows only so many leaks, the largest. The JSON has them all. */
#define LEAKS_IN_TEXT 20
#define LEAST_GROWTH_SHOWN (32 << 20)

/* It leaves what the file holds alone. Logs a failure. */
static bool can_write(const char *path, const char *option)
{
    FILE *file = output_open(path, option, /*appends=*/true);
    return file && output_close(file, path);
}

void reporter_begin_outputs(struct reporter *reporter)
{
    if (reporter->has_begun_outputs)
        return;
    reporter->has_begun_outputs = true;
    output_begin(reporter->json);
    output_begin(reporter->sarif);
}

static void begin_section(const struct reporter *reporter, enum text_section section)
{
    transcript_begin_section(reporter->text.transcript, section);
}

static void put_finding(struct reporter *reporter, const struct finding *finding)
{
    progress_clear();
    reporter_begin_outputs(reporter);
    if (reporter->json) {
        json_put_line(reporter->json, json_finding(reporter->catalog, finding));
        fflush(reporter->json);
    }
    bool is_leak = finding->kind == FINDING_LEAK;
    if (is_leak)
        reporter->leaks_seen++;
    bool is_one_leak_too_many = is_leak && reporter->leaks_seen > LEAKS_IN_TEXT;
    if (reporter->text.out && !is_one_leak_too_many) {
        begin_section(reporter, SECTION_FINDING);
        text_put_finding(&reporter->text, reporter->catalog, finding);
    }
}

/* The analysis calls this for the first occurrence of each finding. */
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

/* Sets from where, and with whose rights, source lines are read. */
static void open_sources(struct catalog *catalog, const struct options *options)
{
    if (options->core)
        source_files_of_core(catalog, options->core, options->sysroot);
    else if (options->command == COMMAND_REPORT || options->command == COMMAND_EXPORT)
        source_files_of_recordings(catalog);
    else
        source_files_of_processes(catalog);
}

/* Leaves `*file` NULL if the option was not given. */
static bool open_if_given(FILE **file, const char *path, const char *option)
{
    if (!path)
        return true;
    *file = output_open(path, option, /*appends=*/false);
    return *file != NULL;
}

/* The text gives way to the command of `run`, and to any other output that goes to stdout. */
static FILE *stream_for_text(const struct reporter *reporter)
{
    const struct options *options = reporter->options;
    if (options->command == COMMAND_RUN || options->has_checkpoints)
        return stderr;
    bool is_stream_on_stdout = reporter->json == stdout || reporter->sarif == stdout;
    bool is_file_on_stdout = output_is_stdout(options->html) || output_is_stdout(options->record);
    return is_stream_on_stdout || is_file_on_stdout ? stderr : stdout;
}

static bool open_streams(struct reporter *reporter)
{
    const struct options *options = reporter->options;
    if (!open_if_given(&reporter->json, options->json, "--json") ||
        !open_if_given(&reporter->sarif, options->sarif, "--sarif"))
        return false;
    if (options->command != COMMAND_EXPORT)
        reporter->text = text_report_to(stream_for_text(reporter));
    return true;
}

static void take_streams(struct reporter *reporter, const struct report_streams *streams)
{
    reporter->json = streams->json;
    reporter->sarif = streams->sarif;
    /* The text will end up on stderr, so that decides about colours. */
    reporter->text = text_report_to(stderr);
    reporter->text.out = streams->text;
}

bool reporter_open(struct reporter *reporter, const struct options *options)
{
    *reporter = (struct reporter){.options = options,
                                  .catalog = catalog_new(),
                                  .leaks = options->leaks,
                                  .is_deferred = options->command == COMMAND_REPORT};
    open_sources(reporter->catalog, options);
    vec_each(pattern, &options->own_patterns)
        vec_push(&reporter->catalog->own_patterns, must_copy(*pattern));
    reporter->analysis =
        analysis_new(reporter->catalog, (struct analysis_listener){on_found, on_occurred, reporter});
    if (options->suppressions && !suppressions_read(options->suppressions, &reporter->suppressions))
        return false;
    if (options->streams)
        take_streams(reporter, options->streams);
    else if (!open_streams(reporter))
        return false;
    reporter->text.has_full_stacks = options->full_stacks;
    reporter->text.grouping = options->grouping;
    /* A bad path should show now, and not after a long run. But the file is written only at the end, since it
     * may be the one of --suppressions. */
    return !options->write_suppressions || can_write(options->write_suppressions, "--write-suppressions");
}

void reporter_close(struct reporter *reporter)
{
    if (reporter->json && reporter->json != stdout)
        fclose(reporter->json);
    if (reporter->sarif && reporter->sarif != stdout)
        fclose(reporter->sarif);
    if (reporter->text.out && reporter->options->streams)
        fclose(reporter->text.out);
    listings_free(&reporter->listings);
    suppressions_free(&reporter->suppressions);
    analysis_free(reporter->analysis);
    if (reporter->catalog)
        source_files_close(reporter->catalog->sources);
    catalog_free(reporter->catalog);
}

static void put_blind_spot(const struct reporter *reporter, const struct blind_spot *spot)
{
    text_put_line(&reporter->text, STYLE_WARNING, "heapwarden: blind spot: %s",
                  blind_spot_words(reporter->catalog, spot));
    fflush(reporter->text.out);
}

/* An expected one, such as the one that every Python program has, waits for the end. */
static void show_new_blind_spots(struct reporter *reporter)
{
    const blind_spot_vec *spots = &reporter->analysis->model->blind_spots;
    while (reporter->text.out && reporter->blind_spots_seen < spots->count) {
        const struct blind_spot *spot = &spots->items[reporter->blind_spots_seen++];
        if (!spot->is_expected)
            put_blind_spot(reporter, spot);
    }
}

/* Such a finding says that the process died, but not which call was at fault. Python's pools bear only on
 * some of those. */
static bool may_hide_cause(const struct blind_spot *spot, const struct finding *finding)
{
    bool is_of_pools = spot->code == BLIND_SPOT_PYTHON_POOLS;
    if (finding->has_clue)
        return false;
    if (finding->kind == FINDING_CRASH)
        return !is_of_pools || finding->facts.crash.may_be_in_python_pool;
    if (finding->kind == FINDING_ALLOCATOR_ABORT)
        return !is_of_pools || finding->facts.allocator_abort.may_be_in_python_pool;
    return finding->kind == FINDING_OUT_OF_MEMORY;
}

/* It qualifies an all-clear, a death without a cause, and any figures. Beside a cause that was found it would
 * only distract. */
static bool does_expected_blind_spot_matter(const struct reporter *reporter, const struct blind_spot *spot)
{
    vec_each(finding, &reporter->analysis->findings.in_order)
        if (may_hide_cause(spot, *finding))
            return true;
    bool has_figures = reporter->is_deferred || reporter->leaks != LEAKS_NONE || reporter->options->top;
    return has_figures || !reporter_has_errors(reporter);
}

/* Shows those that are still to be shown. Returns how many count for the summary, earlier ones included. */
static size_t show_last_blind_spots(struct reporter *reporter)
{
    begin_section(reporter, SECTION_BLIND_SPOTS);
    show_new_blind_spots(reporter);
    bool is_without_heap = reporter->analysis->model->session_flags & SESSION_WITHOUT_HEAP;
    size_t count = 0;
    vec_each(spot, &reporter->analysis->model->blind_spots) {
        if (spot->is_expected && !(reporter->text.out && does_expected_blind_spot_matter(reporter, spot)))
            continue;
        /* Where no allocation is followed, it is no news that Python's are not. */
        if (spot->code == BLIND_SPOT_PYTHON_POOLS && is_without_heap)
            continue;
        if (spot->is_expected)
            put_blind_spot(reporter, spot);
        count++;
    }
    return count;
}

static void show_threads(struct reporter *reporter)
{
    reporter_begin_outputs(reporter);
    if (reporter->text.out)
        listings_add(&reporter->listings, &reporter->text, reporter->analysis);
    if (reporter->json) {
        json_put_threads(reporter->json, reporter->analysis);
        json_put_tasks(reporter->json, reporter->analysis);
    }
}

void reporter_show_listings(struct reporter *reporter)
{
    listings_put(&reporter->listings, &reporter->text, reporter->catalog);
    listings_free(&reporter->listings);
}

/* The findings have been shown by now. The verdict on a job stands for the listings of its many hosts. */
static void put_verdict_and_listings(struct reporter *reporter)
{
    const struct text_report *text = &reporter->text;
    bool has_several_hosts = reporter->listings.count > 1;
    begin_section(reporter, SECTION_THREADS);
    bool has_job = text_put_jobs(text, reporter->analysis, /*with_stacks=*/has_several_hosts);
    bool has_finding = analysis_count_findings(reporter->analysis, /*only_errors=*/false) > 0;
    if (reporter->listings.count && !has_job && !has_finding)
        text_put_line(text, STYLE_STRONG,
                      "heapwarden: no wait is proved to be a hang; the threads stand here:");
    text_put_connections(text, reporter->analysis->model);
    if (has_job && has_several_hosts && !text->has_full_stacks)
        text_put_line(text, STYLE_FAINT, "--full-stacks also shows every thread of the %zu recordings.",
                      reporter->listings.count);
    else
        reporter_show_listings(reporter);
}

/* `flags` are those of the event that begins it. A replay can have several sessions. */
static void note_session(struct reporter *reporter, uint16_t flags)
{
    reporter->has_session = true;
    if (!(flags & SESSION_WITHOUT_PROBES))
        reporter->has_probes = true;
    if (reporter->leaks == LEAKS_NONE && (flags & SESSION_WITH_LEAKS))
        reporter->leaks = (flags & SESSION_ONLY_LOST_LEAKS) ? LEAKS_UNREACHABLE : LEAKS_ALL;
}

void reporter_take(void *context, const struct event *event)
{
    struct reporter *reporter = context;
    /* Nearly all events are these two, and only the analysis has any use for them. */
    if (event->type == EVENT_ALLOC || event->type == EVENT_FREE) {
        analysis_take(reporter->analysis, event);
        return;
    }
    source_files_take(reporter->catalog->sources, event);
    /* This event ends a snapshot of threads. They are shown before the findings that it may bring about. */
    if (event->type == EVENT_FAMILY && (event->flags & FAMILY_TO_SHOW))
        show_threads(reporter);
    look_up_lines_for(reporter->analysis, event);
    analysis_take(reporter->analysis, event);
    if (event->type == EVENT_SESSION)
        note_session(reporter, event->flags);
    else if (event->type == EVENT_BLIND_SPOT && !reporter->is_deferred)
        show_new_blind_spots(reporter);
}

static void put_unused_suppressions(const struct reporter *reporter, const string_vec *unused)
{
    vec_each(line, unused) {
        text_put(&reporter->text, STYLE_PLAIN, "heapwarden: the suppression `%s` matched nothing", *line);
        text_end_line(&reporter->text);
    }
}

/* Writes the closing records, of which the summary is the last, and closes the stream. */
static bool finish_json(struct reporter *reporter, const string_vec *unused_suppressions)
{
    FILE *json = reporter->json;
    json_object *summary = json_summary(reporter->analysis);
    if (reporter->options->suppressions)
        json_add_strings(summary, "unused_suppressions", unused_suppressions);
    const struct model *model = reporter->analysis->model;
    if (reporter->is_deferred || model_profile_is_of_growth(model))
        json_put_memory(json, model, reporter->options->grouping);
    json_put_jobs_and_connections(json, reporter->analysis);
    json_put_devices(json, model, reporter->options->grouping);
    if (reporter->is_deferred)
        json_put_line(json, json_profile(model, reporter->options->grouping));
    if (reporter->earlier)
        json_put_line(json, json_comparison(reporter->earlier, model));
    json_put_line(json, summary);
    reporter->json = NULL;
    return output_close(json, reporter->options->json);
}

/* For --write-suppressions. */
static bool write_baseline(const struct reporter *reporter)
{
    const char *path = reporter->options->write_suppressions;
    if (!path)
        return true;
    FILE *out = output_open(path, "--write-suppressions", /*appends=*/false);
    if (!out)
        return false;
    output_begin(out);
    suppressions_write(out, &reporter->suppressions, reporter->catalog, &reporter->analysis->findings);
    return output_close(out, path);
}

static bool finish_sarif(struct reporter *reporter)
{
    FILE *sarif = reporter->sarif;
    if (!sarif)
        return true;
    reporter->sarif = NULL;
    json_put_line(sarif, sarif_log(reporter->analysis));
    return output_close(sarif, reporter->options->sarif);
}

/* Under --light nobody has asked about memory, so a small growth is not worth a table. */
static bool shows_memory(const struct reporter *reporter)
{
    const struct model *model = reporter->analysis->model;
    if (!model_profile_is_of_growth(model))
        return false;
    if (model->session_flags & SESSION_OF_MEMORY || reporter->is_deferred)
        return true;
    /* Beside an error it would push the cause off the screen. */
    return model->history.profile.live.bytes >= LEAST_GROWTH_SHOWN && !reporter_has_errors(reporter);
}

/* The tables that follow the findings, for the commands that have any. */
static void put_figures(const struct reporter *reporter)
{
    const struct model *model = reporter->analysis->model;
    if (reporter->earlier) {
        begin_section(reporter, SECTION_COMPARISON);
        text_put_comparison(&reporter->text, reporter->earlier, model);
        return;
    }
    if (shows_memory(reporter)) {
        begin_section(reporter, SECTION_MEMORY);
        text_put_memory(&reporter->text, model);
    } else if (reporter->is_deferred && reporter->has_probes) {
        begin_section(reporter, SECTION_PROFILE);
        text_put_profile(&reporter->text, model);
    }
    begin_section(reporter, SECTION_DEVICES);
    text_put_devices(&reporter->text, reporter->analysis);
}

void reporter_report_leaks(struct reporter *reporter)
{
    if (reporter->leaks != LEAKS_NONE && !reporter->has_reported_leaks)
        analysis_report_leaks(reporter->analysis, reporter->leaks == LEAKS_UNREACHABLE);
    reporter->has_reported_leaks = true;
}

/* Makes the findings that only the end can show, and writes all that are still to be written. */
static void put_last_findings(struct reporter *reporter)
{
    struct analysis *analysis = reporter->analysis;
    analysis_end_session(analysis);
    analysis_judge_jobs(analysis);
    reporter_report_leaks(reporter);
    if (reporter->earlier)
        earlier_run_suppress_known(reporter->earlier, analysis);
    if (reporter->is_deferred) {
        vec_each(finding, &analysis->findings.in_order)
            if (!(*finding)->is_suppressed)
                put_finding(reporter, *finding);
    }
    if (reporter->text.out && reporter->leaks_seen > LEAKS_IN_TEXT) {
        begin_section(reporter, SECTION_ONLY_IN_TEXT);
        text_put(&reporter->text, STYLE_PLAIN, "heapwarden: %zu smaller leaks are listed only by --json",
                 reporter->leaks_seen - LEAKS_IN_TEXT);
        text_end_line(&reporter->text);
    }
}

/* Each output is tried even if another has failed. Returns whether all were written. */
static bool finish_outputs(struct reporter *reporter, const string_vec *unused_suppressions,
                           size_t blind_spots)
{
    reporter_begin_outputs(reporter);
    if (reporter->text.out) {
        begin_section(reporter, SECTION_SUMMARY);
        put_unused_suppressions(reporter, unused_suppressions);
        text_put_summary(&reporter->text, reporter->analysis, reporter->has_probes, blind_spots);
    }
    bool is_json_written = !reporter->json || finish_json(reporter, unused_suppressions);
    bool is_sarif_written = finish_sarif(reporter);
    bool is_baseline_written = write_baseline(reporter);
    return is_json_written && is_sarif_written && is_baseline_written;
}

static void finish_without_events(struct reporter *reporter, const string_vec *unused_suppressions)
{
    log_error("the recording was cut short before its first event; record again, and end the tracer with "
              "Ctrl+C");
    /* A file keeps the results of an earlier run, but whoever reads our stdout expects a summary. */
    if (reporter->json == stdout)
        finish_json(reporter, unused_suppressions);
}

bool reporter_finish(struct reporter *reporter)
{
    put_last_findings(reporter);
    if (reporter->text.out && reporter->has_session) {
        put_verdict_and_listings(reporter);
        put_figures(reporter);
    }
    size_t blind_spots = show_last_blind_spots(reporter);
    string_vec unused = suppressions_unused(&reporter->suppressions);
    bool is_written = false;
    if (reporter->has_session)
        is_written = finish_outputs(reporter, &unused, blind_spots);
    else
        finish_without_events(reporter, &unused);
    string_vec_free(&unused);
    return is_written;
}

bool reporter_has_errors(const struct reporter *reporter)
{
    return analysis_count_findings(reporter->analysis, /*only_errors=*/true) > 0;
}

int reporter_exit_status(const struct reporter *reporter)
{
    if (!reporter_has_errors(reporter))
        return EXIT_CLEAN;
    long error_exitcode = reporter->options->error_exitcode;
    return error_exitcode >= 0 ? (int)error_exitcode : EXIT_FINDINGS;
}
