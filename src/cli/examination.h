/* A single look at processes or at a core file, which needs no BPF: an examiner whose events go to a reporter
 * and, with --record, to a recorder. `inspect --core` and `memory` without --duration use one. cli/session.h
 * is the counterpart for what goes on over time. */
#pragma once

#include "cli/reporter.h"
#include "examine/process.h"
#include "recording/recorder.h"
#include "target/core.h"

/* Its parts point at each other, so it must not move. */
struct examination {
    struct reporter reporter;
    struct emitter emitter;
    struct modules modules;
    struct examiner examiner;  /* for the caller to examine with */
    struct recorder *recorder; /* NULL without --record */
    struct core *core;         /* NULL without --core */
};

/* Opens the core file and the outputs, and sends the first event, which has the SESSION_ flags. Logs a
 * failure. The examination must be closed either way. */
bool examination_open(struct examination *examination, const struct options *options, uint16_t session_flags);
/* Ends the recording and writes the summary. Returns the command's exit status. */
int examination_finish(struct examination *examination);
void examination_close(struct examination *examination);
