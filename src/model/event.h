/* Events. Everything that the model and the detectors know arrives as one, live or from a recording.
 *
 * An event is a small value that owns nothing. Its stacks, texts, modules and allocators are ids in a
 * catalog, where 0 is none. What does not fit into one event comes as a series, which a last event *closes*.
 *
 * The numbers of the enumerations here are part of the recording format, so add to them only at the end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define TICK (100 * MICROSECOND) /* the resolution of event times */
#define MAX_JOB_SIZE (1 << 20)   /* in ranks */
/* For so many hang timeouts a distributed job must stand still to count as stuck. */
#define JOB_HANG_TIMEOUTS 3

/* Each comment says what happened. In brackets it has the member of the union that the event fills, if any,
 * and after a semicolon what the event's `stack` is, where that is not plain. */
enum event_type {
    EVENT_ALLOC,         /* a block was allocated [heap] */
    EVENT_FREE,          /* a block is about to be freed [heap, the size only with FREE_SIZED] */
    EVENT_FREE_UNDONE,   /* realloc failed, so its block was not freed after all [heap] */
    EVENT_ALLOC_UNDONE,  /* the allocator made that block for itself, to return a part of it [heap] */
    EVENT_SESSION,       /* a session begins [session] */
    EVENT_PROCESS,       /* a process was found running [process] */
    EVENT_FORK,          /* the kernel has made a child [fork] */
    EVENT_EXEC,          /* the process runs another program [process, only the name] */
    EVENT_EXIT,          /* the process has ended [exit] */
    EVENT_SPAWN,         /* pthread_create was called [spawn] */
    EVENT_THREAD_START,  /* a thread was started by the event's own, or found running [thread_start] */
    EVENT_THREAD_EXIT,   /* a thread has ended [thread_exit] */
    EVENT_MAP,           /* a module was loaded [map; the dlopen] */
    EVENT_UNMAP,         /* a module was unloaded [map, only the start; the dlclose] */
    EVENT_MAIN_STACK,    /* where the main thread's stack lies [map, only the start and the size] */
    EVENT_LOSS,          /* events were lost, so what came before cannot be trusted [loss] */
    EVENT_BLIND_SPOT,    /* something cannot be seen: see blind_spots.h [note] */
    EVENT_DAMAGE,        /* memory was found overwritten or misused [damage] */
    EVENT_CRASH,         /* a thread has aborted or got a signal that would end it [crash] */
    EVENT_INIT_BEGIN,    /* a one-time initialization was entered [init] */
    EVENT_INIT_END,      /* it has finished [init, only the word] */
    EVENT_FORK_BEGIN,    /* fork() was called */
    EVENT_FORK_END,      /* it has returned in the parent */
    EVENT_CUDA_CALL,     /* a function of CUDA was called */
    EVENT_THREAD_STATE,  /* what one thread is doing: see snapshots.h [thread_state] */
    EVENT_SNAPSHOT,      /* closes a series of thread states [snapshot] */
    EVENT_DETACH,        /* tracing of the process ends while it runs on */
    EVENT_LABEL,         /* the process has a label, "name=value" [note] */
    EVENT_STRAY_WRITE,   /* a watchpoint has caught a bad access [stray_write; the writer] */
    EVENT_UNSEEN_CALL,   /* an allocator was called in a way that we cannot follow [unseen] */
    EVENT_OBJECT_TYPE,   /* the Python type of the block in the next EVENT_DAMAGE [note] */
    EVENT_FIGURE,        /* one measurement of the process's memory: see footprint.h [figure] */
    EVENT_SURVEY,        /* closes a series of figures */
    EVENT_RESIDENT,      /* the process's resident size [figure, only the bytes] */
    EVENT_GROWTH,        /* the new total of the pages that count for a stack [growth] */
    EVENT_MMAP,          /* the program has mapped memory itself [map, only the start and the size] */
    EVENT_MUNMAP,        /* it has unmapped some; with no size, all of the mapping there [the same] */
    EVENT_LEAK,          /* lost blocks of one stack [leak; the allocation, or the pthread_create] */
    EVENT_LEAK_SCAN,     /* closes a series of leaks: all other blocks are reachable */
    EVENT_OUT_OF_MEMORY, /* the kernel kills the process for want of memory; closes a series of figures */
    EVENT_POOL_ALLOC,    /* like EVENT_ALLOC, for a pool that --allocator declares [heap] */
    EVENT_POOL_FREE,     /* like EVENT_FREE, for a pool [heap] */
    EVENT_POOL_UNDONE,   /* like EVENT_FREE_UNDONE, for a pool [heap] */
    EVENT_POOL_UNSEEN,   /* like EVENT_UNSEEN_CALL, for a pool [unseen] */
    EVENT_WAIT_LINK,     /* who could end the wait of the latest EVENT_THREAD_STATE [link] */
    EVENT_FAMILY,        /* closes the snapshots of several related processes [snapshot] */
    EVENT_COMMAND,       /* what the user has run or named [command] */
    EVENT_THREAD_NAME,   /* the thread's name, as the kernel has it [note] */
    EVENT_HEAP_TRACING,  /* the session begins or ends to follow heap calls, in all its processes */
    EVENT_PEAK,          /* what a stack's growth was at the process's largest size so far [growth] */
    EVENT_MAPPING_USE, /* how much of a mapping with MMAP_MEASURED is in use [map, the start and that size] */
    EVENT_HOLDER,      /* a part of the list of what holds memory: see holder_list.h [holder] */
    EVENT_DEVICE_ALLOC,   /* a block of a device's memory was allocated: see devices.h [device] */
    EVENT_DEVICE_FREE,    /* one was freed [device, the size only if it is known] */
    EVENT_DEVICE_TOTALS,  /* a pool's own totals differ from the sum of its blocks [device_totals] */
    EVENT_DEVICE_REFUSAL, /* a pool has no room for a request [device_refusal] */
    EVENT_DEVICE_HOLDER,  /* the path of what holds the blocks that had grown by that refusal [note] */
    EVENT_RESOURCE,  /* a group of shared files, descriptors or threads [resource; where they were made] */
    EVENT_INVENTORY, /* closes a series of those: see resources.h [inventory] */
    EVENT_ABORT,     /* why the next EVENT_CRASH has happened [abort; the code to blame] */
    EVENT_EXCEPTION_TYPE, /* the type of the C++ exception in the next EVENT_ABORT [note] */
    EVENT_OPENMP_COPY,    /* a copy of OpenMP that has a part in the next EVENT_ABORT [openmp_copy] */
    /* The next four are *clues*, each to the EVENT_CRASH that follows it. */
    EVENT_RELATED_THREAD,  /* another thread bears on it [related; that thread's] */
    EVENT_SYMBOL_CLASH,    /* a call went to another module's copy [clash; that copy, and the caller] */
    EVENT_WRAPPED_INDEX,   /* the address is an array's, by an index that wrapped [wrap; the allocation] */
    EVENT_BAD_INSTRUCTION, /* why an instruction is illegal [instruction] */
    EVENT_TASK,            /* what one asyncio task is doing: see tasks.h [task; its chain of awaits] */
    EVENT_TASK_LINK,       /* who could end the waits of tasks for one object [task_link] */
    EVENT_TASK_LIST,       /* closes a series of tasks [snapshot, only the timeout] */
    EVENT_LOCAL,           /* a variable of a Python frame: see locals.h [local; that frame alone] */
    EVENT_THREAD_DETAIL,   /* more about the latest EVENT_THREAD_STATE: see thread_details.h [detail] */
    EVENT_SCRIPT,          /* what the process runs, if it is an interpreter [note] */
    EVENT_RANK,            /* where a rank of a distributed job stands: see cluster.h [rank] */
    EVENT_RANK_WORKER,     /* a child of the latest EVENT_RANK is in the user's code [fork; the child's] */
    EVENT_CONNECTION,      /* the process has an end of a TCP connection [connection] */
    EVENT_TYPES,
};

