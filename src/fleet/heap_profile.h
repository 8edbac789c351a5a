/* The sum of the windows' events. */
#pragma once

#include <stdio.h>

#include "detect/analysis.h"

/* A zeroed one is empty. */
struct heap_profile {
    struct analysis *analysis;
    u64_vec counted, estimated; /* bytes allocated, for each site */
    uint64_t started_at;        /* by the wall clock */
};

void heap_profile_free(struct heap_profile *profile);
/* The window stands for `period`. It has lasted `length`, or with 0 from its first event to its last. */
void heap_profile_add(struct heap_profile *profile, int recording, uint64_t period, uint64_t length);
void heap_profile_put(struct heap_profile *profile, FILE *out);
