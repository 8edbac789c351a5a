/* The local variables of a thread's or a task's Python frames, as text and as JSON. `owner` is as in
 * model/locals.h. Without `inspect --locals` nobody has any, and these functions do nothing. */
#pragma once

#include "output/json/json_values.h"
#include "output/text/text_report.h"

/* Prints those of the user's own frames, or of all if the report has full stacks. `whose` tells the owner
 * from others that share its stack, and is NULL if there are none. */
void text_put_locals(const struct text_report *report, struct catalog *catalog, const struct process *process,
                     uint64_t owner, const char *whose);
/* Adds `locals`, with an entry for each frame. */
void json_add_locals(json_object *record, struct catalog *catalog, const struct process *process,
                     uint64_t owner);
