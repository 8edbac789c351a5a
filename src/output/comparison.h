/* What has grown, and which findings are new, since an earlier run. */
#pragma once

#include "output/json_report.h"
#include "output/text_report.h"

#define COMPARED_MEASURES 3

struct earlier_finding {
    uint64_t fingerprint;
    uint64_t place; /* its kind and function, which outlast a rebuild */
};

/* It needs no catalog, so it outlives the run's own. */
struct earlier_run {
    enum grouping grouping;
    VEC(struct earlier_finding) findings;
    size_t findings_kept, findings_gone;
    uint16_t session_flags;
    bool is_partial; /* it has lost events */
    struct {
        uint64_t total;
        struct map by_entry, by_function;
    } measures[COMPARED_MEASURES];
};

struct earlier_run earlier_run_of(const struct analysis *analysis, enum grouping grouping);
void earlier_run_free(struct earlier_run *earlier);
void earlier_run_suppress_known(struct earlier_run *earlier, struct analysis *analysis);

void text_put_comparison(const struct text_report *report, const struct earlier_run *earlier,
                         const struct model *model);
json_object *json_comparison(const struct earlier_run *earlier, const struct model *model);
