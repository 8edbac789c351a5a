/* The words that say why a process has the memory that it has. Text and JSON share them. */
#pragma once

#include "model/catalog.h"
#include "model/footprint.h"

/* Names the process, how much it has or has gained, and the main cause. From malloc. */
char *memory_sentence(struct catalog *catalog, const struct footprint *footprint);
/* What to do about that cause. From malloc. */
char *memory_remedy(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures);
/* A noun phrase, such as "small Python objects". From malloc. */
char *memory_cause_phrase(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures);
