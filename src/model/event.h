/* Everything that the model and the detectors know arrives as an event, live or from a recording.
 * Stacks, texts, modules and allocators are ids in a catalog, and 0 is none. The numbers of these
 * enumerations are part of the recording format: add at the end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define TICK (100 * MICROSECOND) /* the resolution of event times */

/* Each with the member of the event's union that it fills, and what its `stack` is. */
enum event_type {
    EVENT_ALLOC,        /* heap */
    EVENT_FREE,         /* heap; the size only with FREE_SIZED */
    EVENT_FREE_UNDONE,  /* heap: realloc failed */
    EVENT_ALLOC_UNDONE, /* heap: the allocator made it for itself, to return a part of it */
    EVENT_SESSION,      /* session */
    EVENT_PROCESS,      /* process: found running */
    EVENT_FORK,         /* fork */
    EVENT_EXEC,         /* process: the new name */
    EVENT_EXIT,         /* exit */
    EVENT_SPAWN,        /* spawn; the pthread_create */
    EVENT_THREAD_START, /* thread_start */
    EVENT_THREAD_EXIT,  /* thread_exit */
    EVENT_MAP,          /* map; the dlopen */
    EVENT_UNMAP,        /* map: the start; the dlclose */
    EVENT_MAIN_STACK,   /* map: the start and the size */
    EVENT_LOSS,         /* loss: what came before cannot be trusted */
    EVENT_BLIND_SPOT,   /* note */
    EVENT_DAMAGE,       /* damage */
    EVENT_CRASH,        /* crash; where it happened */
    EVENT_INIT_BEGIN,   /* init; where it was entered */
    EVENT_INIT_END,     /* init: the word */
    EVENT_FORK_BEGIN,   /* the fork */
    EVENT_FORK_END,
    EVENT_CUDA_CALL,     /* the call */
    EVENT_THREAD_STATE,  /* thread_state; where it stands */
    EVENT_SNAPSHOT,      /* snapshot: closes a series of thread states */
    EVENT_DETACH,        /* tracing of the process ends while it runs on */
    EVENT_LABEL,         /* note: "name=value", about the process */
    EVENT_STRAY_WRITE,   /* stray_write; the writer */
    EVENT_UNSEEN_CALL,   /* unseen */
    EVENT_OBJECT_TYPE,   /* note: the Python type of the block in the next EVENT_DAMAGE */
    EVENT_FIGURE,        /* figure; see enum figure_kind */
    EVENT_SURVEY,        /* closes a series of figures */
    EVENT_RESIDENT,      /* figure: the bytes */
    EVENT_GROWTH,        /* growth: replaces what the stack had; the first writer of the pages */
    EVENT_MMAP,          /* map: the start and the size; the call */
    EVENT_MUNMAP,        /* map: the same, or with no size all of the mapping there */
    EVENT_LEAK,          /* leak; the allocation, or the pthread_create */
    EVENT_LEAK_SCAN,     /* closes those: all other blocks are reachable */
    EVENT_OUT_OF_MEMORY, /* closes a series of figures */
    EVENT_POOL_ALLOC,    /* heap: of a declared pool */
    EVENT_POOL_FREE,     /* the same */
    EVENT_POOL_UNDONE,   /* heap: a pool's realloc failed */
    EVENT_POOL_UNSEEN,   /* unseen: of a declared pool */
    EVENT_WAIT_LINK,     /* link: who could end the thread's wait; it follows the thread's state */
    EVENT_FAMILY,        /* snapshot: closes the snapshots of several processes */
    EVENT_COMMAND,       /* command: what the user has run or named */
    EVENT_THREAD_NAME,   /* note: as the kernel has it */
    EVENT_TYPES,
};

/* The flags of each type. */
enum {
    EVENT_RESTATED = 1 << 15, /* with any type: repeated, for a reader that starts here */

    BLIND_SPOT_EXPECTED = 1 << 0, /* every run of such a program has it, so it is no news */
    BLIND_SPOT_CODE_SHIFT = 8,    /* seven bits for enum blind_spot_code */

    FREE_UNMAPPED = 1 << 0,
    FREE_ON_STACK = 1 << 1,
    FREE_SIZED = 1 << 2,
    FREE_FOREIGN_OK = 1 << 3,
    HEAP_REALLOC = 1 << 4, /* on an allocation too */
    HEAP_ALIGNMENT_SHIFT =
        8, /* the same: five bits for the binary logarithm of an aligned operator's, or 0 */

    SESSION_WITHOUT_PROBES = 1 << 0,
    SESSION_WITH_LEAKS = 1 << 1,
    SESSION_ONLY_LOST_LEAKS = 1 << 2,
    SESSION_OF_MEMORY = 1 << 3, /* the memory command's */

    SURVEY_AT_START = 1 << 0, /* growth counts from here */

    FORK_SHARES_MEMORY = 1 << 0,
    FORK_THREADED = 1 << 1,

    MAP_LATER_PART = 1 << 0, /* of an image with a gap between its segments */

    THREAD_UNSETTLED = 1 << 0, /* it may be inside a call that began before the probes */

