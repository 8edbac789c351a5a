/* What the parser says about places in a file where frames stand. Each question is asked once. */
#pragma once

#include "binary/modules.h"

struct code_point {
    struct unwind_rule rule;
    struct api_use callee;
    uint32_t frame;
    uint32_t roles;
    uint16_t rule_reach; /* it holds for so many bytes more */
    bool has_rule, has_callee;
    bool calls_own_free, calls_malloc_family;
};

/* `offset` is one past an address inside the instruction. The point stays where it is. */
struct code_point *code_point_at(struct modules *modules, struct module_file *file, uint64_t offset);
/* Gives a rule to a point that no table covers. `is_interrupted`: it is at an instruction, not behind a call.
 */
void code_point_guess_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                           bool is_interrupted);
/* The calls nearby, if many points have been new there of late. They are good until the next question. */
call_sites code_point_neighbours(struct modules *modules, const struct module_file *file, uint64_t offset);
/* The point behind a call, with what that call goes to. */
const struct code_point *code_point_with_callee(struct modules *modules, struct module_file *file,
                                                uint64_t offset);
bool code_point_is_return_address(struct modules *modules, struct module_file *file, uint64_t offset);
