/* A thread's wait, in words. */
#pragma once

#include "detect/analysis.h"

/* Appends " waits for a mutex held by thread 12". `links` is the list of the thread's snapshot. */
void wait_append_words(struct analysis *analysis, const struct process *process,
                       const struct thread_view *thread, const event_vec *links, char **sentence);
