/* What tracing needs from the kernel and from our privileges. Each is tried, not inferred from a version. */
#pragma once

#include "base/memory.h"

#define FEATURE_PERF_EVENTS "perf events"
#define FEATURE_SCOPED_ITERATORS "per-process task iterators"
#define FEATURE_RETURN_PROBES "return probes under seccomp"
#define FEATURE_CHEAP_TRAPS "cheap traps"

struct feature {
    const char *name;
    const char *remedy;
    bool (*is_present)(void);
    bool is_basic; /* quick to check, and nothing else can be tried without it */
    bool is_optional;
};

extern const struct feature features[]; /* ends with a NULL name */

/* HEAPWARDEN_WITHOUT=name,name makes these answer no, so that each failure and workaround can be tested. */
bool feature_is_present(const struct feature *feature);
bool features_have(const char *name);
bool feature_is_disabled(const char *name);

/* These two log the first missing feature with its remedy. */
bool features_require_basics(void);
void features_explain_failure(const char *operation, int error);
