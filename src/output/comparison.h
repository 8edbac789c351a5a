/* `report --diff`: what has grown, and which findings are new, since an earlier run.
 *
 * The earlier recording is replayed first and reduced to a struct earlier_run. That refers to entries and
 * findings only by hashes, so it needs no catalog and outlives the run's own. */
#pragma once

#include "output/json/json_report.h"
#include "output/text/text_report.h"

#define COMPARED_MEASURES 3

struct earlier_finding {
    uint64_t fingerprint;
    uint64_t place; /* a hash of its kind and function, which a rebuild does not change */
};

struct earlier_measure {
    uint64_t total;
    struct map by_entry, by_function; /* bytes, by stack_group_key() */
};

struct earlier_run {
    enum grouping grouping;
    VEC(struct earlier_finding) findings;
    size_t findings_kept, findings_gone; /* set by earlier_run_suppress_known() */
    uint16_t session_flags;
    bool is_partial; /* it has lost events */
    struct earlier_measure measures[COMPARED_MEASURES];
};

struct earlier_run earlier_run_of(const struct analysis *analysis, enum grouping grouping);
void earlier_run_free(struct earlier_run *earlier);
/* Marks the findings of the later run that the earlier one had too as suppressed. */
void earlier_run_suppress_known(struct earlier_run *earlier, struct analysis *analysis);

/* `model` is that of the later run. */
void text_put_comparison(const struct text_report *report, const struct earlier_run *earlier,
                         const struct model *model);
json_object *json_comparison(const struct earlier_run *earlier, const struct model *model);
