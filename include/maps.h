/* What userspace tells the BPF programs: the probe sites, the traced processes, and the control block that
 * both sides write to while tracing.
 *
 * A site is one probed instruction. Its role says what the function does, and the rest says how to get at
 * the call's arguments and its caller from there. Sites are defined in batches, each of which is one
 * tracefs event. */
#pragma once

#include <linux/types.h>

#include "records.h"

#define HW_MAX_SITES 65536
#define HW_MAX_PROCESSES 32768
#define HW_MAX_THREADS_ON_OLD_KERNELS 4096
#define HW_GUARDED 4096 /* stacks and blocks that pause under --guard */
#define HW_AWAITED_PROGRAMS 16
#define HW_TICKETS 1024 /* places for the answers to paused threads */
/* The table of known stacks starts with few buckets in use, and grows. */
#define HW_KNOWN_STACK_BUCKETS (1 << 17)
#define HW_FIRST_KNOWN_STACK_BUCKETS (1 << 12)
#define HW_KNOWN_STACK_WAYS 4

/* The order matters: the programs test for ranges of roles. */
enum hw_role {
    HW_ROLE_ALLOC,
    HW_ROLE_REALLOC,
    HW_ROLE_FREE,
    HW_ROLE_EXIT,   /* a way out of a function that must not have a return probe */
    HW_ROLE_LOADER, /* the loader has changed its list of objects */
    HW_ROLE_EXECVE,
    HW_ROLE_ABORT,
    HW_ROLE_END_PROCESS, /* _exit */
    HW_ROLE_FORK,
    HW_ROLE_FORK_EXIT,     /* fork is about to return */
    HW_ROLE_ONCE_BEGIN,    /* pthread_once is about to run its routine */
    HW_ROLE_GUARD_ACQUIRE, /* __cxa_guard_acquire, for a C++ static local */
    HW_ROLE_DLOPEN,
    HW_ROLE_INIT_END,   /* either kind of initializer has finished */
    HW_ROLE_CUDA_QUERY, /* a call that only asks about the devices */
    HW_ROLE_CUDA_USE,
    HW_ROLE_SPAWN, /* pthread_create */
    /* Of a declared pool, or with HW_SITE_MAPPING of mmap, mremap and munmap. */
    HW_ROLE_POOL_ALLOC,
    HW_ROLE_POOL_REALLOC,
    HW_ROLE_POOL_FREE,
    HW_ROLE_DEVICE_CALL,    /* of a device's driver or pool: see bpf/devices.bpf.h */
    HW_ROLE_DEVICE_REQUEST, /* the same, and its result is needed */
    HW_ROLE_DEVICE_REFUSAL, /* like HW_ROLE_DEVICE_CALL, and the thread waits */
    HW_ROLE_POOL_JUMP,      /* out of such a function, which then has no exit to probe */
    HW_ROLE_MAPPING,        /* mmap, mremap or mprotect, where it is probed only to keep the target safe */
    HW_ROLE_DEAD_END,       /* behind a call that other sites take never to return */
    HW_ROLE_HANDOVER,       /* a jump by which an allocator's own code goes on into its free */
    HW_ROLE_UNSEEN,         /* a function whose effect on the heap cannot be followed block by block */
    HW_ROLE_SIZE_QUERY,     /* after it a program may use more of the block than it asked for */
    HW_ROLE_LOOKUP,         /* dlsym, which may give a program a function that tells size classes */
    HW_ROLE_DEVICE_NOTE,    /* like HW_ROLE_DEVICE_CALL, without a stack */
    HW_ROLES,
};

static inline __attribute__((always_inline)) int hw_role_allocates(__u8 role)
{
    return role <= HW_ROLE_REALLOC;
}

static inline __attribute__((always_inline)) int hw_role_is_of_heap(__u8 role)
{
    return role <= HW_ROLE_FREE;
}

enum hw_site_flag {
    HW_SITE_RETURN_PROBE = 1 << 0,
    HW_SITE_MID_FUNCTION = 1 << 1,     /* only an unwind rule finds the return address */
    HW_SITE_RESULT_IN_MEMORY = 1 << 2, /* posix_memalign: `pointer` says where; the result is a status */
    HW_SITE_CHUNKS = 1 << 3,           /* its blocks lie in chunks, as allocators/glibc.h draws them */
    HW_SITE_FREES_ON_FAILURE = 1 << 4, /* a realloc that does not keep the block if it fails */
    HW_SITE_FOREIGN_OK = 1 << 5,       /* passes on the blocks of other allocators */
    HW_SITE_WHOLE_PAGES = 1 << 6,      /* pvalloc: the size is rounded up to pages */
    HW_SITE_CUDA = 1 << 7,             /* its pointers may be a device's, and a call is a use of CUDA */
    HW_SITE_HAS_RESULT = 1 << 8,       /* an allocation's entry and exit in one */
    HW_SITE_MAPPING = 1 << 9,          /* `count` has the protection */
    HW_SITE_PAGE_ALIGNED = 1 << 10,
    /* The first instruction of the function of that name, whatever its role: see bpf/mapping_calls.bpf.h. */
    HW_SITE_MMAP = 1 << 11,
    HW_SITE_MREMAP = 1 << 12,
    HW_SITE_MPROTECT = 1 << 13,
    HW_SITE_CHECKS_MAPPING = HW_SITE_MMAP | HW_SITE_MREMAP | HW_SITE_MPROTECT,
    HW_SITE_CONTROL = 1 << 14,      /* its notice has a struct hw_control_call */
    HW_SITE_HAS_SETTINGS = 1 << 15, /* userspace asks the allocator for them at a program's first free */
};

