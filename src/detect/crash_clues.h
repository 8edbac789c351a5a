/* Adds to a finding what other threads have to do with it, and the clue that explains a crash. */
#pragma once

#include "detect/finding.h"

/* Call this once the finding has its facts and its stacks. `event` is the one that has led to it. */
void finding_add_clues(struct finding *finding, const struct catalog *catalog, const struct process *process,
                       const struct event *event);