/* An event's `flags`. What a bit means depends on the type, and a _SHIFT is where a small number begins. */
enum {
    EVENT_RESTATED = 1 << 15, /* with any type: repeated, for a reader that starts here */

    /* EVENT_BLIND_SPOT */
    BLIND_SPOT_EXPECTED = 1 << 0, /* every run of such a program has it */
    BLIND_SPOT_CODE_SHIFT = 8,    /* seven bits for enum blind_spot_code */

    /* EVENT_FREE, and the last two on EVENT_ALLOC too */
    FREE_UNMAPPED = 1 << 0,   /* the pointer leads to no readable memory */
    FREE_ON_STACK = 1 << 1,   /* it leads into the calling thread's stack */
    FREE_SIZED = 1 << 2,      /* the caller has passed a size, as to a sized operator delete */
    FREE_FOREIGN_OK = 1 << 3, /* the function may rightly be given another allocator's block */
    HEAP_REALLOC = 1 << 4,    /* it is one half of a realloc */
    HEAP_ALIGNMENT_SHIFT = 8, /* five bits: see event_alignment_log() */

    /* EVENT_SESSION */
    SESSION_WITHOUT_PROBES = 1 << 0,  /* it sees no allocator calls */
    SESSION_WITH_LEAKS = 1 << 1,      /* leaks are to be reported */
    SESSION_ONLY_LOST_LEAKS = 1 << 2, /* but not blocks that are still reachable */
    SESSION_OF_MEMORY = 1 << 3,       /* it is the memory command's */
    SESSION_LIGHT = 1 << 4,           /* it has probes, and samples page faults */
    SESSION_WITHOUT_HEAP = 1 << 5,    /* it follows no heap calls, until an EVENT_HEAP_TRACING says so */

