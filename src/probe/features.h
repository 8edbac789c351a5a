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
    const char *remedy;
    bool is_basic; /* quick to check, and nothing else can be tried without it */
    bool is_optional;
};

const struct feature_info *feature_info(enum feature feature);
bool features_have(enum feature feature);
/* Whether HEAPWARDEN_WITHOUT names any in this range. Nothing is tried. */
bool features_are_ruled_out(enum feature first, enum feature last);
/* Whether the kernel has all that the full build of the BPF programs needs. */
bool features_allow_pauses(void);

/* These two log the first missing feature with its remedy. */
bool features_require_basics(void);
void features_explain_failure(const char *operation, int error);
