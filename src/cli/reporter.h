/* An analysis, and the places where its findings go. Live commands and replays share it. */
#pragma once

#include "cli/options.h"
#include "output/comparison.h"
#include "output/suppressions.h"
#include "output/text_report.h"

struct reporter {
    const struct options *options;
    struct catalog *catalog;
    struct analysis *analysis;
    suppression_vec suppressions;
    struct text_report text; /* `out` is NULL for none */
    FILE *json, *sarif;
    struct earlier_run *earlier; /* to compare with; may be NULL */
    bool is_deferred;            /* findings wait for the end, when their counts are known */
    bool has_session, has_probes;
    bool has_begun_outputs;
    enum leak_report leaks;
    size_t blind_spots_seen, leaks_seen;
    /* Told of each occurrence of a finding. May be NULL. */
    void (*occurred)(void *context, const struct finding *finding, const struct event *event);
    void *context;
};

/* Logs a failure. The reporter must be closed either way, and must not move. */
bool reporter_open(struct reporter *reporter, const struct options *options);
/* Empties the output files, which until then hold what they held. To be called once the command has started
 * well; the first record that is written does it too. */
void reporter_begin_outputs(struct reporter *reporter);
void reporter_close(struct reporter *reporter);
void reporter_take(void *reporter, const struct event *event);
/* Adds the leaks, and writes what is still to be written. Returns false if the JSON could not be, or if there
 * was not one event to go by. */
bool reporter_finish(struct reporter *reporter);
bool reporter_has_errors(const struct reporter *reporter);
/* For all commands but `run`. */
int reporter_exit_status(const struct reporter *reporter);
