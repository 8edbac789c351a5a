/* The tracer's cache of what the parsing helper says about the places in a file where stack frames stand. A
 * question takes a round trip to the helper, so each is asked once.
 *
 * A code point is such a place. Its `offset` is an address of the file's own, one past an address inside the
 * instruction, as a return address is. The module_file owns its points, and they never move.
 *
 * An area of code (call_sites.h) is busy once several new points have turned up in it. Then the helper is
 * asked for all of its calls at once. */
#pragma once

#include "binary/modules.h"

struct code_point {
    struct unwind_rule rule;
    struct api_use callee; /* what the call before the point goes to */
    uint32_t frame;        /* in the catalog */
    uint32_t roles;        /* enum frame_role */
    uint16_t rule_reach;   /* the rule holds for so many bytes more */
    bool has_rule;         /* from the tables; or a guess has been tried, which may have given none */
    bool has_callee;       /* `callee` and the next two have been filled in */
    bool calls_own_free;   /* libc's own call, which may pass a block that was freed before */
    bool calls_malloc_family;
};

/* Never NULL. A new point gets the rule that the unwind tables have for it, if any. */
struct code_point *code_point_at(struct modules *modules, struct module_file *file, uint64_t offset);
/* Gives a rule to a point that no table covers. With `is_interrupted` the frame stands at an instruction, and
 * not behind a call. */
void code_point_guess_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                           bool is_interrupted);
/* The calls of the point's area, if that is busy. They are borrowed, and valid until the next question. */
call_sites code_point_neighbours(struct modules *modules, const struct module_file *file, uint64_t offset);
/* As code_point_at() for a return address, with the callee filled in unless the helper has failed. */
const struct code_point *code_point_with_callee(struct modules *modules, struct module_file *file,
                                                uint64_t offset);
/* Whether a word that was found on a stack can be a return address into the file. */
bool code_point_is_return_address(struct modules *modules, struct module_file *file, uint64_t offset);
