/* What the timeline formats share. This turns events into the things that a trace viewer draws, and a format
 * only writes them down:
 *
 * - A *track* is the row of one thread.
 * - A *counter* is a chart of one of a process's sizes.
 * - A *slice* is a stretch of time on a track: an initializer, a dlopen or a fork.
 * - An *instant* is a point on a track: a finding, or an allocation or free of its block.
 * - A *flow* is a chain of arrows from instant to instant. */
#pragma once

#include "output/export/device_counters.h"
#include "output/export/export.h"

/* An instant, or the start of a slice. */
struct timeline_mark {
    uint32_t pid, tid;
    uint64_t time;
    const char *name;
    const char *stack; /* innermost first; may be NULL, like `message` */
    const char *message;
    uint64_t flow; /* marks with the same number are joined by arrows; 0 for none */
    bool starts_flow, ends_flow;
};

enum timeline_counter {
    COUNTER_HEAP,
    COUNTER_RESIDENT,
    TIMELINE_COUNTERS,
};

extern const char *const timeline_counter_names[TIMELINE_COUNTERS];

struct timeline_format {
    /* Before anything else of that process, and again when it gets a new name. */
    void (*process)(FILE *out, uint32_t pid, const char *name);
    /* Once when it first appears, with no name, and once more at the end. */
    void (*thread)(FILE *out, uint32_t pid, uint32_t tid, const char *name);
    void (*size)(FILE *out, uint32_t pid, enum timeline_counter counter, uint64_t time, uint64_t bytes);
    void (*device_size)(FILE *out, const struct device_point *point);
    /* Those of one thread nest, and come outermost first. */
    void (*slice)(FILE *out, const struct timeline_mark *start, uint64_t end);
    void (*instant)(FILE *out, const struct timeline_mark *mark);
};

/* These serve as the hooks of a struct export_format. */
void *timeline_begin(const struct timeline_format *format, FILE *out, const struct analysis *analysis);
void timeline_take(void *timeline, const struct event *event);
void timeline_occurred(void *timeline, const struct finding *finding, const struct event *event);
void timeline_end(void *timeline, FILE *out, const struct analysis *analysis);
