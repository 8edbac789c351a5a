#include "model/event.h"

#include "base/memory.h"

#define NAME_IN(names, index) ((size_t)(index) < COUNT_OF(names) ? (names)[index] : "unknown")

const char *const label_names[] = {"container", "container_name", "pod",  "pod_name",
                                   "namespace", "unit",           "rank", NULL};

const char *event_type_name(enum event_type type)
{
    static const char *const names[EVENT_TYPES] = {
        "alloc",        "free",        "free-undone", "alloc-undone",  "session",      "process",
        "fork",         "exec",        "exit",        "spawn",         "thread-start", "thread-exit",
        "map",          "unmap",       "main-stack",  "loss",          "blind-spot",   "damage",
        "death",        "init-begin",  "init-end",    "fork-begin",    "fork-end",     "cuda-call",
        "thread-state", "look",        "detach",      "label",         "stray-write",  "unseen-call",
        "object-type",  "figure",      "survey",      "resident",      "growth",       "mmap",
        "munmap",       "leak",        "leak-scan",   "out-of-memory", "pool-alloc",   "pool-free",
        "pool-undone",  "pool-unseen", "wait-link",   "family",        "command",      "thread-name",
    };
    return NAME_IN(names, type);
}

const char *api_allocation_name(enum api api)
{
    static const char *const names[API_COUNT] = {"unknown", "malloc",      "new",
                                                 "new[]",   "aligned new", "aligned new[]"};
    return NAME_IN(names, api);
}

const char *api_release_name(enum api api)
{
    static const char *const names[API_COUNT] = {"unknown",  "free",           "delete",
                                                 "delete[]", "aligned delete", "aligned delete[]"};
    return NAME_IN(names, api);
}

#define LOCK .needs_waking = true, .is_for_lock = true
#define IDLE .needs_waking = true, .is_idle = true

const struct wait_traits *wait_traits_of(enum wait_kind kind)
{
    static const struct wait_traits traits[WAIT_KINDS] = {
        [WAIT_NOTHING] = {.name = "nothing"},
        [WAIT_SPIN] = {.name = "spin"},
        [WAIT_SLEEP] = {.name = "sleep"},
        [WAIT_IO] = {.name = "io"},
        [WAIT_CHILD] = {.name = "child"},
        [WAIT_FUTEX] = {.name = "futex", IDLE, .may_end_by_handler = true},
        [WAIT_CONDITION] = {.name = "condition", IDLE},
        [WAIT_SEMAPHORE] = {.name = "semaphore", IDLE, .may_end_by_handler = true},
        [WAIT_JOIN] = {.name = "join", .needs_waking = true},
        [WAIT_MUTEX] = {.name = "mutex", LOCK},
        [WAIT_RWLOCK] = {.name = "rwlock", LOCK},
        [WAIT_ONCE] = {.name = "once", LOCK},
        [WAIT_GUARD] = {.name = "guard", LOCK},
        [WAIT_LOADER] = {.name = "loader", LOCK},
        [WAIT_LIBC_LOCK] = {.name = "libc-lock", LOCK},
        [WAIT_GIL] = {.name = "gil", LOCK},
        [WAIT_PYTHON_LOCK] = {.name = "python-lock", LOCK},
        [WAIT_IMPORT] = {.name = "import", LOCK},
        [WAIT_PIPE] = {.name = "pipe"},
        [WAIT_SOCKET] = {.name = "socket"},
        [WAIT_POLL] = {.name = "poll"},
        [WAIT_FILE_LOCK] = {.name = "file-lock"},
        [WAIT_SIGNAL] = {.name = "signal"},
        [WAIT_STOPPED] = {.name = "stopped"},
    };
    return &traits[kind];
}
