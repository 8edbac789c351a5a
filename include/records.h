/* What the BPF programs send to userspace: ring buffer records and the task iterator's output. */
#pragma once

#include <linux/types.h>

#include "arch.h"

#define HW_MAX_FRAMES 256
#define HW_MAX_PENDING 4
/* Memory is copied in aligned chunks, so that no read crosses a page. */
#define HW_CHUNK 1024
#define HW_STACK_CHUNKS 64
#define HW_CRASH_STACK_CHUNKS 512
/* How far below its caller a thread may stand and still be taken to be in the allocator. */
#define HW_MAX_ALLOCATOR_STACK 16384

enum hw_record_type {
    HW_ALLOC,        /* address, size */
    HW_FREE,         /* address; size is the second argument, which a sized delete fills */
    HW_STACK,        /* that of an allocation still to come, which will name it by its hash */
    HW_PYTHON_STACK, /* struct hw_python_frame follow; they belong to the thread's next record */
    HW_FREE_UNDONE,  /* address: realloc failed and the block lives on */
    HW_ALLOC_UNDONE, /* address: an inner call's block, of which the outer call returns a part */
    HW_LOADER,       /* the list of loaded objects changed */
    HW_SYNC,         /* the first probe hit since exec */
    HW_EXECVE,       /* address: the path; size: whether the thread is under ptrace */
    HW_CRASH,        /* struct hw_crash follows; size: the signal */
    HW_ENDING,       /* the same follows; size: the argument of _exit */
    HW_CHANGED,      /* address, size: a freed block, as far as it is handed out again. See send_change(). */
    HW_WRITE,        /* the same follows; address: what is watched; size: the word around it, as it is now */
    HW_FORK_BEGIN,
    HW_FORK_END,
    HW_INIT_BEGIN, /* address: the initializer's word */
    HW_INIT_END,   /* address: the same */
    HW_CUDA_CALL,
    HW_SPAWN,       /* address: the start routine given to pthread_create */
    HW_NEW_PROCESS, /* address: the child */
    HW_NEW_THREAD,  /* address: the thread */
    HW_EXEC,        /* 16 bytes of name follow; address: the program's inode */
    HW_CODE_AREA,   /* struct hw_code_area follows; address: its start; size: the length of the path */
    HW_THREAD_EXIT,
    HW_PROCESS_EXIT, /* size: the wait status */
    HW_NOTICE,       /* of a call that needs no stack; address: its pointer */
};

enum hw_record_flag {
    HW_FRAMES = 1 << 0, /* `frames` return addresses follow */
    HW_UNFINISHED =
        1 << 1, /* and after them struct hw_walk_rest, then chunks of stack; the hash serves once */
    HW_UNMAPPED = 1 << 2,
    HW_ON_STACK = 1 << 3,
    HW_BAD_HEADER = 1 << 4, /* glibc's chunk header, or the next one, cannot be right */
    HW_SHARES_MEMORY = 1 << 5,
    HW_THREADED = 1 << 6,
    HW_HAS_SIZE = 1 << 7,
    HW_FATAL = 1 << 8,        /* the signal has no handler */
    HW_FAULT = 1 << 9,        /* the kernel raised it */
    HW_HANDED_OVER = 1 << 10, /* a free that the allocator's own code jumped to */
};

/* With HW_CHANGED, which has none of those. */
#define HW_MANGLED_LINKS (1 << 2)

/* The flags' top five bits hold the binary logarithm of a call's alignment argument, or 0. */
#define HW_ALIGNMENT_SHIFT 11

struct hw_record {
    __u8 type;
    __u8 frames_less_one;
    __u16 flags;
    __u16 site;
    __u16 ticket; /* nonzero: the thread is paused until we resume it */
    __u32 pid;
    __u32 tid;
    __u32 epoch;
    __u32 lost; /* the process's losses so far; a full ring cannot carry a marker of its own */
    __u64 time;
    __u64 address;
    __u64 size;
    __u64 stack_hash;
};

/* A call in progress: where its return address lies, and what it was before a return probe replaced it. */
struct hw_return_slot {
    __u64 sp;
    __u64 address;
};

struct hw_walk_rest {
    __u64 sp;
    __u64 fp;
    struct hw_return_slot slots[HW_MAX_PENDING];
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

/* After a signal, chunks follow: the stack and the memory that the registers point at. */
struct hw_crash {
    __u64 registers[HW_REGISTERS];
    __u64 thread_pointer;
    struct hw_last_call last_call;
    struct hw_return_slot slots[HW_MAX_PENDING];
    struct hw_fault fault;
};

/* A file of code in a dying process that has no probes. */
struct hw_code_area {
    __u64 offset, inode, file_size;
    __u32 parent; /* of the process */
    __u32 is_program;
    char name[16];
    char path[512]; /* its parts, the last first, each with a NUL */
};

#define HW_TASK_INTERRUPTIBLE 1

struct hw_thread {
    __u32 tid;
    __u32 inner_tid; /* as the thread itself knows it */
    __u32 state;
    __u32 task_flags;
    __u64 is_debugged;
    __u64 switches;
    __u64 children_mark; /* changes when the thread forks or the process reaps */
    __u64 thread_pointer;
    __u64 registers[HW_REGISTERS];
    struct hw_return_slot slots[HW_MAX_PENDING];
};
