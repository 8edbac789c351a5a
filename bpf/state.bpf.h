/* The state that all programs share: the settings, the maps, and what is kept for each thread.
 *
 *     site    one probed instruction, with what it means (struct hw_site in maps.h)
 *     hit     one run of a program in a traced thread, mostly because a site has fired
 *     entry   a hit at the start of a probed function
 *     call    an entry whose result is still to come
 *     epoch   a number for one arrangement of a process's code (struct hw_process)
 *     known   said of a stack that userspace has seen whole, so that its hash is enough
 *
 * Userspace sets the `const volatile` variables before it loads the programs, so the verifier drops the
 * code that they rule out. It shares `control` with them while they run. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "arch.bpf.h"
#include "area_tree.bpf.h"
#include "freed.h"
#include "last_walk.h"
#include "maps.h"
#include "memo.h"
#include "python.h"
#include "records.h"

#define ENOENT 2
#define EBUSY 16
#define SIGTRAP 5
#define SIGKILL 9
#define PROT_WRITE 2
#define VM_EXEC 4
#define AT_FDCWD (-100)
#define MAX_PID_LEVELS 8
#define MEMOS 4      /* two for allocations and two for frees */
#define POOL_CALLS 2 /* an outer and an inner one */
#define PYTHON_RUNS 3

const volatile __u32 pid_namespace; /* the tracer's: every id that we report is in it */
const volatile __u32 tracer_pid;
const volatile __u32 stack_depth; /* in frames */
const volatile __u32 max_paused_threads;
const volatile bool has_guards; /* --guard is in use */
const volatile bool may_probe;  /* false for the sentinel and for `memory` */
const volatile bool may_pause;
const volatile bool checks_freed_blocks;
const volatile __u64 page_size;
const volatile __u64 ring_size;
const volatile __u64 pause_limit_ns;

struct hw_control control;

/* The call at whose entry a probe has just fired. */
struct entry {
    struct hw_site site;
    __u64 ip;
    __u64 sp; /* as it was at the function's first instruction */
    __u64 fp;
    __u64 link;
    __u64 return_address; /* 0 if only an unwind rule can find it */
    __u64 pointer;        /* the arguments that the site names */
    __u64 size;
    __u64 note; /* of the block that the call releases: see freed.h */
    __u32 epoch;
    __u16 site_id;
    __u16 record_flags;
};

/* A probed call whose result is still to come. Its return slot is in thread.slots. */
struct call {
    __u64 ip;
    __u64 stack_hash;
    __u64 pointer;
    __u64 size;
    __u64 inner_result; /* what a nested call already reported */
    __u64 inner_size;
    __u32 epoch;
    __u16 site;
    __u16 flags; /* of the site */
    __u16 record_flags;
    __u8 role;
    bool clears; /* it zeroes the block */
    __u8 spare_rule;
    bool logs_links;
};

/* The same for a declared pool or a mapping. These are kept apart, because a pool's function may jump to
 * malloc. */
struct pool_call {
    __u64 sp; /* 0 if there is none */
    __u64 stack_hash;
    __u64 pointer;
    __u64 size;
    __u32 epoch;
    __u16 site;
    __u8 role;
    __u16 flags;
};

/* Decides which of a thread's page faults are sampled: see growth.bpf.h. */
struct fault_sampler {
    __u64 place; /* a hash of the latest fault's instruction and stack pointer */
    /* The numbers of the last sample's page, and of the latest that the thread has reached in small steps. */
    __u64 run_start, run_end;
    __u64 sampled_at;
    __u64 paid_until; /* the time at which its samples so far would be within the rate limit */
};

/* Functions' frames that lie so close below each other that one read takes them in. */
struct python_run {
    __u64 innermost : 48;
    __u64 words : 10; /* from there down to the lowest */
    __u64 end : 6;    /* among the walk's frames */
};

/* What the thread's Python frames came from. */
struct python_walk {
    __u64 hash, seed;
    __u64 link_at, link; /* the thread state's way to the frames */
    __u64 digest;
    __u16 count, rounds;
    __u32 run_count; /* may be more than are kept */
    struct python_run runs[PYTHON_RUNS];
};

enum wait_reason {
    WAIT_NONE,
    WAIT_FOR_RESUME,
    WAIT_FOR_ROOM,
};

/* What is kept for each thread. Even scratch space is here and not per CPU, because a uprobe program can be
 * preempted. */
struct thread {
    __u32 pid;
    __u32 tid;
    __u32 pending; /* how many of `slots` and `calls` are in use */
    __u32 records_sent;
    __u32 python_count;
    __u32 unfinished_walks;                             /* so far; it makes their hashes unique */
    __u64 python_hash, sent_python_hash;                /* 0 without frames */
    __u64 open_call_python_hash, open_call_python_link; /* at the last walk's open call */
    struct python_walk last_python_walk;
    __u64 last_hit_ip;
    __u64 handed_over; /* the pointer that the allocator is passing to its own free */
    __u16 last_hit_site;
    __u16 last_call_site;
    __u16 last_call_role;
    __u16 ticket; /* of its pause: see pause.bpf.h */
    __u16 wait_reason;
    __u8 failed_copies, failed_spare_reads; /* in a row: see skips_read_after_failures() */
    __u16 emptied_slots[HW_COPY_SIZES];     /* plus one: see freed.bpf.h */
    bool is_killed;                         /* as noticed during a wait */
    bool compares_chunk; /* a further argument of compare_with_copy(), which has five already */
    bool has_uncopied_code;
    bool has_sent_outer_stack; /* beyond the last walk's open call */
    __u8 python_version;
    bool has_spare_word;
    /* What spare.bpf.h needs lasts only while a block is being checked, and so shares its room. */
    union {
        __u64 wait_deadline;
        __u64 spare_word;
    };
    union {
        __u64 scratch[2];
        struct hw_spare spare;
    };
    __u64 registers[COPIED_REGISTERS];
    struct entry entry;
    struct hw_last_call last_call;
    struct hw_return_slot slots[HW_MAX_PENDING];
    struct call calls[HW_MAX_PENDING];
    union {
        struct pool_call pool_calls[POOL_CALLS];
        struct fault_sampler sampler; /* only where there are no probes */
    };
    struct hw_last_walk last_walk;
    /* The verifier cannot tell that loops stay within `frames` and the walk's window. It only asks that they
     * stay within this struct, so neither may come last. */
    struct hw_record record;
    __u64 frames[HW_MAX_FRAMES]; /* frames lie directly behind their record: they are sent as one */
    struct hw_walk walk;
    struct hw_record python_record;
    /* A Python process has no use for memos, as its stacks are too deep. Sharing keeps this within
     * two pages. */
    union {
        struct hw_python_frame python_frames[HW_PYTHON_FRAMES];
        struct hw_memo memos[MEMOS];
    };
};

