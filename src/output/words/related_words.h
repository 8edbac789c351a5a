/* The words for what other threads have to do with a finding. */
#pragma once

#include "model/event.h"

/* The reason as the JSON report has it, so it never changes. */
const char *relation_name(enum relation relation);
/* "Thread 12 was running exit", for an EVENT_RELATED_THREAD. " here:" can follow it. From malloc. */
char *related_thread_title(const struct event *thread);
