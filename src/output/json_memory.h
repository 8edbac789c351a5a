/* The `memory` and `growth` records. */
#pragma once

#include "output/json_report.h"

void json_put_memory(FILE *out, const struct model *model, enum grouping grouping);