    DAMAGE_WITHOUT_CRASH = 1 << 0, /* no EVENT_CRASH follows; stack is where it was found */

    DAMAGE_EVIDENCE_SHIFT = 8, /* four bits for enum evidence */

    STRAY_READ = 1 << 0,

    CRASH_IN_ALLOCATOR = 1 << 0,
    CRASH_FATAL = 1 << 1,
    CRASH_FAULT = 1 << 2, /* the processor raised it, though a handler may have passed it on */
    CRASH_WRITE = 1 << 3,
    CRASH_JUMP = 1 << 4,
    CRASH_HAS_ADDRESS = 1 << 5,
    CRASH_AT_OUR_BREAKPOINT = 1 << 6,     /* it executed a copy of one of heapwarden's breakpoints */
    CRASH_MAY_BE_OUR_BREAKPOINT = 1 << 7, /* a SIGTRAP, in a process that had the chance to read one */
    CRASH_BY_HEAPWARDEN = CRASH_AT_OUR_BREAKPOINT | CRASH_MAY_BE_OUR_BREAKPOINT,

    CUDA_ONLY_QUERY = 1 << 0,

    WAIT_TIMED = 1 << 0,
    WAIT_OTHER_PROCESS = 1 << 1, /* another process may end it */
    WAIT_OWNER_GONE = 1 << 2,    /* the owner is no thread of this process */
    WAIT_IN_FORK = 1 << 3,
    WAIT_LINKS_COMPLETE = 1 << 4, /* nobody but its links can end it */
    WAIT_TO_WRITE = 1 << 5,
    WAIT_OWNER_DEAD = 1 << 6,   /* of a lock that processes share */
    WAIT_OWNER_UNSURE = 1 << 7, /* its links are the candidates */

    LINK_INHERITED = 1 << 0, /* a fork seems to have given it that end, or that lock, by accident */
    LINK_OF_PARENT = 1 << 1, /* a thread that the fork left behind */
    LINK_KILLED = 1 << 2,    /* a child that has died of the signal in `tid`, and is not reaped */

    FAMILY_TO_SHOW = 1 << 0,

