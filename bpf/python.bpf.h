/* The Python frames of the current thread. Userspace reads a function's name and lines from its code
 * object, so the thread is paused the first time that it stands in one. */
#pragma once

#include "state.bpf.h"

#define PYTHON_WINDOW 2048

struct python_walker {
    struct thread *thread;
    const struct hw_python_layout *layout;
};

/* From 3.11 callers lie just below their callees, so one read serves many frames. */
static long walk_python_frame(__u32 index, struct python_walker *walker)
{
    struct thread *thread = walker->thread;
    struct hw_walk *walk = &thread->walk;
    __u64 address = thread->scratch[0], at = address - walk->window_start;
    if (!address || address % 8)
        return 1;
    if (at >= walk->window_size) {
        at = walker->layout->is_entry || walker->layout->owner ? address % HW_PAGE : 0;
        if (at > PYTHON_WINDOW)
            at = PYTHON_WINDOW;
        walk->window_start = address - at;
        walk->window_size = at + 1;
        if (hw_read_memory(walk->window, at + HW_PYTHON_FRAME_SIZE, address - at))
            return 1;
    }
    barrier_var(at);
    if (at > PYTHON_WINDOW)
        return 1;
    struct hw_python_frame *frame = &thread->python_frames[index % HW_PYTHON_FRAMES];
    thread->scratch[0] = hw_python_decode(walker->layout, (const __u8 *)walk->window + at, frame);
    walk->hash =
        hw_mix_frame(hw_mix_frame(walk->hash, frame->code ^ (__u64)frame->position << 32), frame->globals);
    thread->python_count = index + 1;
    return 0;
}

/* Mixes the frames into the walk's hash, and uses up its window. */
static __noinline void walk_python(struct thread *thread, __u32 setting)
{
    __u32 version = setting & 0xff;
    __u64 *word = &thread->scratch[0], thread_pointer = arch_thread_pointer(bpf_get_current_task_btf());
    if (version >= HW_PYTHON_VERSIONS)
        return;
    struct python_walker walker = {thread, &hw_python_layouts[version]};
    if (!hw_read_memory(word, 8, thread_pointer + hw_python_slot(setting)) && !*word)
        hw_read_memory(word, 8, thread_pointer + hw_python_other_slot(setting));
    if (!*word || hw_read_memory(word, 8, *word + walker.layout->current_frame) ||
        (walker.layout->in_cframe && hw_read_memory(word, 8, *word + walker.layout->in_cframe - 1)))
        return;
    thread->walk.window_size = 0;
    bpf_loop(HW_PYTHON_FRAMES, walk_python_frame, &walker, 0);
}

static __always_inline __u64 code_hash(const struct thread *thread, __u32 index)
{
    const struct hw_python_frame *frame = &thread->python_frames[index % HW_PYTHON_FRAMES];
    return hw_mix_frame(hw_mix_frame(thread->walk.seed, frame->code), frame->globals) | 1;
}

static long find_unknown_code(__u32 index, struct python_walker *walker)
{
    walker->thread->scratch[0] = !is_known(code_hash(walker->thread, index));
    return walker->thread->scratch[0] != 0;
}

static long mark_code_known(__u32 index, struct python_walker *walker)
{
    __u64 hash = code_hash(walker->thread, index);
    if (!is_known(hash))
        mark_known(hash);
    return 0;
}

/* Sends the frames ahead of `stack`, the record that they belong to. Returns whether any code is new. */
static __always_inline bool send_python_frames(struct thread *thread, struct hw_process *process,
                                               const struct hw_record *stack)
{
    struct python_walker walker = {thread, NULL};
    __u64 count = thread->python_count;
    if (!count || count > HW_PYTHON_FRAMES)
        return false;
    thread->python_record = *stack;
    thread->python_record.type = HW_PYTHON_STACK;
    thread->python_record.ticket = 0;
    if (bpf_ringbuf_output(&ring, &thread->python_record,
                           sizeof(struct hw_record) + count * sizeof(struct hw_python_frame),
                           BPF_RB_NO_WAKEUP)) {
        count_loss(process);
        return false;
    }
    bpf_loop(count, find_unknown_code, &walker, 0);
    return thread->scratch[0];
}

static __always_inline void mark_python_code_known(struct thread *thread)
{
    struct python_walker walker = {thread, NULL};
    bpf_loop(thread->python_count, mark_code_known, &walker, 0);
}
