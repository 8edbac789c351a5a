/* Where a process's resident memory is, and which stacks have made it grow.
 *
 * A *figure* is one measurement, such as the bytes in thread stacks: see enum figure_kind. A *survey* is all
 * the figures of one moment. They arrive as EVENT_FIGUREs, and an EVENT_SURVEY closes them. A process's
 * *footprint* is the few surveys that a report needs, and its growth. The model owns the footprints. */
#pragma once

#include "base/map.h"
#include "model/event.h"
#include "model/holder_list.h"
#include "model/resources.h"

typedef VEC(struct event) event_vec;

/* Zeroed, there has been none. */
struct memory_survey {
    event_vec figures;
    uint64_t time;
    uint64_t live_bytes; /* in traced blocks */
};

/* The resident pages that count for one stack. */
struct growth {
    uint64_t bytes;
    uint64_t copied; /* those of the bytes that are copies of a parent's pages */
    uint32_t stack;
    /* Only for a sum of stacks: those of the bytes whose stacks have the remark FRAME_FIRST_WRITE. */
    uint64_t first_written;
};

typedef VEC(struct growth) growth_vec;

/* The largest size that was seen while page faults were sampled, and the growth as it was then. */
struct watched_peak {
    uint64_t resident; /* 0 unless the process has been clearly smaller since, or has ended */
    growth_vec growth;
};

/* It outlasts its process, for the report. */
struct footprint {
    uint32_t pid, name;
    bool has_ended;
    uint64_t start_time, end_time; /* when it was first measured, and when it ended */
    bool was_killed_for_memory;
    event_vec open_figures;     /* of the survey that is arriving */
    struct memory_survey first; /* the one from which growth counts */
    struct memory_survey latest;
    struct memory_survey least_explained; /* the one with the most resident memory outside live blocks */
    struct inventory inventory;
    growth_vec growth;
    struct map growth_of_stack; /* by stack + 1: the index in `growth`, plus one */
    struct watched_peak peak;
    struct holder_list holders;
};

/* Why a process is as large as it is, or has grown. */
enum memory_cause {
    MEMORY_HEAP,
    MEMORY_FRAGMENTATION,
    MEMORY_PYTHON,
    MEMORY_COPY_ON_WRITE,
    MEMORY_STACKS,
    MEMORY_MAPPINGS,
    MEMORY_FILES,
    MEMORY_SHARED, /* files in memory, mapped or not */
    MEMORY_GARBAGE,
    MEMORY_CAUSES,
};

/* The cause that accounts for the most. */
struct memory_verdict {
    enum memory_cause cause;
    uint64_t bytes; /* the cause's share of the whole */
    uint64_t whole;
    bool is_growth; /* the whole is the growth since the first survey, and not all private memory */
};

/* As reports and exports spell them. */
extern const char *const memory_part_names[MEMORY_PARTS];
extern const char *const memory_cause_names[MEMORY_CAUSES];

/* These apply an EVENT_FIGURE and an EVENT_SURVEY. `live_bytes` is what the traced blocks add up to now. */
void footprint_add_figure(struct footprint *footprint, const struct event *event);
void footprint_close_survey(struct footprint *footprint, const struct event *event, uint64_t live_bytes);
/* Returns the stack's growth, and adds an empty one if there is none. It is good until the next call. */
struct growth *footprint_growth_of(struct footprint *footprint, uint32_t stack);
/* Returns the largest resident size that the process is known to have had, or 0 for one in a core file. */
uint64_t footprint_peak(const struct footprint *footprint);
/* Whether the watched peak was so far above the latest size that a report should explain it. */
bool footprint_has_spike(const struct footprint *footprint);
/* Whether `other` was there together with `footprint`: now, or in its last second if it has ended. Only the
 * sizes of such processes can be added up. */
bool footprint_was_beside(const struct footprint *footprint, const struct footprint *other);
/* Accepts NULL. */
void footprint_free(struct footprint *footprint);
/* Explains the growth if the process has grown noticeably, and otherwise its private memory. */
struct memory_verdict footprint_verdict(const struct footprint *footprint);

/* These add up the `bytes`, or the `count`, of all the figures of a kind. */
uint64_t figures_bytes(const event_vec *figures, enum figure_kind kind);
uint64_t figures_count(const event_vec *figures, enum figure_kind kind);
/* Returns the figure of this kind that has this `index`, or NULL. */
const struct event *figures_find(const event_vec *figures, enum figure_kind kind, uint32_t index);
/* Returns the resident bytes of one part. */
uint64_t figures_part(const event_vec *figures, enum memory_part part);

/* Declares `event`, and points it at each figure of the wanted kind in turn. */
#define figures_each(event, figures, wanted)                                                                 \
    vec_each(event, figures)                                                                                 \
        if (event->figure.kind == (wanted))
