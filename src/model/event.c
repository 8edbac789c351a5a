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

const char *init_kind_name(enum init_kind kind)
{
    static const char *const names[INIT_KINDS] = {"once routine", "static local's initializer",
                                                  "library constructor"};
    return NAME_IN(names, kind);
}

#define LOCK .needs_waking = true, .is_for_lock = true
#define IDLE .needs_waking = true, .is_idle = true

const struct wait_traits *wait_traits_of(enum wait_kind kind)
{
    static const struct wait_traits traits[WAIT_KINDS] = {
        [WAIT_NOTHING] = {"nothing", .phrase = "is running"},
        [WAIT_SPIN] = {"spin", .phrase = "spins"},
        [WAIT_SLEEP] = {"sleep", .phrase = "sleeps or polls"},
        [WAIT_IO] = {"io", .phrase = "waits in a system call"},
        [WAIT_CHILD] = {"child", .phrase = "waits for a child to end", .relation = ": "},
        [WAIT_FUTEX] = {"futex", IDLE, .may_end_by_handler = true, .phrase = "waits on a futex"},
        [WAIT_CONDITION] = {"condition", IDLE,
                            .phrase = "waits for a condition that another thread must signal"},
        [WAIT_SEMAPHORE] = {"semaphore", IDLE, .may_end_by_handler = true, .phrase = "waits on a semaphore"},
        [WAIT_JOIN] = {"join", .needs_waking = true, .phrase = "waits to join a thread", .relation = ": "},
        [WAIT_MUTEX] = {"mutex", LOCK, .phrase = "waits for a mutex", .relation = " held by "},
        [WAIT_RWLOCK] = {"rwlock", LOCK, .phrase = "waits for a read-write lock", .relation = " held by "},
        [WAIT_ONCE] = {"once", LOCK, .phrase = "waits for a once routine", .relation = " run by "},
        [WAIT_GUARD] = {"guard", LOCK, .phrase = "waits for a static local",
                        .relation = " being initialized by "},
        [WAIT_LOADER] = {"loader", LOCK, .phrase = "waits for the loader's lock", .relation = " held by "},
        [WAIT_LIBC_LOCK] = {"libc-lock", LOCK, .phrase = "waits for a lock inside libc",
                            .relation = " held by "},
        [WAIT_GIL] = {"gil", LOCK, .phrase = "waits for Python's global interpreter lock",
                      .relation = " held by "},
        [WAIT_PYTHON_LOCK] = {"python-lock", LOCK, .phrase = "waits for a Python lock",
                              .relation = " held by "},
        [WAIT_IMPORT] = {"import", LOCK, .phrase = "waits for a module", .relation = " being imported by "},
        [WAIT_PIPE] = {"pipe", .phrase = "waits on a pipe", .relation = " whose other end is with "},
        [WAIT_SOCKET] = {"socket", .phrase = "waits on a socket", .relation = " whose other end is with "},
        [WAIT_POLL] = {"poll", .phrase = "waits for any of its descriptors", .relation = ", which lead to "},
        [WAIT_FILE_LOCK] = {"file-lock", .phrase = "waits for a lock on a file", .relation = " held by "},
        [WAIT_SIGNAL] = {"signal", .phrase = "waits for a signal"},
        [WAIT_STOPPED] = {"stopped", .phrase = "is stopped or frozen"},
    };
    return &traits[kind];
}
