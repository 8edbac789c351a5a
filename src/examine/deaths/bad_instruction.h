/* Says why the processor has refused an instruction. */
#pragma once

#include "examine/stacks/unwind.h"

/* `frame` stands at the instruction. `is_on_this_host` is false for a core, which may come from any
 * processor. Returns an EVENT_BAD_INSTRUCTION without a pid or a tid through `refusal`, and whether anything
 * is known. */
bool bad_instruction_explain(struct catalog *catalog, struct target *memory, const struct walked_frame *frame,
                             bool is_on_this_host, struct event *refusal);
