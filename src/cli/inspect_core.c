#include "cli/inspect_core.h"

#include <errno.h>
#include <fcntl.h>

#include "base/files.h"
#include "base/log.h"
#include "cli/reporter.h"
#include "examine/core_exam.h"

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

static bool examine(struct reporter *reporter, const struct core *core)
{
    const struct options *options = reporter->options;
    struct emitter emitter = {.catalog = reporter->catalog, .sink = {reporter_take, reporter}};
    struct modules modules;
    struct examiner examiner = {.catalog = reporter->catalog, .modules = &modules, .emitter = &emitter};
    modules_init(&modules, reporter->catalog, parser_open(PARSE_IN_HELPER, (struct probe_policy){0}));
    parser_use_debug_directories(modules.parser, &options->debug_directories);
    emit(&emitter, (struct event){.type = EVENT_SESSION,
                                  .flags = SESSION_WITHOUT_PROBES,
                                  .session.hang_timeout = options->hang_timeout});
    core_examine(&examiner, reporter->analysis->model, core, options->hang_timeout);
    bool is_written = reporter_finish(reporter);
    vec_free(&examiner.last_path);
    emitter_free(&emitter);
    modules_free(&modules);
    return is_written;
}

int inspect_core(const struct options *options)
{
    if (options->operands.count || options->record) {
        log_error("inspect --core takes no PID and makes no recording: heapwarden inspect --core FILE");
        return EXIT_TOOL_FAILED;
    }
    struct core *core = open_core(options);
    if (!core)
        return EXIT_TOOL_FAILED;
    struct reporter reporter;
    int status = reporter_open(&reporter, options) && examine(&reporter, core)
                     ? reporter_exit_status(&reporter)
                     : EXIT_TOOL_FAILED;
    reporter_close(&reporter);
    core_close(core);
    return status;
}
