/* A finding in English. Every format that shows a finding takes its sentences from here, and this is where
 * its stacks and variables first get names.
 *
 * Each type of facts has one function that words it, in a file of this folder: see `wording.h`. */
#pragma once

#include "output/words/sentences.h"

/* The caller frees the result with finding_words_free(). */
struct finding_words finding_words_of(struct catalog *catalog, const struct finding *finding);
void finding_words_free(struct finding_words *words);

/* One sentence that says what a kind of finding is, without a full stop. */
const char *finding_kind_meaning(enum finding_kind kind);
