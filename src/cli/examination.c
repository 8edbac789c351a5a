#include "cli/examination.h"

#include <errno.h>
#include <fcntl.h>

#include "base/files.h"
#include "base/log.h"
#include "examine/introductions.h"
#include "examine/source_files.h"

/* Logs what is wrong. */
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
    const char *problem = strerror(errno);
    struct core *core = fd < 0 ? NULL : core_open(fd, root, &problem);
    if (fd < 0)
        file_close(root);
    if (!core)
        log_error("cannot read %s: %s; give --core a file from the kernel, gdb's gcore or `coredumpctl dump`",
                  options->core, problem);
    return core;
}

static void take_event(void *context, const struct event *event)
{
    struct examination *examination = context;
    reporter_take(&examination->reporter, event);
    if (examination->recorder)
        recorder_take(examination->recorder, event);
}

bool examination_open(struct examination *examination, const struct options *options, uint16_t session_flags)
{
    struct reporter *reporter = &examination->reporter;
    *examination = (struct examination){0};
    if (options->core && (options->operands.count || options->record)) {
        log_error("%s --core takes no PID and makes no recording: heapwarden %s --core FILE",
                  options->given_to->name, options->given_to->name);
        return false;
    }
    if ((options->core && !(examination->core = open_core(options))) || !reporter_open(reporter, options) ||
        (options->record &&
         !(examination->recorder = recorder_open(&(struct recorder_options){.path = options->record},
                                                 reporter->analysis->model))))
        return false;
    examination->emitter = (struct emitter){.catalog = reporter->catalog, .sink = {take_event, examination}};
    examination->examiner = (struct examiner){
        .catalog = reporter->catalog, .modules = &examination->modules, .emitter = &examination->emitter};
    modules_init(&examination->modules, reporter->catalog,
                 parser_open(PARSE_IN_HELPER, (struct probe_policy){0}));
    source_files_use_modules(reporter->catalog, &examination->modules);
    parser_use_debug_directories(examination->modules.parser, &options->debug_directories);
    struct event session = {.type = EVENT_SESSION,
                            .flags = SESSION_WITHOUT_PROBES | session_flags,
                            .session.hang_timeout = options->hang_timeout};
    if (!options->core)
        emit_session_here(&examination->emitter, session, clock_read(CLOCK_REALTIME));
    else
        emit(&examination->emitter, session);
    return true;
}

int examination_finish(struct examination *examination)
{
    vec_each(problem, &examination->modules.problems)
        emit_blind_spot(&examination->emitter, "%s", *problem);
    int error = recorder_close(examination->recorder);
    examination->recorder = NULL;
    if (error)
        log_error("the recording %s is incomplete: %s", examination->reporter.options->record,
                  strerror(error));
    return reporter_finish(&examination->reporter) && !error ? reporter_exit_status(&examination->reporter)
                                                             : EXIT_TOOL_FAILED;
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
