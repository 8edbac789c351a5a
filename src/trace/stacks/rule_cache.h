/* Teaching BPF the unwind rules that a walk in userspace has needed. */
#pragma once

#include "examine/stacks/unwind.h"
#include "probe/kernel.h"

struct rule_cache {
    struct kernel *kernel;
    struct modules *modules;
    uint32_t epoch;
    bool has_learnt;
};

/* For `take_rule` in struct unwinder, with a struct rule_cache. */
void rule_cache_take(void *context, const struct walked_frame *frame, const struct unwind_rule *rule);