struct hw_site {
    __u32 offset; /* in the file */
    __u16 next;   /* the next site in the same bucket */
    __u16 batch;
    __u16 frame_size;    /* bytes between the stack pointer and the return address */
    __u16 into_function; /* if the site lies further in; stacks show the function's start */
    __u16 flags;
    __u8 role;
    __u8 saved_fp; /* how far below the return address the caller's frame pointer lies, or 0 */
    __u8 pointer, size, count, alignment; /* the numbers of their registers, or HW_NO_REGISTER */
    __u8 condition;                       /* under which an exit's call returns `pointer` */
    __u8 spare_rule; /* an enum hw_spare_rule, for the blocks that the function returns */
    __u8 is_of_heap; /* it serves only to follow an allocator of host memory: see probe/probes.h */
    __u8 logs_links; /* its calls go into the thread's struct hw_link_log */
};

/* An aligned allocation takes a larger chunk than it needs, and frees the rest before the call returns. */
static inline __attribute__((always_inline)) int hw_is_aligned_chunk_call(__u16 site_flags,
                                                                          __u16 record_flags)
{
    return site_flags & HW_SITE_CHUNKS &&
           (record_flags >> HW_ALIGNMENT_SHIFT || site_flags & HW_SITE_PAGE_ALIGNED);
}

/* The bucket of the site that has fired. It depends only on the batch and on the place in the page, which is
 * the same at any load address. */
static inline __u32 hw_site_bucket(__u32 batch, __u64 address)
{
    const __u32 prime_above_page_size = 4099;
    __u64 place_in_page = address % HW_PAGE;
    return (place_in_page + batch * prime_above_page_size) % HW_MAX_SITES;
}

struct hw_site_table {
    __u16 buckets[HW_MAX_SITES];        /* the id of the first site in each */
    struct hw_site sites[HW_MAX_SITES]; /* by id; 0 is no site */
};

struct hw_process {
    /* Names an arrangement of code in memory, and so which cached rules and stacks apply.
     * BPF hands out even numbers and userspace odd ones. */
    __u32 epoch;
    __u32 lost;               /* how often userspace has missed something of it */
    __u32 needs_sync;         /* it has called exec, and has hit no probe since */
    __u32 python;             /* see python.h */
    __u32 calls_seen;         /* a bit for each role whose first call has been sent */
    __s32 mangled_link_score; /* see has_mangled_links() in bpf/allocators/glibc.bpf.h */
    __u64 last_large_free;
    __u64 unchecked_free; /* a block that a thread has freed in its last call before it ended */
    __u32 code_pages;     /* when its code was last listed */
    __u16 owns_epoch;     /* no relative has the same */
    __u8 is_ignored;      /* by the sentinel, which has an entry only for a process whose faults it samples */
    __u8 is_withdrawn;    /* it is to have no breakpoints, and its calls are not reported */
    __u32 spare_pauses;   /* how often it has had to wait because spare bytes had changed */
    __u32 size_query_score; /* see count_size_query() in bpf/spare.bpf.h */
    __u32 memory_owner;     /* the process whose memory it runs in, as after vfork; or 0 */
};

/* Userspace's answer to a paused thread: see bpf/pause.bpf.h. The ticket is written last. */
struct hw_resume {
    __u32 ticket;
    __u32 epoch;  /* nonzero: the process's new code epoch */
    __u32 python; /* always its new setting */
};

/* The announcement of a pause in which the thread keeps its processor: see src/probe/short_pauses.h. */
struct hw_short_pause {
    __u64 deadline;
    __u32 ticket, processor;
};

/* BPF recognizes a probed file by its size, which unlike its device and inode is the same through every
 * overlay mount. Userspace sorts out the other files that fall into the same bucket. */
#define HW_SIZE_BUCKETS 4096

static inline __u32 hw_size_bucket(__u64 file_size)
{
    const __u64 golden_ratio = 0x9e3779b97f4a7c15ULL;
    return ((file_size * golden_ratio) >> 32) % HW_SIZE_BUCKETS;
}

/* Both sides have this mapped. Userspace reports the counters from `lost` on as blind spots. */
struct hw_control {
    __u32 enabled;           /* while it is 0, every program returns at once */
    __u32 reader_asleep;     /* userspace would have to be woken to see a record */
    __u32 stopped_processes; /* by a record with HW_STOPPED that has not been answered yet */
    __u32 pauses_suspended;  /* set by a pause that timed out, cleared by the reader */
    __u32 waiters;           /* for any reason */
    __u32 paused_threads;    /* those of them that hold a ticket */
    __u32 last_ticket;
    __u32 last_epoch;
    __u32 listed_pid;       /* on old kernels, the process whose threads are being listed */
    __u32 known_stack_mask; /* for the buckets that are in use */
    __u32 ignores_heap;     /* hits of the heap sites do not count, since not all may be in place */
    __u64 busy_until;       /* the tracer is at a long task, and pauses last at least until then */
    __u64 lost;             /* records, of all processes */
    __u64 pauses_missed;    /* because the tracer did not answer */
    __u64 pauses_refused;   /* because too many threads were paused */
    __u64 short_copies;     /* of stacks, for want of room in the ring */
    __u64 failures;         /* of helpers that should not fail */
    __u64 untracked;        /* processes or threads for which a map had no room */
    struct hw_resume resumes[HW_TICKETS];
    __u8 probed_sizes[HW_SIZE_BUCKETS]; /* nonzero where a file of that size has had probes */
};

/* For count_event_users. */
enum hw_event_request {
    HW_EVENT_WATCH,
    HW_EVENT_COUNT,
    HW_EVENT_FORGET,
};

/* One bucket of hashes, the newest first. */
struct hw_known_stacks {
    __u64 ways[HW_KNOWN_STACK_WAYS];
};
