/* The text, JSON and SARIF of one run of `run --repeat`. They are kept in memory until it is known that this
 * is the run to report. */
#pragma once

#include "cli/reporter.h"

struct held_output {
    int fd;         /* -1 if that output was not asked for */
    off_t released; /* so many bytes have been passed on */
};

struct held_report {
    struct held_output text, json, sarif;
};

/* Holds an output for each stream that `destinations` has. Logs a failure. Close it either way. */
bool held_report_open(struct held_report *report, const struct report_streams *destinations);
/* Streams that write into it, for a reporter, which closes them. */
struct report_streams held_report_streams(const struct held_report *report);
/* Passes on what has been written since the last call. */
void held_report_release(struct held_report *report, const struct report_streams *destinations);
void held_report_close(struct held_report *report);