    /* EVENT_HEAP_TRACING */
    HEAP_TRACING_BEGINS = 1 << 0,

    /* EVENT_SURVEY */
    SURVEY_AT_START = 1 << 0, /* growth counts from here */

    /* EVENT_PEAK */
    PEAK_BEGINS = 1 << 0, /* it opens a series that replaces the last, and its bytes are the resident size */

    /* EVENT_MMAP */
    MMAP_MEASURED = 1 << 0, /* it counts only as far as an EVENT_MAPPING_USE says */

    /* EVENT_HOLDER */
    HOLDERS_COMPARED = 1 << 0, /* with HOLDERS_BEGIN: the growth is known */

    /* EVENT_INVENTORY */
    INVENTORY_WATCHED = 1 << 0, /* it is compared with one from the start of the session */

    /* EVENT_LEAK */
    LEAK_IN_CYCLE = 1 << 0, /* these roots and other lost blocks point at each other */

    /* EVENT_FORK */
    FORK_SHARES_MEMORY = 1 << 0, /* as after vfork */
    FORK_THREADED = 1 << 1,      /* the parent has other threads */

    /* EVENT_MAP */
    MAP_LATER_PART = 1 << 0, /* of an image with a gap between its segments */

    /* EVENT_THREAD_START */
    THREAD_MAY_BE_IN_CALL = 1 << 0, /* an allocator call that began before the probes were there */

    /* EVENT_DAMAGE */
    DAMAGE_WITHOUT_CRASH = 1 << 0, /* no EVENT_CRASH follows, and the stack is where it was found */
    DAMAGE_CONTAINED = 1 << 1,     /* only spare bytes were hit, so the heap is still sound */
    DAMAGE_UNDECIDED = 1 << 2,     /* the block is only one of several that would explain it */
    DAMAGE_PYTHON_OBJECT = 1 << 3, /* a stale reference did it; without a block, several may be meant */
    DAMAGE_EVIDENCE_SHIFT = 8,     /* four bits: see event_evidence() */

    /* EVENT_STRAY_WRITE */
    STRAY_READ = 1 << 0, /* the access was a read */

    /* EVENT_CRASH */
    CRASH_IN_ALLOCATOR = 1 << 0,
    CRASH_FATAL = 1 << 1,             /* the process dies of it */
    CRASH_FAULT = 1 << 2,             /* the processor raised it, though a handler may have passed it on */
    CRASH_WRITE = 1 << 3,             /* the access was a write */
    CRASH_JUMP = 1 << 4,              /* it jumped to an address that has no code */
    CRASH_HAS_ADDRESS = 1 << 5,       /* `fault_address` is known */
    CRASH_AT_OUR_BREAKPOINT = 1 << 6, /* it executed a copy of one of heapwarden's breakpoints */
    CRASH_MAY_BE_OUR_BREAKPOINT = 1 << 7, /* a SIGTRAP, in a process that had the chance to read one */
    CRASH_BY_HEAPWARDEN = CRASH_AT_OUR_BREAKPOINT | CRASH_MAY_BE_OUR_BREAKPOINT,

    /* EVENT_ABORT */
    ABORT_AT_THROW = 1 << 0,     /* the stack is that of the exception's first throw */
    ABORT_TEXT_GUESSED = 1 << 1, /* the message is a string in the exception, and not the result of what() */

    /* EVENT_WRAPPED_INDEX */
    WRAP_BELOW_ZERO = 1 << 0, /* an unsigned index; otherwise a signed one has passed its largest value */
    WRAP_IN_MAPPING = 1 << 1, /* the array is no block that we know */

