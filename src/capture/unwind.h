/* Unwinding in userspace, and turning addresses into catalog stacks. */
#pragma once

#include "capture/interpreter.h"

#define WHOLE_STACK 4096

struct walked_frame {
    uint64_t ip;              /* one past an address inside the instruction */
    uint64_t offset;          /* the same in its file */
    uint64_t sp;              /* 0 for a frame that BPF walked */
    uint64_t once;            /* in a once function: its word, if that is known */
    struct module_file *file; /* NULL in generated code, like `point` */
    struct code_point *point;
    uint32_t roles;
    bool is_interrupted; /* it stands at an instruction, not behind a call */
};

typedef VEC(struct walked_frame) frame_vec;

struct unwinder {
    struct capture *capture;
    struct tracee *tracee;
    struct target_memory *memory;
    const struct hw_return_slot *slots;
    uint32_t layout_to_teach; /* 0 for none */
    bool may_scan;            /* search the stack for a return address when no rule is to be had */
    size_t limit;
    uint64_t registers[HW_REGISTERS];
    uint32_t known; /* a bit for each register */
};

/* Appends a frame that was found elsewhere. `is_certain`: not by the previous frame's rule. */
void unwind_push(struct capture *capture, struct tracee *tracee, frame_vec *frames, uint64_t ip,
                 bool is_certain);
/* Goes on from the last frame, whose registers the unwinder holds. */
void unwind_on(struct unwinder *unwinder, frame_vec *frames);
/* A thread's whole stack. */
frame_vec unwind_thread(struct capture *capture, struct tracee *tracee, struct target_memory *memory,
                        const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots);
/* Merges the Python calls in, and frees them. */
uint32_t frames_to_stack(struct capture *capture, const frame_vec *frames, python_calls calls);
bool frame_is_runtime(const struct walked_frame *frame);
bool frame_is_allocator(const struct walked_frame *frame);

enum free_caller {
    CALLED_BY_PROGRAM,
    CALLED_BY_ALLOCATOR,   /* the block may be one that it made by inlined code, or has already been seen to
                              free */
    CALLED_TO_EMPTY_CACHE, /* by glibc, for blocks that were freed before */
};

/* In stacks.c. What a record's stack says. */
struct record_stack {
    uint32_t stack;
    uint8_t api;
    bool is_sized : 1;
    bool has_own_arguments : 1; /* the probe saw those that the program gave its operator */
    uint8_t caller;             /* enum free_caller */
    bool is_known;
};

struct record_stack record_stack(struct capture *capture, struct tracee *tracee,
                                 const struct hw_record *record, size_t size);
