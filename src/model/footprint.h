/* Where a process's resident memory is, and which stacks have made it grow. */
#pragma once

#include "base/map.h"
#include "model/event.h"

typedef VEC(struct event) event_vec;

/* The figures of one moment. Zeroed, there has been none. */
struct memory_survey {
    event_vec figures;
    uint64_t time;
    uint64_t live_bytes; /* in traced blocks */
};

struct growth {
    uint64_t bytes, copied;
    uint32_t stack;
};

typedef VEC(struct growth) growth_vec;

/* It outlasts its process, for the report. */
struct footprint {
    uint32_t pid, name;
    bool has_ended;
    event_vec open_figures; /* that the next event will close */
    struct memory_survey first, latest;
    struct memory_survey widest; /* the one with the most memory that no block has */
    growth_vec growth;
    struct map growth_of_stack; /* stack + 1, to index + 1 */
};

enum memory_cause {
    MEMORY_HEAP,
    MEMORY_FRAGMENTATION,
    MEMORY_PYTHON,
    MEMORY_COPY_ON_WRITE,
    MEMORY_STACKS,
    MEMORY_MAPPINGS,
    MEMORY_FILES,
    MEMORY_CAUSES,
};

struct memory_verdict {
    enum memory_cause cause;
    uint64_t bytes, whole; /* the cause's share, and of what */
    bool is_growth;        /* or else the whole is the private memory */
};

extern const char *const memory_part_names[MEMORY_PARTS], *const memory_cause_names[MEMORY_CAUSES];

/* For a figure, a survey or a growth event. */
void footprint_take(struct footprint *footprint, const struct event *event, uint64_t live_bytes);
void footprint_free(struct footprint *footprint);
struct memory_verdict footprint_verdict(const struct footprint *footprint);

/* These add up all the figures of a kind. */
uint64_t figures_bytes(const event_vec *figures, enum figure_kind kind);
uint64_t figures_count(const event_vec *figures, enum figure_kind kind);
/* NULL if there is none. */
const struct event *figures_find(const event_vec *figures, enum figure_kind kind, uint32_t index);
uint64_t figures_part(const event_vec *figures, enum memory_part part);

#define figures_each(event, figures, wanted)                                                                 \
    vec_each(event, figures)                                                                                 \
        if (event->figure.kind == (wanted))