    /* EVENT_CUDA_CALL */
    CUDA_ONLY_QUERY = 1 << 0, /* the function only asks for information */
    CUDA_FOUND_NO_DEVICE =
        1 << 1, /* it has returned, and says that no device can be used; there is no stack */

    /* EVENT_THREAD_STATE */
    WAIT_TIMED = 1 << 0,           /* the wait has a timeout */
    WAIT_OTHER_PROCESS = 1 << 1,   /* another process may end it */
    WAIT_OWNER_GONE = 1 << 2,      /* the owner is no thread of this process */
    WAIT_IN_FORK = 1 << 3,         /* the thread is inside fork() */
    WAIT_LINKS_COMPLETE = 1 << 4,  /* only those that its links name can end it */
    WAIT_TO_WRITE = 1 << 5,        /* and not to read */
    WAIT_OWNER_DEAD = 1 << 6,      /* the owner of a lock that processes share has ended */
    WAIT_OWNER_UNSURE = 1 << 7,    /* its links are the candidates for the owner */
    WAIT_LINKS_UNPROVED = 1 << 8,  /* its links are complete as far as we see, but a party may be hidden */
    WAIT_UNINTERRUPTIBLE = 1 << 9, /* state D */
    WAIT_LIKE_LOCK =
        1 << 10, /* a bare futex with the value that means "locked, with waiters" in most locks */

    /* EVENT_WAIT_LINK */
    LINK_INHERITED = 1 << 0, /* it seems to have that end of a pipe, or that lock, only by a fork */
    LINK_OF_PARENT = 1 << 1, /* a thread that the fork left behind */
    LINK_KILLED = 1 << 2,    /* a child that has died of the signal in `tid`, and is not reaped */
    LINK_BYSTANDER = 1 << 3, /* it could end the wait, but nothing suggests that it is meant to */

    /* EVENT_DEVICE_ALLOC, and the first on EVENT_DEVICE_FREE too */
    DEVICE_OF_DRIVER = 1 << 0, /* the block is the driver's, and not a pool's */
    DEVICE_SEGMENT = 1 << 1,   /* a pool has taken it from the driver */
    DEVICE_NEW_CALL = 1 << 2,  /* the program has moved on to another part of its step since the last block */
    DEVICE_INSIDE_STEP = 1 << 3, /* the framework is running such a part, as it does a model's layers */

    /* EVENT_DEVICE_TOTALS */
    DEVICE_RESERVED_UNKNOWN = 1 << 0,

    /* EVENT_TASK */
    TASK_TIMED = 1 << 0,         /* a timeout will end its wait, or cancel it */
    TASK_NEEDS_ALL = 1 << 1,     /* the wait lasts until all linked tasks have ended, and not just one */
    TASK_HOLDER_UNSURE = 1 << 2, /* the linked tasks are the candidates for the holder */
    TASK_TO_WRITE = 1 << 3,      /* it waits for room, and not for data */

    /* EVENT_TASK_LIST */
    TASKS_TO_SHOW = 1 << 0, /* they are to be listed for the user, with the next family */

    /* EVENT_RANK. The first three are about the time for which it was watched. */
    RANK_HAS_SLEPT = 1 << 0,  /* its thread has not run once */
    RANK_HAS_MOVED = 1 << 1,  /* it has left its line or its collective */
    RANK_IS_WORKING = 1 << 2, /* it or its children have used a processor, or have woken often */
    RANK_IS_SENDING = 1 << 3, /* a peer has yet to acknowledge some of its bytes */
    RANK_HAS_DIED = 1 << 4,   /* the event's process is only a child that it has left */

    /* EVENT_FAMILY */
    FAMILY_TO_SHOW = 1 << 0, /* its threads are to be listed for the user */

    /* EVENT_SNAPSHOT */
    SNAPSHOT_SIGNALLED_ABSENT_THREAD = 1 << 0, /* a child has woken a thread that only its parent has */
    SNAPSHOT_HAS_SIGNAL_HANDLERS = 1 << 1,
    SNAPSHOT_AWAITS_SIGNALS = 1 << 2, /* it handles more than the usual SIGINT and SIGCHLD */
    SNAPSHOT_LATE = 1 << 3,           /* it was taken after a fork that could not be paused */
};

/* The family of functions that allocates or frees a block. A block must be freed by the one that allocated
 * it. */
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

