/* Why a process has the memory that it has, as a sentence and a remedy. Both are from malloc. */
#pragma once

#include "model/catalog.h"
#include "model/footprint.h"

char *memory_sentence(struct catalog *catalog, const struct footprint *footprint);
char *memory_remedy(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures);
/* "free heap that glibc keeps" */
const char *memory_cause_phrase(enum memory_cause cause);
