/* How the memory of one process, or of all processes of a recording, changed over time.
 *
 * Time is cut into at most USAGE_STEPS *steps* of equal length, and for each we keep the highest totals. A
 * *slice* is a few steps. For each slice we keep its peak, and what each stack had changed by at that peak
 * and at the slice's end. So the exact peak of any range of slices can be told, with the stacks behind it.
 *
 * The length of a recording is not known beforehand, so steps start short. Whenever they run out, their
 * length doubles and neighbours are merged. Times count from the start of the recording. */
#pragma once

#include "base/map.h"

#define USAGE_STEPS 1024
#define STEPS_PER_SLICE 4

enum usage_amount {
    USAGE_LIVE,    /* bytes */
    USAGE_AT_PEAK, /* the part of USAGE_LIVE that came before the slice's peak; the track works it out */
    USAGE_BYTES_ALLOCATED,
    USAGE_ALLOCATIONS,
    USAGE_SHORT_LIVED, /* blocks */
    USAGE_LEFT,        /* bytes that a process still had when it ended */
    USAGE_AMOUNTS,
};

struct usage_change {
    uint32_t stack;
    /* A decrease wraps around. The sizes in a damaged recording can overflow, which is defined only for
     * unsigned numbers. */
    uint64_t amounts[USAGE_AMOUNTS];
};

typedef VEC(struct usage_change) usage_change_vec;

struct usage_slice {
    size_t index;
    uint64_t peak, peak_time;
    usage_change_vec changes;
};

/* What one stack has in a track. */
struct usage_cell {
    uint64_t live, highest;
    struct usage_change change; /* in the open slice */
    uint64_t peak_number;       /* USAGE_AT_PEAK is out of date unless this is the track's */
    bool is_changed;
};

struct usage_track {
    uint64_t step;
    size_t first_step, last_step;
    uint64_t live, resident; /* now */
    uint64_t highest_live[USAGE_STEPS], highest_resident[USAGE_STEPS];
    uint64_t peak_live, peak_resident;
    VEC(struct usage_slice) slices; /* the closed ones in which anything changed, in order */
    VEC(struct usage_cell) cells;
    struct map cell_of_stack; /* by stack + 1: the index in `cells`, plus one */

    /* Of the open slice, which is that of `last_step`. */
    u32_vec changed_cells;
    uint64_t time; /* the latest */
    uint64_t slice_peak, slice_peak_time;
    uint64_t peak_number; /* a new peak only gets the next number, as in model/profile.h */
};

/* It begins at `time`, with steps of at least the given length. */
struct usage_track *usage_track_new(uint64_t step, uint64_t time);
void usage_track_free(struct usage_track *track);
/* What follows happens at `time`. An earlier time than the latest changes nothing. */
void usage_track_advance(struct usage_track *track, uint64_t time);
void usage_track_change(struct usage_track *track, const struct usage_change *change);
/* Lets the live bytes count for the peaks. Changes that belong together are measured after the last. */
void usage_track_measure(struct usage_track *track);
void usage_track_set_resident(struct usage_track *track, uint64_t bytes);
uint64_t usage_track_live_bytes(const struct usage_track *track, uint32_t stack);
/* Closes the open slice, and makes the steps at least as long as `step`. */
void usage_track_finish(struct usage_track *track, uint64_t step);
/* Sorts them by stack, and adds up those of the same. */
void usage_changes_merge(usage_change_vec *changes);
