/* What tracing needs from the kernel and from our privileges. Each is tried, not inferred from a version. */
#pragma once

#include "probe/feature_overrides.h"

#define COMMANDS_WITHOUT_BPF "`inspect`, `memory` without --duration, `report` and `export` work anyway."

/* In the order in which `doctor` shows them. */
enum feature {
    FEATURE_PRIVILEGES,
    FEATURE_BTF,
    FEATURE_UPROBES,
    FEATURE_BPF,
    FEATURE_TRACEFS,
    FEATURE_PERF_EVENTS,
    FEATURE_DYNAMIC_POINTERS,
    FEATURE_SCOPED_ITERATORS,
    FEATURE_WATCHPOINTS,
    FEATURE_RETURN_PROBES,
    FEATURE_SHADOW_STACK_PROBES,
    FEATURE_CHEAP_TRAPS,
    FEATURE_COUNT,
};

struct feature_info {
    const char *name;
    const char *remedy; /* what to do about its absence or, if it is optional, what that costs */
    bool is_basic;      /* quick to check, and nothing else can be tried without it */
    bool is_optional;   /* tracing works without it */
};

const struct feature_info *feature_info(enum feature feature);
/* Tries the feature, unless it has been found before. Some trials fork, or read all of the kernel's types. */
bool features_have(enum feature feature);
/* Whether HEAPWARDEN_WITHOUT names the feature. Nothing is tried. */
bool features_is_ruled_out(enum feature feature);
/* Whether the kernel has all that the full build of the BPF programs needs. */
bool features_allow_pauses(void);

/* Returns whether all basic features are there. If not, it logs the first that is missing, with
 * its remedy. */
bool features_require_basics(void);
/* Logs "cannot OPERATION" with the likeliest reason: a limit, a missing feature, or else the errno value. */
void features_explain_failure(const char *operation, int error);
