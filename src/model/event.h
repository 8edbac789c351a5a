/* Everything that the model and the detectors know arrives as an event, live or from a recording.
 * Stacks, texts, modules and allocators are ids in a catalog, and 0 is none. The numbers of these
 * enumerations are part of the recording format: add at the end. */
#pragma once

#include <stdint.h>

#include "base/clock.h"

#define TICK (100 * MICROSECOND) /* the resolution of event times */

enum event_type {
    EVENT_ALLOC,        /* address, size, allocator, stack; detail: api */
    EVENT_FREE,         /* the same; size only with FREE_SIZED */
    EVENT_FREE_UNDONE,  /* address: realloc failed */
    EVENT_ALLOC_UNDONE, /* address: the allocator made it for itself, to return a part of it */
    EVENT_SESSION,      /* text: the host; address: the wall clock at time 0; size: the hang timeout */
    EVENT_PROCESS,      /* found running; text: its name; other: its parent */
    EVENT_FORK,         /* other: the child */
    EVENT_EXEC,         /* text: the new name */
    EVENT_EXIT,         /* size: the wait status */
    EVENT_SPAWN,        /* pthread_create; stack; module: that of the start routine */
    EVENT_THREAD_START, /* other: the new thread */
    EVENT_THREAD_EXIT,
    EVENT_MAP, /* address, size, module; extra: the load bias; stack: the dlopen; allocator: one it brings */
    EVENT_UNMAP,      /* address */
    EVENT_MAIN_STACK, /* address, size */
    EVENT_LOSS,       /* what came before cannot be trusted; size: events lost, if known */
    EVENT_BLIND_SPOT, /* text */
    EVENT_DAMAGE,     /* address: overwritten metadata; extra: the block before it; text: the bytes, in hex */
    EVENT_DEATH,      /* stack; size: the signal; address: the pointer being freed; text: the last words */
    EVENT_INIT_BEGIN, /* address: its word; stack; detail: init_kind */
    EVENT_INIT_END,   /* address */
    EVENT_FORK_BEGIN, /* stack */
    EVENT_FORK_END,
    EVENT_CUDA_CALL,    /* stack */
    EVENT_THREAD_STATE, /* see struct thread_view */
    EVENT_LOOK,         /* closes a series of thread states; detail: look_kind; size: the patience */
    EVENT_DETACH,       /* tracing of the process ends while it runs on */
    EVENT_LABEL,        /* text: "name=value", about the process */
    EVENT_STRAY_WRITE,  /* address: just past a block; extra: that block; stack: the writer */
    EVENT_UNSEEN_CALL,  /* allocator; detail: unseen_effect */
    EVENT_TYPES,
};

/* The flags of each type. */
enum {
    EVENT_RESTATED = 1 << 15, /* with any type: repeated, for a reader that starts here */

    FREE_UNMAPPED = 1 << 0,
    FREE_ON_STACK = 1 << 1,
    FREE_SIZED = 1 << 2,
    FREE_FOREIGN_OK = 1 << 3,
    HEAP_REALLOC = 1 << 4, /* on an allocation too */
    HEAP_ALIGNMENT_SHIFT =
        8, /* the same: five bits for the binary logarithm of an aligned operator's, or 0 */

    SESSION_WITHOUT_PROBES = 1 << 0,
    SESSION_WITH_LEAKS = 1 << 1,

    FORK_SHARES_MEMORY = 1 << 0,
    FORK_THREADED = 1 << 1,

    MAP_LATER_PART = 1 << 0, /* of an image with a gap between its segments */

    THREAD_UNSETTLED = 1 << 0, /* it may be inside a call that began before the probes */

    DAMAGE_AT_FREE = 1 << 0, /* found while a block was being freed; stack is that free */

    DEATH_IN_ALLOCATOR = 1 << 0,
    DEATH_FATAL = 1 << 1,

    CUDA_ONLY_QUERY = 1 << 0,

    WAIT_TIMED = 1 << 0,
    WAIT_OTHER_PROCESS = 1 << 1, /* another process may end it */
    WAIT_OWNER_GONE = 1 << 2,    /* the owner is no thread of this process */
    WAIT_IN_FORK = 1 << 3,

    LOOK_SIGNALLED_ABSENT_THREAD = 1 << 0, /* a child has woken thread `other`, which only its parent has */
    LOOK_HAS_SIGNAL_HANDLERS = 1 << 1,
};

enum api {
    API_UNKNOWN,
    API_MALLOC,
    API_NEW,
    API_NEW_ARRAY,
    API_NEW_ALIGNED,
    API_NEW_ARRAY_ALIGNED,
    API_COUNT,
};

/* What a call may have done to an allocator's blocks, without our seeing to which. */
enum unseen_effect {
    UNSEEN_ANYTHING,
    UNSEEN_FREES,
    UNSEEN_REUSE, /* it may have allocated again what was freed */
    UNSEEN_RESET, /* it has freed them all */
    UNSEEN_EFFECTS,
};

enum init_kind {
    INIT_ONCE,
    INIT_GUARD,
    INIT_CONSTRUCTOR,
    INIT_KINDS,
};

enum look_kind {
    LOOK_FOR_HANG,
    LOOK_AT_FORK,
    LOOK_AT_PARENT, /* for a child that was forked before we came: its parent's threads as they are now */
};

enum wait_kind {
    WAIT_NOTHING,
    WAIT_SPIN,
    WAIT_SLEEP,
    WAIT_IO,
    WAIT_CHILD,
    WAIT_FUTEX,
    WAIT_CONDITION,
    WAIT_SEMAPHORE,
    WAIT_JOIN,
    WAIT_MUTEX,
    WAIT_RWLOCK,
    WAIT_ONCE,
    WAIT_GUARD,
    WAIT_LOADER,
    WAIT_LIBC_LOCK,
    WAIT_GIL,
    WAIT_KINDS,
};

struct event {
    uint8_t type;
    uint8_t detail;
    uint16_t flags;
    uint32_t pid;
    uint32_t tid;
    uint32_t other;
    uint32_t stack;
    uint32_t allocator;
    uint32_t text;
    uint32_t module;
    uint64_t time; /* since the session began; a multiple of TICK, and never goes back */
    uint64_t address;
    uint64_t size;
    uint64_t extra;
};

static inline uint8_t event_alignment_log(const struct event *event)
{
    return event->flags >> HEAP_ALIGNMENT_SHIFT & 31;
}

struct event_sink {
    void (*take)(void *context, const struct event *event);
    void *context;
};

const char *event_type_name(enum event_type type);
const char *api_allocation_name(enum api api);
const char *api_release_name(enum api api);
const char *init_kind_name(enum init_kind kind);
const char *wait_kind_name(enum wait_kind kind);