/* The kind of error that best explains an EVENT_DAMAGE. */
enum damage_cause {
    CAUSE_OVERFLOW,
    CAUSE_UNDERFLOW,
    CAUSE_WRITE_AFTER_FREE,
    CAUSE_USE_AFTER_FREE,
    DAMAGE_CAUSES,
};

/* How the damage was noticed. */
enum evidence {
    EVIDENCE_HEADER,           /* the allocator's bytes between two blocks are wrong */
    EVIDENCE_FREE_LIST,        /* a link leads to no free block */
    EVIDENCE_CHANGED_BY_REUSE, /* a freed block had changed by the time that it was allocated again */
    EVIDENCE_CHANGED_BY_END,   /* a freed block had changed by the end of the process or of the tracing */
    EVIDENCE_FAULT_ADDRESS,    /* the address of a fault lies in the block or beside it */
    EVIDENCE_FAULT_POINTER,    /* the bad pointer was loaded from the block */
    EVIDENCE_SPILLED_BYTES,    /* the bad pointer is made of the block's contents, which go on past its end */
    EVIDENCE_SPARE_BYTES,      /* the bytes between a block's size and the end of its room have changed */
    EVIDENCE_STALE_REFERENCE,  /* a live Python object or frame still refers to the freed block */
    EVIDENCES,
};

/* What lies at the address of a fault. */
enum fault_region {
    REGION_MAPPED,
    REGION_UNMAPPED,
    REGION_NULL,
    REGION_STACK_OVERFLOW,
    REGION_UNLOADED, /* a library lay there until it was closed */
    FAULT_REGIONS,
};

/* Why a program has ended itself. */
enum abort_cause {
    ABORT_PLAIN,  /* a call of abort(), and nothing more is known */
    ABORT_RAISED, /* it has sent the signal without abort() */
    ABORT_UNCAUGHT,
    ABORT_LEAVES_NOEXCEPT,
    ABORT_LEAVES_PARALLEL_REGION,
    ABORT_TERMINATE, /* std::terminate(), for no reason that the stack shows */
    ABORT_JOINABLE_THREAD,
    ABORT_PURE_VIRTUAL,
    ABORT_EMPTY_RETHROW,
    ABORT_THREAD_EXIT, /* pthread_exit() or a cancellation has met a function that may not throw */
    ABORT_ASSERTION,
    ABORT_RUST_PANIC,
    ABORT_RUST_NO_MEMORY,
    ABORT_PYTHON_FATAL,
    ABORT_FORTIFY,
    ABORT_STACK_CHECK,
    ABORT_LIBC, /* any other fatal error of glibc's */
    ABORT_SECOND_OPENMP,
    ABORT_OPENMP_ERROR,
    ABORT_CAUSES,
};

static inline bool abort_is_by_exception(enum abort_cause cause)
{
    return cause == ABORT_UNCAUGHT || cause == ABORT_LEAVES_NOEXCEPT || cause == ABORT_LEAVES_PARALLEL_REGION;
}

/* How another thread bears on a finding. */
enum relation {
    RELATION_EXITS,
    RELATION_FINALIZES_PYTHON,
    RELATION_OPENED_REGION,     /* it has started the parallel region that the thread works in */
    RELATION_CHANGES_CONTAINER, /* at the address, which the thread uses too */
    RELATION_USES_OBJECT,       /* the same, but nothing shows a change */
    /* With the rest, the stack is that of a past call. */
    RELATION_CHANGED_CONTAINER, /* and has freed its storage at the address */
    RELATION_ALLOCATED_SOURCE,  /* the block at the address, from which the bad pointer was read */
    RELATION_ALLOCATED_BLOCK,   /* the finding's own block, here and in the next */
    RELATION_FREED_BLOCK,
    RELATIONS,
};

enum instruction_fault {
    INSTRUCTION_IS_TRAP,         /* it is illegal on purpose */
    INSTRUCTION_NEEDS_EXTENSION, /* and what the processor has is not known */
    INSTRUCTION_LACKS_EXTENSION,
    INSTRUCTION_REFUSED_ANYWAY, /* the processor has the extension */
    INSTRUCTION_FAULTS,
};

enum init_kind {
    INIT_ONCE,        /* pthread_once and its like */
    INIT_GUARD,       /* a C++ static inside a function */
    INIT_CONSTRUCTOR, /* a dlopen, which runs its library's constructors */
    INIT_KINDS,
};

