/* The formats that a recording can be converted to, one to a file. A new one is a row in export.c.
 *
 * A format is a set of hooks that a replay calls: `begin` once, `take` for each event, `occurred` for each
 * occurrence of a finding, and `end` once. A format may write as the events come, or all at the end. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"
#include "output/text/transcript.h"

/* All hooks but `end` may be NULL. `state` is what `begin` returned. */
struct export_format {
    const char *name;
    bool is_binary; /* and so is not written to a terminal */
    void *(*begin)(FILE *out, const struct analysis *analysis);
    /* Where the format wants a copy of the text report, which is complete before `end`. */
    struct transcript *(*transcript)(void *state);
    /* The analysis has not seen the event yet, so its model is still as it was before. */
    void (*take)(void *state, const struct event *event);
    /* `event` is the one that has brought the finding about. */
    void (*occurred)(void *state, const struct finding *finding, const struct event *event);
    /* Writes the rest, and frees the state. */
    void (*end)(void *state, FILE *out, const struct analysis *analysis);
};

extern const struct export_format export_perfetto, export_chrome, export_pprof, export_folded, export_jsonl,
    export_memory_snapshot;
extern const struct export_format *const export_formats[]; /* ends with NULL */

/* Not among them: `report --html` writes it, and can give it several recordings. */
extern const struct export_format export_html;
