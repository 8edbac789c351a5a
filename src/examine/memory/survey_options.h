/* What a survey of memory is asked for. */
#pragma once

#include "model/ledger.h"
#include "target/target.h"

struct survey_options {
    const struct ledger *ledger; /* or NULL; it names the blocks that pin free memory */
    struct target *parent;       /* or NULL; that it was forked from */
    uint64_t deadline; /* by the clock, or 0; after it, or if the heap keeps changing, there are no figures */
    bool is_brief;     /* leaves out what only a person would read */
};