/* Why a snapshot was taken. */
enum snapshot_kind {
    SNAPSHOT_FOR_HANG,
    SNAPSHOT_AT_FORK,
    SNAPSHOT_AT_PARENT, /* for a child that was forked before we came: its parent's threads as they are now */
    SNAPSHOT_OF_FAMILY,
    SNAPSHOT_OF_BLOCKED_LOOP, /* the event's thread has `stalled` in one callback of its event loop */
    SNAPSHOT_KINDS,
};

/* What a thread is waiting for. */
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
    WAIT_POOL_TASK, /* for the result of a thread pool's task, which its owner is running */
    WAIT_FULL_POOL, /* for one that is still queued. It has an owner if no worker can ever get to it. */
    WAIT_PAGE,      /* asleep in the kernel outside any system call, as in a page fault */
    WAIT_CONDITION_DESTROY, /* pthread_cond_destroy() waits for the condition's waiters to leave */
    WAIT_SHARED_LOCK, /* of Python's multiprocessing; its first link is the thread that has acquired it */
    WAIT_RUST_MUTEX,
    WAIT_RUST_RWLOCK,
    WAIT_ABSEIL_MUTEX,
    WAIT_KINDS,
};

/* What an EVENT_THREAD_DETAIL says, and in which members. The first five have only a text. */
enum detail_kind {
    DETAIL_SYSTEM_CALL,
    DETAIL_KERNEL_FUNCTION, /* in which the thread sleeps */
    DETAIL_PATH,
    DETAIL_FILE_SYSTEM, /* the mount's type */
    DETAIL_MOUNT_SOURCE,
    DETAIL_MOUNT, /* text: the mount point; number: 1 if it was tried, and did not answer */
    /* These two come together, once for each socket. */
    DETAIL_SOCKET, /* text: its address; number: the descriptor; second: the protocol, or 0 for Unix */
    DETAIL_PEER,   /* text: the address; number: bytes unread; second: bytes unsent; the flags: TCP's state */
    DETAIL_PROCESSOR_TIME, /* number: what the thread has used within the time in second */
    DETAIL_SAMPLE,         /* the event's stack is where it was running at one moment of that time */
    DETAIL_GIL_HELD,       /* number: for how long it has kept the GIL from a thread that wants it */
    DETAIL_KINDS,
};

/* What an asyncio task is waiting for. */
enum task_wait {
    TASK_WAIT_NOTHING, /* it is running */
    TASK_WAIT_TURN,    /* it could run, once its loop gets to it */
    TASK_WAIT_FUTURE,  /* of which no more is known */
    TASK_WAIT_TASK,    /* one or several */
    TASK_WAIT_LOCK,
    TASK_WAIT_SEMAPHORE,
    TASK_WAIT_EVENT,
    TASK_WAIT_CONDITION,
    TASK_WAIT_QUEUE,
    TASK_WAIT_QUEUE_JOIN,
    TASK_WAIT_TIMER,
    TASK_WAIT_SOCKET,
    TASK_WAIT_CONNECT,
    TASK_WAIT_CLIENTS,
    TASK_WAIT_PIPE,
    TASK_WAIT_CHILD,
    TASK_WAIT_EXECUTOR,
    TASK_WAITS,
};

/* The parts add up to the resident size. */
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

/* What an EVENT_FIGURE measures. Each has `bytes`, and the comments say which other members it uses. */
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
    /* These two come together, once for each allocator in the process whose heap is understood. */
    FIGURE_HEAP_IN_USE, /* name: the allocator; count: how much of that is resident */
    FIGURE_HEAP_KEPT, /* free and resident; name: its file; count: the free bytes with no page behind them */
    FIGURE_PEAK,      /* the largest resident size since the exec */
    FIGURE_KINDS,
};

/* What an EVENT_HOLDER says, and in which members. All after the second are about the latest HOLDER_PATH. */
enum holder_part {
    HOLDERS_BEGIN,  /* a new list starts. bytes and grown: all of the process's garbage */
    HOLDER_PATH,    /* kind; text; bytes; count: its objects; grown */
    HOLDER_TYPE,    /* text; count: its length */
    HOLDER_ITEMS,   /* text: the type of all its items */
    HOLDER_SHARED,  /* bytes; text: the path of another that holds them */
    HOLDER_CONTENT, /* text: a type; bytes; count */
    HOLDER_PARTS,
};

