/* What the caller of a survey of memory (memory_survey.h) asks for. Zeroed, it is a full survey with no
 * limit. */
#pragma once

#include "model/ledger.h"
#include "target/target.h"

struct survey_options {
    /* May be NULL. With it, the survey can name the live blocks that keep free memory from being returned. */
    const struct ledger *ledger;
    /* May be NULL. The process that this one was forked from, to estimate how much has been copied since. */
    struct target *parent;
    /* By clock_now(), or 0. With a deadline the survey gives no figures if it is late, or if a heap keeps
     * changing under it. */
    uint64_t deadline;
    bool is_brief; /* leaves out the lists of types and files, which only a person would read */
};
