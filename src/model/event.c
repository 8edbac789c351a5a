#include "model/event.h"

#include <assert.h>

#include "base/memory.h"

#define NAME_IN(names, index) ((size_t)(index) < COUNT_OF(names) ? (names)[index] : "unknown")

const char *const label_names[] = {"container", "container_name", "pod",  "pod_name",
                                   "namespace", "unit",           "rank", NULL};

const char *event_type_name(enum event_type type)
{
    static const char *const names[EVENT_TYPES] = {
        [EVENT_ALLOC] = "alloc",
        [EVENT_FREE] = "free",
        [EVENT_FREE_UNDONE] = "free-undone",
        [EVENT_ALLOC_UNDONE] = "alloc-undone",
        [EVENT_SESSION] = "session",
        [EVENT_PROCESS] = "process",
        [EVENT_FORK] = "fork",
        [EVENT_EXEC] = "exec",
        [EVENT_EXIT] = "exit",
        [EVENT_SPAWN] = "spawn",
        [EVENT_THREAD_START] = "thread-start",
        [EVENT_THREAD_EXIT] = "thread-exit",
        [EVENT_MAP] = "map",
        [EVENT_UNMAP] = "unmap",
        [EVENT_MAIN_STACK] = "main-stack",
        [EVENT_LOSS] = "loss",
        [EVENT_BLIND_SPOT] = "blind-spot",
        [EVENT_DAMAGE] = "damage",
        [EVENT_CRASH] = "death",
        [EVENT_ABORT] = "abort",
        [EVENT_EXCEPTION_TYPE] = "exception-type",
        [EVENT_OPENMP_COPY] = "openmp-copy",
        [EVENT_INIT_BEGIN] = "init-begin",
        [EVENT_INIT_END] = "init-end",
        [EVENT_FORK_BEGIN] = "fork-begin",
        [EVENT_FORK_END] = "fork-end",
        [EVENT_CUDA_CALL] = "cuda-call",
        [EVENT_THREAD_STATE] = "thread-state",
        [EVENT_SNAPSHOT] = "look",
        [EVENT_DETACH] = "detach",
        [EVENT_SCRIPT] = "script",
        [EVENT_RANK] = "rank",
        [EVENT_RANK_WORKER] = "rank-worker",
        [EVENT_CONNECTION] = "connection",
        [EVENT_LABEL] = "label",
        [EVENT_STRAY_WRITE] = "stray-write",
        [EVENT_UNSEEN_CALL] = "unseen-call",
        [EVENT_OBJECT_TYPE] = "object-type",
        [EVENT_FIGURE] = "figure",
        [EVENT_SURVEY] = "survey",
        [EVENT_RESIDENT] = "resident",
        [EVENT_GROWTH] = "growth",
        [EVENT_PEAK] = "peak",
        [EVENT_MAPPING_USE] = "mapping_use",
        [EVENT_MMAP] = "mmap",
        [EVENT_MUNMAP] = "munmap",
        [EVENT_LEAK] = "leak",
        [EVENT_LEAK_SCAN] = "leak-scan",
        [EVENT_OUT_OF_MEMORY] = "out-of-memory",
        [EVENT_POOL_ALLOC] = "pool-alloc",
        [EVENT_POOL_FREE] = "pool-free",
        [EVENT_POOL_UNDONE] = "pool-undone",
        [EVENT_POOL_UNSEEN] = "pool-unseen",
        [EVENT_WAIT_LINK] = "wait-link",
        [EVENT_THREAD_DETAIL] = "thread-detail",
        [EVENT_FAMILY] = "family",
        [EVENT_COMMAND] = "command",
        [EVENT_THREAD_NAME] = "thread-name",
        [EVENT_RESOURCE] = "resource",
        [EVENT_INVENTORY] = "inventory",
        [EVENT_DEVICE_ALLOC] = "device-alloc",
        [EVENT_DEVICE_FREE] = "device-free",
        [EVENT_DEVICE_TOTALS] = "device-totals",
        [EVENT_DEVICE_REFUSAL] = "device-refusal",
        [EVENT_DEVICE_HOLDER] = "device-holder",
        [EVENT_HEAP_TRACING] = "heap-tracing",
        [EVENT_HOLDER] = "holder",
        [EVENT_TASK] = "task-state",
        [EVENT_TASK_LINK] = "task-link",
        [EVENT_TASK_LIST] = "task-list",
        [EVENT_LOCAL] = "local",
        [EVENT_RELATED_THREAD] = "related-thread",
        [EVENT_SYMBOL_CLASH] = "symbol-clash",
        [EVENT_WRAPPED_INDEX] = "wrapped-index",
        [EVENT_BAD_INSTRUCTION] = "bad-instruction",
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

/* The traits that all waits for a lock have, and all waits for work. */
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
        [WAIT_PAGE] = {.name = "page"},
        [WAIT_CONDITION_DESTROY] = {.name = "condition-destroy", .needs_waking = true},
        [WAIT_SHARED_LOCK] = {.name = "multiprocessing-lock", LOCK},
        [WAIT_RUST_MUTEX] = {.name = "rust-mutex", LOCK, .hides_owner = true},
        [WAIT_RUST_RWLOCK] = {.name = "rust-rwlock", LOCK, .hides_owner = true},
        [WAIT_ABSEIL_MUTEX] = {.name = "absl-mutex", LOCK, .hides_owner = true},
        [WAIT_POOL_TASK] = {.name = "pool-task", .needs_waking = true},
        [WAIT_FULL_POOL] = {.name = "full-pool", .needs_waking = true},
    };
    assert(kind < WAIT_KINDS);
    return &traits[kind];
}
