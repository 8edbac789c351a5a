#include "cli/examination.h"

#include <errno.h>
#include <fcntl.h>

#include "base/files.h"
#include "base/log.h"
#include "examine/introductions.h"
#include "examine/sources/source_files.h"

static void log_unreadable_core(const char *path, const char *problem)
{
    log_error("cannot read %s: %s; give --core a file from the kernel, gdb's gcore or `coredumpctl dump`",
              path, problem);
}

/* Logs a failure, and then returns NULL. */
static struct core *open_core(const struct options *options)
{
    int root = options->sysroot ? open(options->sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (options->sysroot && root < 0) {
        log_error(
            "cannot open %s: %s; give --sysroot a directory that has the process's files at their paths",
            options->sysroot, strerror(errno));
        return NULL;
    }
    int fd = file_open_regular(-1, options->core);
    if (fd < 0) {
        log_unreadable_core(options->core, strerror(errno));
        file_close(root);
        return NULL;
    }
    /* It takes both descriptors, even if it fails. */
    const char *problem = NULL;
    struct core *core = core_open(fd, root, &problem);
    if (!core)
        log_unreadable_core(options->core, problem);
    return core;
}

static void take_event(void *context, const struct event *event)
{
    struct examination *examination = context;
    reporter_take(&examination->reporter, event);
    if (examination->recorder)
        recorder_take(examination->recorder, event);
}

/* Opens the files that the options name. Logs a failure. */
static bool open_files(struct examination *examination, const struct options *options)
{
    if (options->core) {
        examination->core = open_core(options);
        if (!examination->core)
            return false;
    }
    if (!reporter_open(&examination->reporter, options))
        return false;
    if (!options->record)
        return true;
    examination->recorder = recorder_open(&(struct recorder_options){.path = options->record},
                                          examination->reporter.analysis->model);
    return examination->recorder != NULL;
}

static void set_up_examiner(struct examination *examination, const struct options *options)
{
    struct catalog *catalog = examination->reporter.catalog;
    examination->emitter = (struct emitter){.catalog = catalog, .sink = {take_event, examination}};
    examination->examiner = (struct examiner){
        .catalog = catalog, .modules = &examination->modules, .emitter = &examination->emitter};
    modules_init(&examination->modules, catalog, parser_open(PARSE_IN_HELPER, (struct probe_policy){0}));
    source_files_use_modules(catalog, &examination->modules);
    parser_use_debug_directories(examination->modules.parser, &options->debug_directories);
}

bool examination_open(struct examination *examination, const struct options *options, uint16_t session_flags)
{
    *examination = (struct examination){0};
    if (options->core && (options->operands.count || options->record)) {
        log_error("%s --core takes no PID and makes no recording: heapwarden %s --core FILE",
                  options->given_to->name, options->given_to->name);
        return false;
    }
    if (!open_files(examination, options))
        return false;
    set_up_examiner(examination, options);

    struct event session = {.type = EVENT_SESSION,
                            .flags = SESSION_WITHOUT_PROBES | session_flags,
                            .session.hang_timeout = options->hang_timeout};
    /* A core file may come from another host and time, so it does not get ours. */
    if (options->core)
        emit(&examination->emitter, session);
    else
        emit_session_here(&examination->emitter, session, clock_read(CLOCK_REALTIME));
    return true;
}

int examination_finish(struct examination *examination)
{
    struct reporter *reporter = &examination->reporter;
    vec_each(problem, &examination->modules.problems)
        emit_blind_spot(&examination->emitter, "%s", *problem);
    int recording_error = recorder_close(examination->recorder);
    examination->recorder = NULL;
    if (recording_error)
        log_error("the recording %s is incomplete: %s", reporter->options->record, strerror(recording_error));
    bool is_reported = reporter_finish(reporter);
    if (!is_reported || recording_error)
        return EXIT_TOOL_FAILED;
    return reporter_exit_status(reporter);
}

void examination_close(struct examination *examination)
{
    recorder_abandon(examination->recorder);
    examiner_free(&examination->examiner);
    emitter_free(&examination->emitter);
    if (examination->modules.parser)
        modules_free(&examination->modules);
    reporter_close(&examination->reporter);
    core_close(examination->core);
}
