/* Where each process's memory is and which stacks have made it grow, as JSON. docs/formats.md has
 * the fields. */
#pragma once

#include "output/json/json_report.h"

/* Writes a `memory` record for each process that was surveyed, and a `growth` record for each entry that
 * grew. */
void json_put_memory(FILE *out, const struct model *model, enum grouping grouping);
