/* Examines a core file as `inspect --core` and `memory --core` do, for the fuzzers that make such files.
 *
 * scripts/fuzz makes the directory that FUZZ_SUBJECTS names. It holds a directory for each build of
 * tests/programs/fuzzed_heap.c, and is also the root for the paths in a core. */
#pragma once

#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "detect/dispatch.h"
#include "examine/core_exam.h"
#include "fuzz.h"

typedef void history_sender(struct analysis *analysis, uint32_t pid, const void *history);

struct core_examination {
    struct analysis *analysis;
    history_sender *send_history;
    const void *history;
};

static inline int open_subjects(void)
{
    const char *path = getenv("FUZZ_SUBJECTS");
    int directory = path ? open(path, O_PATH | O_DIRECTORY) : -1;
    if (directory < 0) {
        fputs("FUZZ_SUBJECTS names no directory; run this through `make fuzz`\n", stderr);
        exit(2);
    }
    return directory;
}

static inline void take_core_event(void *context, const struct event *event)
{
    struct core_examination *examination = context;
    analysis_take(examination->analysis, event);
    if (event->type == EVENT_PROCESS && examination->send_history) {
        examination->send_history(examination->analysis, event->pid, examination->history);
        examination->send_history = NULL;
    }
}

static inline void ignore_finding(void *context, struct finding *finding)
{
    (void)context, (void)finding;
}

/* Takes the descriptor. `send_history`, unless it is NULL, tells of the blocks that a tracer would know. */
static inline void examine_core_file(int fd, history_sender *send_history, const void *history)
{
    const char *problem;
    struct core *core = core_open(fd, open_subjects(), &problem);
    if (!core)
        return;
    struct catalog *catalog = catalog_new();
    struct core_examination examination = {
        analysis_new(catalog, (struct analysis_listener){.found = ignore_finding}), send_history, history};
    struct emitter emitter = {.catalog = catalog, .sink = {take_core_event, &examination}};
    struct modules modules;
    modules_init(&modules, catalog, parser_open(PARSE_HERE, (struct probe_policy){0}));
    struct examiner examiner = {.catalog = catalog, .modules = &modules, .emitter = &emitter};

    core_examine(&examiner, examination.analysis->model, core,
                 (struct core_options){.hang_timeout = SECOND, .shows_locals = true});
    core_survey_memory(&examiner, core, /*seeks_holders=*/true);

    examiner_free(&examiner);
    emitter_free(&emitter);
    modules_free(&modules);
    analysis_free(examination.analysis);
    catalog_free(catalog);
    core_close(core);
}
