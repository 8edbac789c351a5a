/* What the BPF programs send to userspace: the records in the ring buffer, and the output of the iterators.
 *
 * A record is a struct hw_record. Its type says which of the payloads in that struct is in use, and whether a
 * tail follows it. src/probe/record_tails.h gives access to the tails.
 *
 *     +--------------------------------------+---------+------------+------------------------------+
 *     | type, flags, process, thread, time   | payload | stack hash | tail: frames, registers, ... |
 *     +--------------------------------------+---------+------------+------------------------------+
 *
 * None of this is stored, so it may change freely. Recordings hold the events of src/model/event.h. */
#pragma once

#include <linux/types.h>

#include "arch.h"

#define HW_MAX_FRAMES 256
/* How many nested calls a thread can have whose results are still to come. */
#define HW_MAX_PENDING 4
/* Memory is copied in aligned chunks, so that no read crosses a page. */
#define HW_CHUNK 1024
#define HW_STACK_CHUNKS 64 /* at most, with an unfinished walk */
#define HW_CRASH_STACK_CHUNKS 512
#define HW_CRASH_HEAP_CHUNKS 1024 /* on old kernels */
/* How far below its caller a thread may stand and still be taken to be in the allocator. */
#define HW_MAX_ALLOCATOR_STACK 16384

/* A thread that is running may be so far below the last stack pointer that the kernel has of it. */
#define HW_DEEPER_CHUNKS 16
/* How many values an index of 32 bits has, and the largest size of an element that is tried with one. */
#define HW_INDEX_RANGE (1ULL << 32)
#define HW_LARGEST_ELEMENT 16

/* Of a thread or a process, with its NUL. */
#define HW_NAME_SIZE 16

/* Each comment names the payload, and then the tail if there is one. Any record with the flag HW_FRAMES has
 * the frames of its stack as its tail. */
enum hw_record_type {
    HW_ALLOC,           /* block */
    HW_FREE,            /* block; the size is the call's second argument, which a sized delete fills */
    HW_STACK,           /* block; the stack of a call whose result is still to come */
    HW_PYTHON_STACK,    /* none; struct hw_python_frame[], which are the thread's until it sends others */
    HW_COPY,            /* python_code; struct hw_chunk, with memory for the thread's next HW_PYTHON_CODE */
    HW_PYTHON_CODE,     /* python_code */
    HW_FREE_UNDONE,     /* block: a realloc has failed, and the block lives on */
    HW_ALLOC_UNDONE,    /* block: an inner call's, of which the outer call returns a part */
    HW_LOADER,          /* new_code: the list of loaded objects has changed */
    HW_SYNC,            /* new_code: the first probe hit since an exec */
    HW_EXECVE,          /* execve */
    HW_CRASH,           /* crash; struct hw_crash */
    HW_EXIT_CALL,       /* exit_call: _exit has been called; struct hw_crash */
    HW_CHANGED,         /* block: a freed one, as far as it is handed out again; its bytes (freed.bpf.h) */
    HW_SPARE_CHANGED,   /* block, only the address, of the thread's next free; struct hw_spare_change */
    HW_WRITE,           /* watch; struct hw_crash */
    HW_FORK_BEGIN,      /* none; from the sentinel, struct hw_crash */
    HW_FORK_END,        /* none */
    HW_INIT_BEGIN,      /* init */
    HW_INIT_END,        /* init */
    HW_CUDA_CALL,       /* none */
    HW_SPAWN,           /* spawn */
    HW_NEW_PROCESS,     /* child */
    HW_NEW_THREAD,      /* child */
    HW_EXEC,            /* exec; the new name */
    HW_CODE_AREA,       /* code_area; struct hw_code_area */
    HW_THREAD_EXIT,     /* thread_exit; the name */
    HW_PROCESS_EXIT,    /* process_exit; the name */
    HW_NOTICE,          /* block, of a call that needs no stack; hw_control_call follows if it is one */
    HW_POOL_ALLOC,      /* block, of a declared pool or a mapping */
    HW_POOL_FREE,       /* block; only munmap gives a size */
    HW_POOL_UNDONE,     /* block: a pool's realloc has failed */
    HW_POOL_UNSEEN,     /* none: a pool's function has jumped to another, which returns for it */
    HW_PAGE_FAULT,      /* page_fault, or from the sentinel sampled_fault */
    HW_NEW_AREA,        /* area: a mapping that is about to be made */
    HW_MOVED_AREA,      /* move */
    HW_OUT_OF_MEMORY,   /* none; struct hw_kill */
    HW_PROCESS_CONTEXT, /* crash; struct hw_process_context. The code areas and the HW_CRASH follow it. */
    HW_CHILD_KILLED,    /* killed_child; its name */
    HW_COPIED_AREA,     /* area: a readable mapping of a process that is dying of a fault */
    HW_COPIED_PAGE,     /* area; its HW_PAGE bytes */
    HW_CLUE,            /* none; struct hw_chunk, with memory that may explain the next HW_CRASH */
    HW_MAPPING_CALL,    /* none; struct hw_mapping_call */
    HW_DEVICE_CALL,     /* block, with the arguments that the site names; struct hw_device_call */
    HW_DEVICE_RESULT,   /* block: the address is what such a call has returned or stored, or 0 if it failed */
    HW_NEW_DESCRIPTOR,  /* descriptor */
    HW_THREAD_ORIGIN,   /* child: a new thread, with the stack that has started it */
    HW_OTHER_THREAD,    /* none; struct hw_thread, and chunks of its stack: see other_threads.bpf.h */
    HW_DISTANT_AREA,    /* area: one that the address of a fault may have been meant for */
    HW_FIRST_PART,      /* these three are a struct hw_part, and no struct hw_record */
    HW_MIDDLE_PART,
    HW_LAST_PART,
};

