/* Turns events into the report: it feeds them to an analysis, and writes the findings, the blind spots and
 * the summary as text, JSON and SARIF. Every command that reports has one, whether its events are live or
 * replayed.
 *
 * A live command shows each finding as it comes. `report` *defers* them to the end, when their counts are
 * known. */
#pragma once

#include "cli/listings.h"
#include "cli/options.h"
#include "output/comparison.h"
#include "output/suppressions.h"
#include "output/text/text_report.h"

/* The analysis points at it, so it must not move. */
struct reporter {
    const struct options *options; /* the caller's */
    struct catalog *catalog;
    struct analysis *analysis;
    suppression_vec suppressions;
    bool is_deferred;

    struct text_report text; /* its `out` is NULL if there is no text */
    FILE *json, *sarif;      /* each is NULL without its option, and once it is closed */
    listing_vec listings;    /* those that are still to be shown */
    bool has_begun_outputs, has_reported_leaks;
    size_t blind_spots_seen; /* how many of the model's have been dealt with */
    size_t leaks_seen;       /* how many leak findings have been, of which the text shows only the first */

    /* These follow the events that begin a session. */
    bool has_session, has_probes;
    enum leak_report leaks; /* by the option, or else as a recording's session had it */

    /* The caller may set the rest after reporter_open(). */
    struct earlier_run *earlier; /* to compare with */
    /* It is told of each occurrence of a finding, with `context`. */
    void (*occurred)(void *context, const struct finding *finding, const struct event *event);
    void *context;
};

/* Reads the suppressions and opens the outputs. Logs a failure. The reporter must be closed either way. */
bool reporter_open(struct reporter *reporter, const struct options *options);
/* Empties the output files, which until then hold what they held. To be called once the command has started
 * well; the first record that is written does it too. */
void reporter_begin_outputs(struct reporter *reporter);
/* Accepts a zeroed one. */
void reporter_close(struct reporter *reporter);
/* Analyses an event, and shows what it brings about. It has the form of an event sink. */
void reporter_take(void *reporter, const struct event *event);
/* Shows the threads of `inspect` now. Otherwise they follow the verdict. The report must have a text. */
void reporter_show_listings(struct reporter *reporter);
/* Makes findings of the leaks that are known, if leaks were asked for. Only the first call does anything. */
void reporter_report_leaks(struct reporter *reporter);
/* Adds the leaks, and writes what is still to be written. Returns false, having logged why, if an output
 * could not be written or there was not one event to go by. */
bool reporter_finish(struct reporter *reporter);
/* Whether there is an error finding that is not suppressed. */
bool reporter_has_errors(const struct reporter *reporter);
/* What the findings make the exit status of any command but `run`. */
int reporter_exit_status(const struct reporter *reporter);
