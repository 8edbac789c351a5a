/* Unwinds a thread's stack in userspace, and turns the frames into a stack of the catalog.
 *
 * binary/unwind_rule.h describes the *rule* that leads from a frame to its caller's, and a frame's *top*. For
 * each frame the unwinder uses the best that it has:
 *
 *     1. the rule from the file's unwind tables;
 *     2. a rule that is guessed from the function's instructions or, in generated code, the frame pointer;
 *     3. a *scan* of the stack for a word that looks like a return address, if the caller allows that.
 *
 * A frame that was found in the last two ways is marked FRAME_GUESSED. Frames are listed innermost first. */
#pragma once

#include "binary/code_points.h"
#include "examine/python/python_runtime.h"

/* The most frames that are unwound of one thread. */
#define WHOLE_STACK 4096

struct walked_frame {
    /* A return address or, in an interrupted frame, the address of the instruction plus one. So `ip - 1`
     * always lies in the instruction that the frame is executing. */
    uint64_t ip;
    uint64_t offset;          /* the same, as an address of its file */
    uint64_t sp;              /* 0 for a frame that BPF walked */
    uint64_t once;            /* in a function like pthread_once(): the address of its once word, or 0 */
    struct module_file *file; /* NULL in generated code, like `point` */
    struct code_point *point;
    uint32_t roles;      /* FRAME_ flags */
    bool is_interrupted; /* it stands at an instruction, not behind a call */
    /* Copies from `point` and `file`, which would cost a cache miss for each frame of each new stack. */
    bool has_table_rule, has_tail_call_loop;
    uint32_t id, roles_of_id; /* a frame of the catalog, and the roles that it has there */
};

typedef VEC(struct walked_frame) frame_vec;

/* The state of one walk. The caller fills it in, and it owns nothing. */
struct unwinder {
    struct examined_process *process;
    struct target *memory;
    /* The HW_MAX_PENDING return addresses that return probes have replaced with the kernel's trampoline. */
    const struct hw_return_slot *slots;
    /* May be NULL. It is told the rule of each frame that is left, or an UNWIND_UNKNOWN if none worked. */
    void (*take_rule)(void *context, const struct walked_frame *frame, const struct unwind_rule *rule);
    void *rule_context;
    bool may_scan;
    size_t limit; /* of the number of frames */

    uint64_t registers[HW_REGISTERS]; /* those of the outermost frame so far */
    register_set known;               /* which of them have their right values */
    bool is_sp_too_low;               /* see frame_pointer_rule() */
};

/* Returns a thread's whole stack, which has at least one frame. The caller frees the vector. */
frame_vec unwind_thread(struct examined_process *process, struct target *memory,
                        const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots);
/* The same for a thread that has jumped to where there is no code. */
frame_vec unwind_after_wild_jump(struct examined_process *process, struct target *memory,
                                 const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots);

/* The next three are for a stack that is partly known already. */

/* Appends a frame. Unless `is_certain`, it is taken to come from the rule of the frame before it, and is
 * marked as guessed if that rule is a guess. */
void unwind_push(struct examined_process *process, frame_vec *frames, uint64_t ip, bool is_certain);
/* The same, but it overwrites `frames[index]`. The frames before that must be filled in. */
void unwind_fill(struct examined_process *process, struct walked_frame *frames, size_t index, uint64_t ip,
                 bool is_certain);
/* Appends the callers of the last frame, whose registers the unwinder must hold. */
void unwind_on(struct unwinder *unwinder, frame_vec *frames);

/* Returns the catalog's id for the frame, after adding it there if it is new. */
uint32_t frame_id(const struct examiner *examiner, const struct walked_frame *frame);
/* Returns the catalog's stack for the frames, with the Python calls put in their places among them. */
uint32_t frames_to_stack(struct examiner *examiner, const frame_vec *frames, python_calls calls);
/* Whether the frame's callees run on another stack than its callers. */
bool frame_has_switched_stacks(const struct walked_frame *frame);
/* Whether the frame is in libc, the loader, an allocator or the like, and not in the program's own code. */
bool frame_is_runtime(const struct walked_frame *frame);
bool frame_is_allocator(const struct walked_frame *frame);
