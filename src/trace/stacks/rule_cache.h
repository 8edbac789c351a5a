/* Giving BPF the unwind rules that a walk in userspace has needed, so that it can finish the next walk
 * itself. include/rules.h has their form. Rules for code nearby go along, since that is likely to run
 * next. */
#pragma once

#include "examine/stacks/unwind.h"
#include "probe/kernel.h"

/* The caller owns it, and sets all but the last member. */
struct rule_cache {
    struct kernel *kernel;
    struct modules *modules;
    uint32_t epoch;  /* the code epoch of the process that is being walked */
    bool has_learnt; /* some rule was new to BPF */
};

/* For `take_rule` in struct unwinder, with a struct rule_cache as its context. */
void rule_cache_take(void *context, const struct walked_frame *frame, const struct unwind_rule *rule);