enum hw_record_flag {
    HW_FRAMES = 1 << 0, /* words of hw_walked_frame() follow */
    /* After the frames come struct hw_walk_rest and chunks of stack. The hash is good for this call only. */
    HW_UNFINISHED = 1 << 1,
    HW_UNMAPPED = 1 << 2,      /* the freed pointer is not mapped */
    HW_ON_STACK = 1 << 3,      /* it is on the thread's stack */
    HW_BAD_HEADER = 1 << 4,    /* glibc's chunk header, or the next one, cannot be right */
    HW_SHARES_MEMORY = 1 << 5, /* the child does, as after vfork */
    HW_THREADED = 1 << 6,      /* the forking process has other threads */
    HW_HAS_SIZE = 1 << 7,      /* the free's function takes a second argument */
    HW_FATAL = 1 << 8,         /* the signal has no handler */
    HW_FAULT = 1 << 9,         /* the kernel raised it */
    HW_HANDED_OVER = 1 << 10,  /* a free that the allocator's own code jumped to */
};

/* In place of the `area_count` of new code: the amount of code has not changed. */
#define HW_SAME_CODE (~0ULL)

/* Other types use the bits of a free for flags of their own. With HW_CHANGED and HW_NEW_AREA: */
#define HW_MANGLED_LINKS (1 << 2)
#define HW_OF_FILE (1 << 2)
/* With HW_CHANGED: the block is not being handed out, and only its link has been compared. */
#define HW_STILL_FREE (1 << 3)
/* With that: the thread that has freed the block has made no allocator call since. */
#define HW_JUST_FREED (1 << 4)
/* With HW_PAGE_FAULT: the page is in a heap, where one block after another may use it. */
#define HW_IN_HEAP (1 << 2)
/* With HW_COPIED_AREA. */
#define HW_AREA_OF_FILE (1 << 2)
#define HW_AREA_WRITABLE (1 << 3)
#define HW_AREA_CODE (1 << 4)
/* With HW_CRASH: the pages that went ahead of it are all that the process has written. */
#define HW_WHOLE_COPY (1 << 2)
/* With HW_CRASH: it is from the probe on abort(), and the signal is still to come. */
#define HW_ABORT_CALL (1 << 3)
/* With HW_CRASH: the HW_CODE_AREA records that went ahead of it are all of the process's code. */
#define HW_CODE_LISTED (1 << 4)
/* With HW_CODE_AREA: it goes ahead of an HW_CRASH, and not of an HW_LOADER or an HW_SYNC. */
#define HW_FOR_CRASH (1 << 2)
/* With HW_EXECVE and HW_NEW_PROCESS. */
#define HW_UNDER_PTRACE (1 << 2)
#define HW_WITHDRAWN (1 << 2)
/* With HW_CUDA_CALL: the call has returned, and has found no device. */
#define HW_NO_DEVICE (1 << 2)
/* With HW_NEW_DESCRIPTOR: it is a regular file on a tmpfs; opening it has created it. */
#define HW_IN_MEMORY (1 << 2)
#define HW_CREATED (1 << 3)
/* With HW_MAPPING_CALL: the process has been sent SIGSTOP in place of a pause. */
#define HW_STOPPED (1 << 2)

