/* A look at processes or a core file that needs no BPF: an examiner feeding a reporter and perhaps a
 * recorder. */
#pragma once

#include "cli/reporter.h"
#include "examine/process.h"
#include "recording/recorder.h"
#include "target/core.h"

struct examination {
    struct reporter reporter;
    struct emitter emitter;
    struct modules modules;
    struct examiner examiner;
    struct recorder *recorder;
    struct core *core; /* of --core, or NULL */
};

/* Logs a failure. It must be closed either way, and must not move. */
bool examination_open(struct examination *examination, const struct options *options, uint16_t session_flags);
/* Returns the command's exit status. */
int examination_finish(struct examination *examination);
void examination_close(struct examination *examination);
