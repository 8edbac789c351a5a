/* Replays recordings through a reporter, as if their events were live. `report` and `export` share this. */
#pragma once

#include "cli/reporter.h"
#include "output/export/export.h"

/* A file to write from the replay, beside the reporter's own outputs. */
struct export_request {
    const struct export_format *format;
    const char *path;
    const char *option; /* that has named the path, for messages */
};

/* The recordings are the options' operands. `export` may be NULL. Returns the exit status. */
int replay_recordings(const struct options *options, const struct export_request *export);
