#include "cli/replay.h"

#include <sys/stat.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "binary/resolve.h"
#include "cli/outputs.h"
#include "detect/dispatch.h"
#include "recording/reader.h"

/* A replay that is over sooner shows no progress bar. */
#define PROGRESS_DELAY SECOND
#define PROGRESS_INTERVAL (200 * MILLISECOND)

/* The catalog points at it, so it must not move. */
struct replay {
    struct reporter reporter;
    const struct export_format *format; /* NULL without an export */
    void *export_state;
    struct map symbolizers; /* by module */
    uint64_t next_progress;
};

/* Opens it on first use. The module's own file is not at hand in a replay, so only debug files can help. */
static struct symbolizer *symbolizer_of(struct replay *replay, const struct catalog *catalog,
                                        uint32_t module_id)
{
    struct map_entry *entry = map_put(&replay->symbolizers, module_id);
    if (entry->pointer)
        return entry->pointer;
    const struct module *module = catalog_module(catalog, module_id);
    struct debug_search search = {.path = catalog_text(catalog, module->path),
                                  .identity = catalog_text(catalog, module->identity),
                                  .has_build_id = module->flags & MODULE_HAS_BUILD_ID,
                                  .root = -1,
                                  .directories = &replay->reporter.options->debug_directories,
                                  .may_download = true};
    entry->pointer = symbolizer_open(NULL, &search);
    return entry->pointer;
}

/* The catalog calls this for a frame that the recording has no name for. */
static void resolve_from_debug_files(void *context, struct catalog *catalog, uint32_t frame_id)
{
    const struct frame *frame = catalog_frame(catalog, frame_id);
    if (!frame->module)
        return;
    struct symbolizer *symbolizer = symbolizer_of(context, catalog, frame->module);
    /* A frame's offset is that of a return address, and the call ends one byte before it. */
    uint64_t call_offset = frame->offset - 1;
    resolve_frame(catalog, frame_id, symbolizer_lookup(symbolizer, call_offset, frame->roles & FRAME_DATA));
}

static void take_event(void *context, const struct event *event)
{
    struct replay *replay = context;
    if (replay->format && replay->format->take)
        replay->format->take(replay->export_state, event);
    reporter_take(&replay->reporter, event);
}

/* `done` goes from 0 to 1. */
static void show_progress(void *context, double done)
{
    static const char full_bar[] = "##############################";
    struct replay *replay = context;
    if (clock_now() < replay->next_progress || !progress_is_visible())
        return;
    int width = (int)strlen(full_bar);
    int filled = (int)(done * width);
    progress_show("reading [%-*.*s] %.0f%%", width, filled, full_bar, 100 * done);
    replay->next_progress = clock_now() + PROGRESS_INTERVAL;
}

/* A file has several sessions if recordings were joined end to end. */
static bool replay_file(struct replay *replay, const char *path)
{
    struct reader *reader = reader_open(path);
    if (!reader)
        return false;
    bool is_read;
    do {
        is_read = reader_replay(reader, replay->reporter.catalog, (struct event_sink){take_event, replay},
                                show_progress);
        analysis_end_session(replay->reporter.analysis);
    } while (is_read && reader_has_more(reader));
    reader_close(reader);
    return is_read;
}

/* Stops at the first file that cannot be read. Otherwise it finishes the report. */
static bool replay_files_and_report(struct replay *replay)
{
    const string_vec *paths = &replay->reporter.options->operands;
    bool is_read = true;
    for (size_t i = 0; is_read && i < paths->count; i++)
        is_read = replay_file(replay, paths->items[i]);
    progress_clear();
    return is_read && reporter_finish(&replay->reporter);
}

static bool check_recording(const char *path)
{
    /* A pipe can be read only once, so it is left for the replay. */
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return true;
    struct reader *reader = reader_open(path);
    bool is_recording = reader != NULL;
    reader_close(reader);
    return is_recording;
}