    SNAPSHOT_SIGNALLED_ABSENT_THREAD = 1 << 0, /* a child has woken a thread that only its parent has */
    SNAPSHOT_HAS_SIGNAL_HANDLERS = 1 << 1,
    SNAPSHOT_AWAITS_SIGNALS =
        1 << 2,             /* it handles more than SIGINT and SIGCHLD, which any Python or shell does */
    SNAPSHOT_LATE = 1 << 3, /* at a fork that could not be paused */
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

enum damage_cause {
    CAUSE_OVERFLOW,
    CAUSE_UNDERFLOW,
    CAUSE_WRITE_AFTER_FREE,
    CAUSE_USE_AFTER_FREE,
    DAMAGE_CAUSES,
};

enum evidence {
    EVIDENCE_HEADER,    /* the allocator's bytes between two blocks */
    EVIDENCE_FREE_LIST, /* a link that leads to no free block */
    EVIDENCE_CHANGED_BY_REUSE,
    EVIDENCE_CHANGED_BY_END,
    EVIDENCE_FAULT_ADDRESS,
    EVIDENCE_FAULT_POINTER, /* the bad pointer was loaded from the block */
    EVIDENCE_SPILLED_BYTES, /* the bad pointer is made of the block's contents, which go on past its end */
    EVIDENCES,
};

enum fault_region {
    REGION_MAPPED,
    REGION_UNMAPPED,
    REGION_NULL,
    REGION_STACK_OVERFLOW,
    REGION_UNLOADED,
    FAULT_REGIONS,
};

enum init_kind {
    INIT_ONCE,
    INIT_GUARD,
    INIT_CONSTRUCTOR,
    INIT_KINDS,
};

enum snapshot_kind {
    SNAPSHOT_FOR_HANG,
    SNAPSHOT_AT_FORK,
    SNAPSHOT_AT_PARENT, /* for a child that was forked before we came: its parent's threads as they are now */
    SNAPSHOT_OF_FAMILY,
    SNAPSHOT_KINDS,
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
    WAIT_PYTHON_LOCK,
    WAIT_IMPORT,
    WAIT_PIPE,
    WAIT_SOCKET,
    WAIT_POLL,
    WAIT_FILE_LOCK,
    WAIT_SIGNAL,
    WAIT_STOPPED,
    WAIT_KINDS,
};

/* The first of these add up to the resident size. */
enum memory_part {
    PART_HEAP_IN_USE,
    PART_HEAP_FREE,
    PART_PYTHON,
    PART_STACKS,
    PART_FILES,
    PART_SHARED,
    PART_OTHER,
    MEMORY_PARTS,
};

/* Each with what it has beside its `bytes`. */
enum figure_kind {
    FIGURE_PART,         /* index: the part; count: the bytes that no other process shares */
    FIGURE_PROPORTIONAL, /* the PSS */
    FIGURE_SWAP,
    FIGURE_COPIED,       /* since a fork, from its parent's pages */
    FIGURE_ARENA_IN_USE, /* index: the arena. Like the next, whether resident or not. */
    FIGURE_ARENA_FREE,
    FIGURE_ARENA_KEPT,    /* free and resident; count: what malloc_trim would return of it */
    FIGURE_MAPPED_BLOCKS, /* glibc's; count */
    FIGURE_ALLOCATOR,     /* name: one whose heap is not walked; count: 1 if the bytes are an upper bound */
    FIGURE_OBJECTS,       /* name: a Python type; count */
    FIGURE_FILE,          /* name */
    FIGURE_THREAD_STACKS, /* count */
    FIGURE_PINNED,        /* free, below `count` blocks from the stack, or of `index` bytes each */
    FIGURE_LIMIT,         /* count: 1 if it is a cgroup's, and not the host's */
    FIGURE_KINDS,
};

enum leak_kind {
    LEAK_ROOT,         /* nothing points at these blocks, or only blocks that hang on them */
    LEAK_HANGING,      /* lost blocks that hang on this stack's roots */
    LEAK_INDIRECT,     /* the same blocks, by their own stacks */
    LEAK_THREAD_STACK, /* ended, and neither joined nor detached */
    LEAK_KINDS,
};

/* What a kind of wait means. */
struct wait_traits {
    const char *name;
    bool needs_waking; /* only another thread, or a signal handler, can end it */
    bool is_for_lock;
    bool is_idle; /* as a pool's worker waits */
    bool
        may_end_by_handler; /* a signal handler may post a semaphore or wake a futex, but not touch a mutex */
};

struct thread_id {
    uint32_t tid;
    uint32_t pid; /* 0 in an event: the event's own */
};

struct event {
    uint8_t type;
    uint16_t flags;
    uint32_t pid, tid;
    uint32_t stack;
    uint64_t time; /* since the session began; a multiple of TICK, and never goes back */
    union {
        struct {
            uint64_t address;
            uint64_t stalled;      /* how long it has waited, spun or been in fork, as far as we saw */
            uint64_t running_once; /* the word of a once whose routine its stack shows */
            struct thread_id owner;
            uint8_t wait;
        } thread_state;
        struct {
            uint64_t address, size;
            uint32_t allocator;
            uint8_t api;
        } heap;
        struct {
            uint64_t started_at; /* the wall clock at time 0 */
            uint64_t hang_timeout;
            uint32_t host;
        } session;
        struct {
            uint32_t name, parent;
        } process;
        struct {
            uint32_t child;
        } fork;
        struct {
            uint32_t status; /* as wait() gives it */
        } exit;
        struct {
            uint32_t module; /* of the start routine */
        } spawn;
        struct {
            uint32_t tid;
        } thread_start;
        struct {
            uint64_t start, size, bias;
            uint32_t module;
            uint32_t allocator; /* one that it brings */
        } map;
        struct {
            uint64_t count; /* if it is known */
        } loss;
        struct {
            uint32_t text;
        } note;
        struct {
            uint32_t text, pid;
        } command;
        struct {
            uint64_t address;
            uint64_t block;       /* that it most likely came from, or 0 */
            uint64_t other_block; /* if a second cause fits */
            uint32_t bytes;       /* in hex */
            uint32_t lives_back; /* for a freed block: how many blocks have been freed at its address since */
            uint8_t cause;
        } damage;
        struct {
            uint64_t pointer; /* that was being freed */
            uint64_t fault_address;
            uint32_t signal;
            uint32_t message; /* the allocator's last or, for SIGBUS, the name of a file that is too short */
            uint8_t region;
        } crash;
        struct {
            uint64_t word;
            uint8_t kind;
        } init;
        struct {
            uint64_t hang_timeout;
            uint32_t signalled_thread;
            uint8_t kind;
        } snapshot;
        struct {
            uint64_t address; /* beside the block, or in it once it is freed */
            uint64_t block;
        } stray_write;
        struct {
            uint32_t allocator;
            uint8_t effect;
        } unseen;
        struct {
            uint64_t thread_pointer;
        } thread_exit;
        struct {
            struct thread_id to; /* a tid of 0 is any thread of the process */
            uint32_t name;
        } link;
        struct {
            uint64_t bytes, count;
            uint32_t index, name;
            uint8_t kind;
        } figure;
        struct {
            uint64_t bytes, copied;
        } growth;
        struct {
            uint64_t bytes, blocks;
            uint8_t kind;
        } leak;
    };
};

static inline uint8_t event_alignment_log(const struct event *event)
{
    return event->flags >> HEAP_ALIGNMENT_SHIFT & 31;
}

static inline enum evidence event_evidence(const struct event *event)
{
    return (event->flags >> DAMAGE_EVIDENCE_SHIFT & 15) % EVIDENCES;
}

struct event_sink {
    void (*take)(void *context, const struct event *event);
    void *context;
};

const char *event_type_name(enum event_type type);
const char *api_allocation_name(enum api api);
const char *api_release_name(enum api api);
const struct wait_traits *wait_traits_of(enum wait_kind kind);
/* What an EVENT_LABEL may name. The list ends with NULL. */
extern const char *const label_names[];
