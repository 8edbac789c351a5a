#include "model/event.h"

#include "base/memory.h"

#define NAME_IN(names, index) ((size_t)(index) < COUNT_OF(names) ? (names)[index] : "unknown")

const char *event_type_name(enum event_type type)
{
    static const char *const names[EVENT_TYPES] = {
        "alloc",        "free",       "free-undone", "alloc-undone", "session",      "process",
        "fork",         "exec",       "exit",        "spawn",        "thread-start", "thread-exit",
        "map",          "unmap",      "main-stack",  "loss",         "blind-spot",   "damage",
        "death",        "init-begin", "init-end",    "fork-begin",   "fork-end",     "cuda-call",
        "thread-state", "look",       "detach",      "label",        "stray-write",  "unseen-call",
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

const char *wait_kind_name(enum wait_kind kind)
{
    static const char *const names[WAIT_KINDS] = {
        "nothing", "spin",  "sleep",  "io",   "child", "futex",  "condition", "semaphore",
        "join",    "mutex", "rwlock", "once", "guard", "loader", "libc-lock", "gil",
    };
    return NAME_IN(names, kind);
}
