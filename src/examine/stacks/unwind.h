/* Unwinding in userspace, and turning addresses into catalog stacks. */
#pragma once

#include "binary/code_points.h"
#include "examine/python/python_runtime.h"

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
    /* Copies from `point` and `file`, which would cost a cache miss for each frame of each new stack. */
    bool has_table_rule, has_tail_call_loop;
    uint32_t id, roles_of_id; /* in the catalog */
};

typedef VEC(struct walked_frame) frame_vec;

struct unwinder {
    struct examined_process *process;
    struct target *memory;
    const struct hw_return_slot *slots;
    /* May be NULL. Gets the rule of each frame that is left. */
    void (*take_rule)(void *context, const struct walked_frame *frame, const struct unwind_rule *rule);
    void *rule_context;
    bool may_scan; /* search the stack for a return address when no rule is to be had */
    size_t limit;
    uint64_t registers[HW_REGISTERS];
    register_set known;
    bool is_sp_too_low; /* see frame_pointer_rule() */
};

/* Appends a frame that was found elsewhere. `is_certain`: not by the previous frame's rule. */
void unwind_push(struct examined_process *process, frame_vec *frames, uint64_t ip, bool is_certain);
/* The same in place, behind the frames before `index`. */
void unwind_fill(struct examined_process *process, struct walked_frame *frames, size_t index, uint64_t ip,
                 bool is_certain);
/* Goes on from the last frame, whose registers the unwinder holds. */
void unwind_on(struct unwinder *unwinder, frame_vec *frames);
/* A thread's whole stack. */
frame_vec unwind_thread(struct examined_process *process, struct target *memory,
                        const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots);
/* The same for a thread that has jumped to where there is no code. */
frame_vec unwind_after_wild_jump(struct examined_process *process, struct target *memory,
                                 const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots);
uint32_t frame_id(const struct examiner *examiner, const struct walked_frame *frame);
/* Merges the Python calls in. */
uint32_t frames_to_stack(struct examiner *examiner, const frame_vec *frames, python_calls calls);
bool frame_is_runtime(const struct walked_frame *frame);
bool frame_is_allocator(const struct walked_frame *frame);