enum holder_kind {
    HOLDER_PYTHON,         /* its path starts at a module or a Python frame */
    HOLDER_NATIVE,         /* it starts at a global variable or a thread's stack */
    HOLDER_GARBAGE,        /* cycles that Python has not collected yet */
    HOLDER_OUTSIDE_PYTHON, /* Python objects that only native code holds */
    HOLDER_UNREACHED,      /* blocks to which no pointer was found */
    HOLDER_KINDS,
};

enum leak_kind {
    LEAK_ROOT,             /* nothing points at these blocks, or only blocks that are lost with them */
    LEAK_INDIRECT_BY_ROOT, /* blocks that only lost blocks point at, by the stack of their root */
    LEAK_INDIRECT,         /* the same blocks, by their own stacks */
    LEAK_THREAD_STACK,     /* of a thread that has ended, and was neither joined nor detached */
    LEAK_KINDS,
};

/* What an EVENT_RESOURCE counts. */
enum resource_kind {
    /* Files in memory: on a tmpfs, or from memfd_create or shmget. */
    RESOURCE_NAMELESS_MEMORY, /* open or mapped, and in no directory */
    RESOURCE_NAMED_MEMORY,    /* open or mapped, and in a directory */
    RESOURCE_LEFT_MEMORY,     /* made by the process, and closed, but not removed */
    /* Descriptors. */
    RESOURCE_FILE,
    RESOURCE_SOCKET,
    RESOURCE_PIPE,
    RESOURCE_OTHER_DESCRIPTOR,
    /* Threads. */
    RESOURCE_THREAD,
    RESOURCE_UNJOINED_THREAD, /* it has ended, and was neither joined nor detached */
    RESOURCE_KINDS,
};

/* What a kind of wait means. */
struct wait_traits {
    const char *name;
    bool needs_waking; /* only another thread, or a signal handler, can end it */
    bool is_for_lock;
    bool hides_owner; /* that kind of lock never records who holds it */
    bool is_idle;     /* it is how a pool's worker waits for work */
    /* A signal handler may post a semaphore or wake a futex, but must not touch a mutex. */
    bool may_end_by_handler;
};

struct thread_id {
    uint32_t tid;
    uint32_t pid; /* 0 in an event: the event's own */
};

