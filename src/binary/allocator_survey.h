/* Which allocators a file holds, and which of their functions need a probe. */
#pragma once

#include "binary/survey.h"

bool name_is_allocators_internal(const char *name);
void survey_allocators(struct survey *survey);
