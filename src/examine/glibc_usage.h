/* The step of a memory survey that tells glibc's blocks from the free memory between them. */
#pragma once

#include "examine/glibc_census.h"
#include "examine/survey_tally.h"

void survey_glibc_heaps(struct survey_tally *tally, struct glibc_census *census);