struct event {
    uint8_t type; /* an enum event_type */
    uint16_t flags;
    uint32_t pid, tid; /* 0 for an event about the whole session */
    uint32_t stack;
    uint64_t time; /* since the session began; a multiple of TICK, and never goes back */
    union {
        struct {
            uint64_t address;       /* of the lock or futex that it waits for */
            uint64_t stalled;       /* how long it has waited, spun or been in fork, as far as we saw */
            uint64_t running_once;  /* the word of a once whose routine its stack shows */
            struct thread_id owner; /* of that lock, if it is known */
            uint8_t wait;           /* an enum wait_kind */
            uint32_t name;          /* the thread's, as Python has it */
        } thread_state;
        struct {
            uint64_t address, awaited;
            uint64_t stalled;
            uint32_t name;
            uint8_t wait; /* an enum task_wait */
        } task;
        struct {
            uint64_t awaited, task;
            uint32_t peer; /* in place of a task */
        } task_link;
        struct {
            uint64_t owner;
            uint32_t depth, text;
        } local;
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
            uint32_t allocator; /* one that the module defines, or 0 */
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
            uint32_t bytes;       /* a text: those at the address, in hex */
            uint32_t lives_back; /* for a freed block: how many blocks have been freed at its address since */
            uint8_t cause;       /* an enum damage_cause */
        } damage;
        struct {
            uint64_t pointer; /* that was being freed */
            uint64_t fault_address;
            uint32_t signal;
            /* A text: the allocator's last message or, for SIGBUS, the name of a file that is too short. */
            uint32_t message;
            uint8_t region; /* an enum fault_region */
        } crash;
        struct {
            uint64_t address;
            uint32_t tid;
            uint8_t relation; /* an enum relation */
        } related;
        struct {
            uint32_t module; /* with the copy that was meant */
        } clash;
        struct {
            uint64_t start, size; /* of the block or mapping */
            uint32_t element_size;
        } wrap;
        struct {
            uint32_t extension; /* a text: its name */
            uint8_t fault;      /* an enum instruction_fault */
        } instruction;
        struct {
            uint64_t exception; /* the heap block of a C++ exception, or 0 */
            uint32_t message;   /* a text: the program's own words, such as what() or the failed condition */
            uint8_t cause;      /* an enum abort_cause */
        } abort;
        struct {
            uint32_t module;
            uint32_t user; /* a text: the path of a module that is linked with it, or 0 */
        } openmp_copy;
        struct {
            uint64_t word; /* see struct initializer */
            uint8_t kind;  /* an enum init_kind */
        } init;
        struct {
            uint64_t hang_timeout;
            uint32_t signalled_thread; /* with SNAPSHOT_SIGNALLED_ABSENT_THREAD */
            uint8_t kind;              /* an enum snapshot_kind */
            /* With SNAPSHOT_OF_BLOCKED_LOOP: the name of the task that runs, and how many others cannot. */
            uint32_t running_task, waiting_tasks;
        } snapshot;
        struct {
            uint64_t address; /* beside the block, or in it once it is freed */
            uint64_t block;
        } stray_write;
        struct {
            uint64_t address; /* with UNSEEN_RESET: the one block that is freed, or 0 for all */
            uint32_t allocator;
            uint8_t effect; /* an enum unseen_effect */
        } unseen;
        struct {
            uint64_t address, size;
            uint32_t name, allocator; /* the name is the device's, here and in the next two */
        } device;
        struct {
            uint64_t allocated, reserved;
            uint32_t name, allocator;
        } device_totals;
        struct {
            uint64_t size;
            uint64_t capacity; /* of the whole device, or 0 if that is not known */
            uint32_t name, allocator;
        } device_refusal;
        struct {
            uint64_t thread_pointer;
        } thread_exit;
        struct {
            struct thread_id to; /* a tid of 0 is any thread of the process */
            uint32_t name;
        } link;
        struct {
            uint64_t job;     /* the same for all its ranks */
            uint64_t watched; /* for how long */
            uint64_t place;   /* the same for all that stand at one line of the user's */
            struct {
                uint32_t number, size;
            } id;
            uint32_t collective; /* a text: the one that it is in, or 0 */
            uint8_t wait;        /* an enum wait_kind */
        } rank;
        struct {
            uint64_t key, other_end; /* see connection_key() */
            uint32_t peer;           /* a text: the other end's address, without the port */
        } connection;
        struct {
            uint64_t number, second;
            uint32_t text;
            uint8_t kind; /* an enum detail_kind */
        } detail;
        struct {
            uint64_t bytes, count;
            uint32_t index, name;
            uint8_t kind; /* an enum figure_kind */
        } figure;
        struct {
            uint64_t bytes, copied;
        } growth;
        struct {
            uint64_t bytes, blocks;
            uint32_t type; /* a text: that of the Python objects in the blocks, or 0 */
            uint8_t kind;  /* an enum leak_kind */
        } leak;
        struct {
            uint64_t bytes;    /* of files in memory, in memory or swap; of unjoined threads, their stacks */
            uint64_t grown;    /* those of the bytes that have come during the session */
            uint64_t resident; /* those that count in the process's resident size */
            struct {
                uint32_t all, added; /* the second have come during the session */
            } number;
            uint32_t name; /* a text, which ends in * if their names differ from there on; or 0 */
            uint8_t kind;  /* an enum resource_kind */
        } resource;
        struct {
            uint64_t descriptor_limit;
            uint64_t descriptors_before, threads_before; /* with INVENTORY_WATCHED */
        } inventory;
        struct {
            uint64_t bytes, count, grown;
            uint32_t text;
            uint8_t part; /* an enum holder_part */
            uint8_t kind; /* an enum holder_kind */
        } holder;
    };
};

/* Returns the binary logarithm of the alignment that an aligned operator was given, or 0. */
static inline uint8_t event_alignment_log(const struct event *event)
{
    return (event->flags >> HEAP_ALIGNMENT_SHIFT) & 0x1f;
}

/* For an EVENT_DAMAGE. The result is in range whatever a recording holds. */
static inline enum evidence event_evidence(const struct event *event)
{
    unsigned bits = (event->flags >> DAMAGE_EVIDENCE_SHIFT) & 0xf;
    return bits % EVIDENCES;
}

/* Whoever receives events. An event is good only during the call. */
struct event_sink {
    void (*take)(void *context, const struct event *event);
    void *context;
};

/* These three return "unknown" for a value that is out of range. Exports use the names, so they must stay. */
const char *event_type_name(enum event_type type);
const char *api_allocation_name(enum api api);
const char *api_release_name(enum api api);

const struct wait_traits *wait_traits_of(enum wait_kind kind);
/* What an EVENT_LABEL may name. The list ends with NULL. */
extern const char *const label_names[];
