/* The export formats, one to a file. A new one is a row in export.c. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"

/* All but `end` may be NULL. `state` is what `begin` returned. */
struct export_format {
    const char *name;
    bool is_binary;
    void *(*begin)(FILE *out, const struct analysis *analysis);
    /* Before the analysis sees it. */
    void (*take)(void *state, const struct event *event);
    void (*occurred)(void *state, const struct finding *finding, const struct event *event);
    /* Frees the state. */
    void (*end)(void *state, FILE *out, const struct analysis *analysis);
};

extern const struct export_format export_perfetto, export_chrome, export_pprof, export_folded, export_jsonl;
extern const struct export_format *const export_formats[]; /* ends with NULL */

/* Not among them: `report --html` writes it, and can give it several recordings. */
extern const struct export_format export_html;