/* The flags' top five bits hold the binary logarithm of a call's alignment argument, or 0. */
#define HW_ALIGNMENT_SHIFT 11

/* A frame as BPF keeps and sends it, in one word. Its slot is where its return address lies on the stack.
 *
 *     63                 16 15                        3 2     0
 *     | the return address | the low bits of the slot | flags |
 */
enum hw_walked_flag {
    HW_FOUND_BY_FP = 1 << 0,   /* the callee's frame has no fixed size */
    HW_FP_BELOW_SLOT = 1 << 1, /* the callee has saved the frame pointer there */
    HW_FP_SAVED = 1 << 2,      /* there or elsewhere */
};

#define HW_FLAG_BITS 7
#define HW_SLOT_BITS 0xfff8
#define HW_WALKED_IP_SHIFT 16

static inline __u64 hw_walked_frame(__u64 ip, __u64 slot, __u64 flags)
{
    return (ip << HW_WALKED_IP_SHIFT) | (slot & HW_SLOT_BITS) | flags;
}

static inline __u64 hw_walked_ip(__u64 frame)
{
    return frame >> HW_WALKED_IP_SHIFT;
}

struct hw_record {
    __u8 type;
    __u8 frames_less_one; /* with HW_FRAMES */
    __u16 flags;
    __u16 site;   /* its id, or 0 if no probe has caused the record */
    __u16 ticket; /* nonzero: the thread is paused until we resume it */
    __u32 pid;
    __u32 tid;
    __u32 epoch; /* of the process's code: see struct hw_process */
    __u32 lost;  /* the process's losses so far; a full ring cannot carry a marker of its own */
    __u64 time;
    union {
        struct {
            __u64 address;
            __u64 size;
        } block;
        struct {
            __u64 start;
            __u64 size;
        } area;
        struct {
            __u64 address; /* of the code object */
            __u64 globals; /* of its frame */
        } python_code;
        struct {
            /* On old kernels: how many HW_CODE_AREA went ahead; 0 if those were not all; or HW_SAME_CODE. */
            __u64 area_count;
        } new_code;
        struct {
            __u64 path;      /* its address in the process, or 0 */
            __s32 directory; /* the descriptor that the path starts from, or AT_FDCWD */
        } execve;
        struct {
            __u32 signal;
        } crash;
        struct {
            __u32 exit_code; /* the argument of _exit */
        } exit_call;
        struct {
            __u64 address; /* of the watched byte */
            __u64 word;    /* the aligned word around it, as it is now */
        } watch;
        struct {
            __u64 word; /* the address of the once flag or the guard; for a dlopen, the stack pointer */
        } init;
        struct {
            __u64 start_routine; /* as given to pthread_create */
        } spawn;
        struct {
            __u32 id; /* of the new process or thread */
        } child;
        struct {
            __u64 inode;    /* of the program; not from the sentinel */
            __u64 identity; /* only from the sentinel: as `program` in struct hw_code_area */
        } exec;
        struct {
            __u64 start;
            __u64 path_size;
        } code_area;
        struct {
            __u64 thread_pointer;
        } thread_exit;
        struct {
            __u64 user; /* as in struct hw_crash */
            __u32 wait_status;
        } process_exit;
        struct {
            __u64 address;
            __s32 previous_run; /* how many pages the thread went on in a row from its last sample, up or down
                                 */
            __u32 size_in_pages; /* the process's anonymous and shared memory, before this fault */
        } page_fault;
        struct {
            __u64 address;
            __u64 anonymous_bytes; /* of the whole process */
        } sampled_fault;
        struct {
            __u64 to; /* where mremap moves the pages */
            __u64 from;
        } move;
        struct {
            __u32 pid;
            __u32 signal;
        } killed_child;
        struct {
            __u64 inode;
            __u32 device; /* as the kernel encodes it: 20 bits for the minor number */
            __u32 number;
        } descriptor;
    };
    union {
        __u64 stack_hash;  /* 0 if the record has no stack */
        __u64 moved_bytes; /* of HW_MOVED_AREA, which has none */
    };
};