_Static_assert(sizeof(struct thread) <= 2 * HW_PAGE - 128, "a larger allocation fails more easily");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

/* The traced processes, by PID. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, HW_MAX_PROCESSES);
    __type(key, __u32);
    __type(value, struct hw_process);
} processes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct hw_site_table);
} site_table SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct hw_rules));
} rules SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, HW_KNOWN_STACK_BUCKETS);
    __type(key, __u32);
    __type(value, struct hw_known_stacks);
} known_stacks SEC(".maps");

/* For --guard: the hashes of stacks whose allocations pause, and the keys of blocks whose frees do. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, HW_GUARDED);
    __type(key, __u64);
    __type(value, __u8);
} guarded SEC(".maps");

/* Reads the current process's memory. Returns 0, or an error if any page is not resident. */
static __always_inline long hw_read_memory(void *to, __u32 size, __u64 from)
{
    return bpf_probe_read_user(to, size, (const void *)from);
}

/* Copies the chunk that has the address. */
static __always_inline void fill_chunk(struct hw_chunk *chunk, __u64 address)
{
    __u64 start = address & ~(__u64)(HW_CHUNK - 1);
    bool is_read = start && !hw_read_memory(chunk->bytes, HW_CHUNK, start);
    chunk->address = is_read ? start : 0;
}

#if OLD_KERNEL
#include "kernel/old.h"
#else
#include "kernel/new.h"
#endif

static __always_inline struct hw_known_stacks *known_bucket(__u64 hash)
{
    __u32 index = (hash >> 32) & control.known_stack_mask;
    return bpf_map_lookup_elem(&known_stacks, &index);
}

/* Whether userspace has seen the stack, or the Python code, that has this hash. */
static __always_inline bool is_known(__u64 hash)
{
    const struct hw_known_stacks *known = known_bucket(hash);
    if (!known)
        return false;
#pragma unroll
    for (int way = 0; way < HW_KNOWN_STACK_WAYS; way++)
        if (known->ways[way] == hash)
            return true;
    return false;
}

/* The oldest hash of the bucket drops out, and its stack will be sent again. */
static __always_inline void mark_known(__u64 hash)
{
    struct hw_known_stacks *known = known_bucket(hash);
    if (!known)
        return;
    known->ways[3] = known->ways[2];
    known->ways[2] = known->ways[1];
    known->ways[1] = known->ways[0];
    known->ways[0] = hash;
}

/* A task has an id in each PID namespace from the first, at level 0, down to its own. */
static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
    return (void *)pid + bpf_core_field_offset(struct pid, numbers) + level * bpf_core_type_size(struct upid);
}

/* It is global, so that the verifier goes through it once. Verifying takes most of the time that a session
 * needs to start. */
__noinline __u32 id_in_our_namespace(__u64 task_address)
{
    struct pid *pid = BPF_CORE_READ((struct task_struct *)task_address, thread_pid);
    __u32 deepest = BPF_CORE_READ(pid, level);
#pragma nounroll
    for (__u32 level = 0; level < MAX_PID_LEVELS && level <= deepest; level++) {
        struct upid *upid = upid_at(pid, level);
        if (BPF_CORE_READ(upid, ns, ns.inum) == pid_namespace)
            return BPF_CORE_READ(upid, nr);
    }
    return 0;
}

/* The task's thread id in the tracer's PID namespace, or 0 if it is outside that. */
static __always_inline __u32 visible_id(struct task_struct *task)
{
    return id_in_our_namespace(number_of(task));
}

/* The same for its process. */
static __always_inline __u32 visible_pid(struct task_struct *task)
{
    return visible_id(BPF_CORE_READ(task, group_leader));
}

/* The file that the task has open as `fd`, or NULL. */
static __always_inline struct file *file_of(struct task_struct *task, __u64 fd)
{
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = NULL;
    if (fd < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
    return file;
}

/* Whether SIGKILL is pending. The kernel also sends that when another thread exits the process, calls exec or
 * crashes. */
static __always_inline bool is_being_killed(struct task_struct *task)
{
    return FIELD(task, pending.signal.sig[0]) & (1 << (SIGKILL - 1));
}

/* Notes that userspace has missed something of this process, whose history it will then distrust. */
static __always_inline void count_loss(struct hw_process *process)
{
    __sync_fetch_and_add(&process->lost, 1);
    __sync_fetch_and_add(&control.lost, 1);
}

/* For the result of a helper that should never fail. */
static __always_inline void count_if_failed(long result)
{
    if (result)
        __sync_fetch_and_add(&control.failures, 1);
}
