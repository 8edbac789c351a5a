#include "cli/replay.h"

#include <sys/stat.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "binary/resolve.h"
#include "cli/outputs.h"
#include "detect/dispatch.h"
#include "recording/reader.h"

#define PROGRESS_DELAY SECOND
#define PROGRESS_INTERVAL (200 * MILLISECOND)

struct replay {
    struct reporter reporter;
    const struct export_format *format;
    void *state;
    struct map symbolizers; /* by module */
    uint64_t next_progress;
};

static void resolve_from_debug_files(void *context, struct catalog *catalog, uint32_t frame)
{
    struct replay *replay = context;
    uint32_t id = catalog_frame(catalog, frame)->module;
    if (!id)
        return;
    struct map_entry *entry = map_put(&replay->symbolizers, id);
    if (!entry->pointer) {
        const struct module *module = catalog_module(catalog, id);
        struct debug_search search = {catalog_text(catalog, module->path),
                                      catalog_text(catalog, module->identity),
                                      module->flags & MODULE_HAS_BUILD_ID,
                                      -1,
                                      &replay->reporter.options->debug_directories,
                                      true,
                                      NULL};
        entry->pointer = symbolizer_open(NULL, &search);
    }
    const struct frame *place = catalog_frame(catalog, frame);
    resolve_frame(catalog, frame,
                  symbolizer_lookup(entry->pointer, place->offset - 1, place->roles & FRAME_DATA));
}

static void take_event(void *context, const struct event *event)
{
    struct replay *replay = context;
    if (replay->format && replay->format->take)
        replay->format->take(replay->state, event);
    reporter_take(&replay->reporter, event);
}

static void show_progress(void *context, double done)
{
    static const char full[] = "##############################";
    struct replay *replay = context;
    if (clock_now() < replay->next_progress || !progress_is_visible())
        return;
    int width = (int)strlen(full);
    progress_show("reading [%-*.*s] %.0f%%", width, (int)(done * width), full, 100 * done);
    replay->next_progress = clock_now() + PROGRESS_INTERVAL;
}

static bool read_all(struct replay *replay)
{
    bool ok = true;
    vec_each(path, &replay->reporter.options->operands) {
        struct reader *reader = ok ? reader_open(*path) : NULL;
        do {
            ok = reader && reader_replay(reader, replay->reporter.catalog,
                                         (struct event_sink){take_event, replay}, show_progress);
            analysis_end_session(replay->reporter.analysis);
        } while (ok && reader_has_more(reader));
        reader_close(reader);
    }
    progress_clear();
    return ok;
}

static bool check_inputs(const struct options *options)
{
    struct stat status;
    vec_each(path, &options->operands) {
        /* A pipe can be read only once. */
        if (!stat(*path, &status) && S_ISFIFO(status.st_mode))
            continue;
        struct reader *reader = reader_open(*path);
        bool is_readable = reader;
        reader_close(reader);
        if (!is_readable)
            return false;
    }
    vec_each(directory, &options->debug_directories) {
        if (stat(*directory, &status) || !S_ISDIR(status.st_mode)) {
            log_error(
                "%s is not a directory; give --debug-dir one that holds debug files or unstripped programs",
                *directory);
            return false;
        }
    }
    return true;
}

static void use_debug_files(struct replay *replay)
{
    replay->reporter.catalog->resolve = resolve_from_debug_files;
    replay->reporter.catalog->resolver_context = replay;
}

static void replay_close(struct replay *replay)
{
    map_each(entry, &replay->symbolizers)
        symbolizer_close(entry->pointer);
    map_free(&replay->symbolizers);
    reporter_close(&replay->reporter);
}

/* Reads the recording that --diff names, and writes nothing. */
static bool read_earlier_run(const struct options *options, struct earlier_run *earlier)
{
    struct options quiet = *options;
    quiet.operands = (string_vec){.items = (char **)&options->diff, .count = 1};
    if (!check_inputs(&quiet))
        return false;
    quiet.json = quiet.sarif = quiet.write_suppressions = NULL;
    struct replay replay = {.next_progress = clock_now() + PROGRESS_DELAY};
    bool ok = reporter_open(&replay.reporter, &quiet);
    replay.reporter.text.out = NULL;
    use_debug_files(&replay);
    if ((ok = ok && read_all(&replay) && reporter_finish(&replay.reporter)))
        *earlier = earlier_run_of(replay.reporter.analysis, options->grouping);
    replay_close(&replay);
    return ok;
}

static int run_replay(struct replay *replay, FILE *out)
{
    struct reporter *reporter = &replay->reporter;
    const struct export_format *format = replay->format;
    use_debug_files(replay);
    if (format) {
        output_begin(out);
        reporter->context = replay->state = format->begin ? format->begin(out, reporter->analysis) : NULL;
        reporter->occurred = format->occurred;
    }
    bool ok = read_all(replay) && reporter_finish(reporter);
    if (format)
        format->end(replay->state, out, reporter->analysis);
    return ok ? reporter_exit_status(reporter) : EXIT_TOOL_FAILED;
}

static void explain_export_status(const struct reporter *reporter, int status)
{
    size_t errors = analysis_count_findings(reporter->analysis, true);
    log_note("the export is complete; the exit status is %d because the recording has %zu error finding%s, "
             "which `heapwarden report` shows",
             status, errors, text_plural(errors));
}

int replay(const struct options *options, const struct export_format *format, const char *path,
           const char *option)
{
    struct earlier_run earlier = {0};
    if (!check_inputs(options) || (options->diff && !read_earlier_run(options, &earlier)))
        return EXIT_TOOL_FAILED;
    struct replay replay = {.format = format, .next_progress = clock_now() + PROGRESS_DELAY};
    int status = EXIT_TOOL_FAILED;
    FILE *out = NULL;
    if (reporter_open(&replay.reporter, options) && (!format || (out = output_open(path, option, false)))) {
        replay.reporter.earlier = options->diff ? &earlier : NULL;
        status = run_replay(&replay, out);
    }
    if (out && !output_close(out, path))
        status = EXIT_TOOL_FAILED;
    if (options->command == COMMAND_EXPORT && status == EXIT_FINDINGS)
        explain_export_status(&replay.reporter, status);
    replay_close(&replay);
    earlier_run_free(&earlier);
    return status;
}