_Static_assert(sizeof(struct hw_record) == 56, "every malloc and free pays for each further byte");

/* On old kernels a record that ends with chunks comes in parts, between which other threads' records
 * may lie. */
struct hw_part {
    __u8 type;
    __u32 size; /* of what follows */
    __u64 thread;
};

/* The first part has all that comes before the chunks. */
#define HW_LONGEST_HEAD 2304

/* A call in progress: the stack pointer at its entry, and what its return address was before a return probe
 * replaced it. */
struct hw_return_slot {
    __u64 sp;
    __u64 address;
};

/* What userspace needs to finish a walk. It starts with the registers of the last frame, as
 * struct hw_walk. */
struct hw_walk_rest {
    __u64 sp;
    __u64 fp;
    __u64 link;
    __u64 is_irregular;
    struct hw_return_slot slots[HW_MAX_PENDING];
    /* The slot of a call that is under way, or 0. The chunks beyond that one's come only once. */
    __u64 open_call_slot;
};

struct hw_chunk {
    __u64 address; /* 0 if it could not be read */
    __u8 bytes[HW_CHUNK];
};

/* A thread's latest allocator call, finished or not. */
struct hw_last_call {
    __u64 sp;
    __u64 fp;
    __u64 return_address;
    __u64 pointer;
    __u64 ip;
};

/* A thread's latest fault, whether or not a handler has dealt with it. */
struct hw_fault {
    __u64 ip, sp;
    __u64 address; /* 0 where the processor does not say */
    __u16 signal;  /* 0 if it has had none */
    __u16 code;    /* si_code */
    __u32 is_write;
    /* For SIGBUS in a mapped file. */
    __u64 file_size, file_offset;
    char file_name[64];
};

/* A thread's state. If the thread is not paused, chunks follow: see bpf/crash_copy.bpf.h. */
struct hw_crash {
    __u64 registers[HW_REGISTERS];
    __u64 thread_pointer;
    __u64 user; /* the real uid, and in the upper half the gid */
    struct hw_last_call last_call;
    __u64 wanted_size; /* by the allocation that is under way, or 0 */
    struct hw_return_slot slots[HW_MAX_PENDING];
    struct hw_fault fault;
};

