/* The profile of /debug/pprof/heap. It is the sum of all windows, whose recordings are replayed into one
 * model.
 *
 * A window sees only a moment of its process. So beside what the windows saw there is an *estimate* of all
 * that was allocated, which scales each window up to the period that it stands for. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"

/* Stands for the time from the window's first allocation or free to its last. */
#define WINDOW_LENGTH_UNKNOWN 0

/* A zeroed one is empty. */
struct heap_profile {
    struct analysis *analysis; /* has the model; NULL until it is needed */
    uint64_t started_at;       /* by the wall clock */
    /* Bytes allocated, by the index of the site in the model's profile. */
    u64_vec seen_bytes, estimated_bytes;
};

/* Leaves it empty, and fit for use. */
void heap_profile_free(struct heap_profile *profile);
/* Adds a window that has lasted `length` and stands for `period`. The descriptor stays the caller's. A
 * profile that has grown too large starts afresh first. */
void heap_profile_add(struct heap_profile *profile, int recording, uint64_t period, uint64_t length);
/* Writes it in pprof's format. */
void heap_profile_put(struct heap_profile *profile, FILE *out);
