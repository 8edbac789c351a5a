/* Estimates a process's growth between two sweeps (page_owners.h), and remembers it as it was at the peak.
 *
 * A spike can come and go between two sweeps, and a kill leaves no time for another. But each sampled fault
 * brings the process's size. A *rise* since the sample before goes to that sample's stack. A fall is taken
 * from the latest rises, since what is freed is mostly what came last. A sweep puts the true totals in place
 * of these estimates.
 *
 * It does that only once a later sample has come. A process that is being killed makes none, and a sweep of
 * it may find that most of its pages have gone already.
 *
 * Sizes are of anonymous and shared memory, and times are by the clock. */
#pragma once

#include "model/footprint.h"

/* A zeroed one is empty. */
struct recent_growth {
    growth_vec rises; /* the latest last; a stack may have several */
    uint64_t size;
    uint32_t latest_stack;
    bool has_size;

    struct {
        growth_vec totals;
        uint64_t size;
        uint64_t time; /* 0 if no sweep is waiting for a sample */
    } sweep;

    uint64_t peak_size;
    growth_vec peak_rises; /* only unless `is_at_peak` */
    bool is_at_peak;
};

void recent_growth_free(struct recent_growth *recent);
/* `size` is that before the fault. */
void recent_growth_note_fault(struct recent_growth *recent, uint64_t time, uint64_t size, uint32_t stack);
/* Notes a call that brings in pages without faults. */
void recent_growth_note_populating(struct recent_growth *recent, uint32_t stack);
/* `time` and `size` are those at the sweep's end. The totals are copied. */
void recent_growth_note_sweep(struct recent_growth *recent, uint64_t time, uint64_t size,
                              const growth_vec *totals);
/* Notes the size at which the process was killed. */
void recent_growth_note_kill(struct recent_growth *recent, uint64_t size);

/* These return the bytes of each stack, at the latest sample and at the peak. The caller frees the vector. */
growth_vec recent_growth_totals(const struct recent_growth *recent);
growth_vec recent_growth_at_peak(const struct recent_growth *recent);