/* The places of the arguments in struct hw_mapping_call. */
enum {
    HW_MMAP_ADDRESS,
    HW_MMAP_SIZE,
    HW_MMAP_PROTECTION,
    HW_MMAP_FLAGS,
    HW_MMAP_FD,
    HW_MMAP_OFFSET
};
enum {
    HW_MREMAP_OLD_ADDRESS,
    HW_MREMAP_OLD_SIZE,
    HW_MREMAP_NEW_SIZE,
    HW_MREMAP_FLAGS,
    HW_MREMAP_NEW_ADDRESS
};
enum {
    HW_MPROTECT_ADDRESS,
    HW_MPROTECT_SIZE,
    HW_MPROTECT_PROTECTION
};

#define HW_MAPPING_ARGUMENTS 6

/* A call to mmap, mremap or mprotect that is about to be made. The record's site says which. */
struct hw_mapping_call {
    __u64 arguments[HW_MAPPING_ARGUMENTS];
    __u64 return_address;
};

/* A call that tells of a device's memory: see bpf/devices.bpf.h. */
struct hw_device_call {
    __u64 arguments[HW_MAPPING_ARGUMENTS]; /* valid only where the function's letters have a k */
    __u32 properties[4];                   /* if it stores its result: what its third argument points at */
};

/* What /proc would have said of a dying process that has no probes. */
struct hw_process_context {
    __u64 start_time; /* by the monotonic clock */
    __u32 parent;
    __u32 cgroup_size, arguments_size, environment_size;
    char name[HW_NAME_SIZE];
    char cgroup[1024]; /* its parts, the last first, each with a NUL */
    char arguments[1024];
    char environment[60 << 10];
};

enum hw_area_kind {
    HW_AREA_OF_CODE,
    HW_AREA_AT_FILE_START, /* these two only in a process with probes, and without a path */
    HW_AREA_OF_STACK,
};

struct hw_code_area {
    __u32 kind, device;
    __u64 end, offset, inode, file_size;
    __u64 program;  /* 0 for a library; else the identity of the file, the same through every overlay */
    char path[512]; /* its parts, the last first, each with a NUL */
};

/* The sentinel samples a page fault if it is on the first page of so many bytes. */
#define HW_GROWTH_STRIDE (512ULL << 10)

/* A process at the moment that the kernel killed it. In pages. */
struct hw_kill {
    __u64 files, anonymous, swapped, shared; /* in the kernel's order */
    __u64 limit;                             /* of the cgroup that was full, or 0 */
    __u32 parent;
    char name[HW_NAME_SIZE];
};

/* The `state` of a thread that sleeps and can be woken by a signal. */
#define HW_TASK_INTERRUPTIBLE 1

/* The sentinel's iterator gives one for each thread. Only that of a process's first thread has more than the
 * PID and the CPU time. Sizes are in pages. */
struct hw_process_figures {
    __u32 pid, parent;
    __u64 cpu_time;
    __u64 start_time;
    __u64 anonymous, shared;
    __u64 limit;        /* the lowest of its cgroups', or 0 */
    __u64 limit_holder; /* the same for all processes under that limit */
    __u64 limit_usage;  /* with cached files */
    char name[HW_NAME_SIZE];
};

/* The arguments of a function that controls an allocator. One that it does not have is zero. */
struct hw_control_call {
    __u64 output; /* where the answer is to go */
    __u64 input_size;
    char name[48]; /* of the request, and whatever follows that; empty if it could not be read */
};

/* What the iterator over threads gives for each. */
struct hw_thread {
    __u32 pid;
    __u32 tid;
    __u32 inner_tid; /* as the thread itself knows it */
    __u32 state;
    __u32 task_flags;
    __u16 is_debugged;
    __u16 has_alarm;          /* its process has called alarm(), and that has not gone off yet */
    __u32 has_socket_timeout; /* if the first argument of its system call is a socket */
    __u64 switches;           /* how often it has left a CPU */
    __u64 children_mark;      /* changes when the thread forks or the process reaps */
    __u64 thread_pointer;
    __u64 registers[HW_REGISTERS];
    struct hw_return_slot slots[HW_MAX_PENDING];
};
