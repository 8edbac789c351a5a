/* All that is said about one finding. `finding_words.h` makes it. */
#pragma once

#include "detect/finding.h"

/* The texts that are not `const` belong to this struct. */
struct finding_words {
    char *message;     /* what happened, as a clause without a full stop */
    char *hint;        /* what to do about it, in whole sentences */
    char *evidence;    /* how we know, or NULL */
    char *other_cause; /* a second explanation that fits, or NULL */
    string_vec chain;  /* for a hang: who waits for whom, a sentence each */
    /* For every stack that the finding has: a phrase that " here:" can follow. */
    char *titles[STACK_ROLES];
    const char *region;      /* the JSON report's name for the kind of memory at the address, or NULL */
    const char *abort_cause; /* the JSON report's name for the cause of an abort, or NULL */
    const char *symbol;      /* the variable or function at the address, or NULL */
};
