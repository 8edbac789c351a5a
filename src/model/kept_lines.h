/* Gives the growth of a heap to the lines whose blocks have stayed, in place of those that first wrote to its
 * pages (growth_lines.h).
 *
 * A *window* is a short trace of allocations. It yields the *survivors*: the bytes that each stack allocated
 * and did not free. The lines that wrote first to heap pages during a window are *explained* by it. Their
 * bytes are divided among the survivors, in proportion. A later window divides only what has come since it
 * began, and what the earlier ones have divided is then *settled*.
 *
 * These functions look up symbols. */
#pragma once

#include "model/catalog.h"
#include "model/footprint.h"

/* What a window has seen between its start and one moment. It borrows the vectors. */
struct window_result {
    const growth_vec *totals; /* the process's growth by first write, at that moment */
    const growth_vec *survivors;
    uint64_t temporaries; /* the most bytes that other blocks have had at one time */
};

/* A zeroed one explains nothing. */
struct kept_lines {
    struct map explained;     /* the keys of the lines, each with the number of the window that added it */
    struct map line_of_stack; /* a cache of those keys */
    growth_vec settled;
    uint64_t explained_at_start; /* the bytes that `settled` was made from */
    growth_vec survivors;        /* of the latest window; the stacks have the remark FRAME_KEPT */
    uint64_t for_temporaries;    /* bytes by which the heap has grown once, to make room for those */
    double share;                /* of the explained bytes since, that which the survivors answer for */
    uint64_t most_bytes;         /* that the survivors may stand for */
    growth_vec at_window_start;
    uint32_t windows;
};

void kept_lines_free(struct kept_lines *kept);

/* In all of these, `totals` is the process's growth by first write. */

/* Returns the bytes of heap pages, whether they are explained or not. */
uint64_t heap_growth_in(const struct catalog *catalog, const growth_vec *totals);
void kept_lines_begin_window(struct kept_lines *kept, struct catalog *catalog, const growth_vec *totals);
/* Replaces the latest window's result. Returns false, and explains nothing by it, if the survivors are out of
 * proportion to the heap's growth in their time. */
bool kept_lines_set_result(struct kept_lines *kept, struct catalog *catalog,
                           const struct window_result *result);
/* Returns the totals with survivors in place of the explained lines. The caller frees the vector. */
growth_vec kept_lines_apply(struct kept_lines *kept, struct catalog *catalog, const growth_vec *totals);