static bool check_debug_directory(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return true;
    log_error("%s is not a directory; give --debug-dir one that holds debug files or unstripped programs",
              path);
    return false;
}

/* Finds a bad input before any output is opened, and logs what is wrong with it. */
static bool check_inputs(const struct options *options)
{
    vec_each(path, &options->operands)
        if (!check_recording(*path))
            return false;
    vec_each(directory, &options->debug_directories)
        if (!check_debug_directory(*directory))
            return false;
    return true;
}

/* Logs a failure. The replay must be closed either way. */
static bool replay_open(struct replay *replay, const struct options *options)
{
    *replay = (struct replay){.next_progress = clock_now() + PROGRESS_DELAY};
    if (!reporter_open(&replay->reporter, options))
        return false;
    replay->reporter.catalog->resolve = resolve_from_debug_files;
    replay->reporter.catalog->resolver_context = replay;
    return true;
}

static void replay_close(struct replay *replay)
{
    map_each(entry, &replay->symbolizers)
        symbolizer_close(entry->pointer);
    map_free(&replay->symbolizers);
    reporter_close(&replay->reporter);
}

/* Replays the recording that --diff names, with the same options but without any output. */
static bool read_earlier_run(const struct options *options, struct earlier_run *earlier)
{
    struct options quiet = *options;
    quiet.operands = (string_vec){.items = (char **)&options->diff, .count = 1};
    quiet.json = NULL;
    quiet.sarif = NULL;
    quiet.write_suppressions = NULL;
    if (!check_inputs(&quiet))
        return false;

    struct replay replay;
    bool is_open = replay_open(&replay, &quiet);
    replay.reporter.text.out = NULL;
    bool is_read = is_open && replay_files_and_report(&replay);
    if (is_read)
        *earlier = earlier_run_of(replay.reporter.analysis, options->grouping);
    replay_close(&replay);
    return is_read;
}

/* As replay_files_and_report(), with the format's hooks in place. */
static bool replay_into_export(struct replay *replay, const struct export_request *export)
{
    struct reporter *reporter = &replay->reporter;
    const struct export_format *format = export->format;
    FILE *out = output_open(export->path, export->option, /*appends=*/false);
    if (!out)
        return false;
    output_begin(out);
    replay->format = format;
    if (format->begin)
        replay->export_state = format->begin(out, reporter->analysis);
    if (format->transcript)
        reporter->text.transcript = format->transcript(replay->export_state);
    reporter->occurred = format->occurred;
    reporter->context = replay->export_state;

    bool is_replayed = replay_files_and_report(replay);
    reporter->text.transcript = NULL;
    format->end(replay->export_state, out, reporter->analysis);
    bool is_written = output_close(out, export->path);
    return is_replayed && is_written;
}

/* `export` prints no findings, so its status would look like a failure. */
static void explain_export_status(const struct reporter *reporter, int status)
{
    size_t errors = analysis_count_findings(reporter->analysis, /*only_errors=*/true);
    log_note("the export is complete; the exit status is %d because the recording has %zu error finding%s, "
             "which `heapwarden report` shows",
             status, errors, text_plural(errors));
}

int replay_recordings(const struct options *options, const struct export_request *export)
{
    struct earlier_run earlier = {0};
    if (!check_inputs(options))
        return EXIT_TOOL_FAILED;
    if (options->diff && !read_earlier_run(options, &earlier))
        return EXIT_TOOL_FAILED;

    struct replay replay;
    bool is_done = false;
    if (replay_open(&replay, options)) {
        replay.reporter.earlier = options->diff ? &earlier : NULL;
        is_done = export ? replay_into_export(&replay, export) : replay_files_and_report(&replay);
    }
    int status = is_done ? reporter_exit_status(&replay.reporter) : EXIT_TOOL_FAILED;
    if (options->command == COMMAND_EXPORT && status == EXIT_FINDINGS)
        explain_export_status(&replay.reporter, status);
    replay_close(&replay);
    earlier_run_free(&earlier);
    return status;
}
