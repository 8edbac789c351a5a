/* The walk through the Python frames of the current thread. */
#pragma once

#include "state.bpf.h"

/* The walk's window holds a run of frames, and behind it a single one. */
#define SINGLE_FRAME_AT (HW_WINDOW - 128)
#define LAST_FRAME_AT (SINGLE_FRAME_AT - 128)
#define PYTHON_SPRINT 16
#define PYTHON_SPRINTS (HW_PYTHON_FRAMES / PYTHON_SPRINT)

/* That of the thread's latest walk. */
static __always_inline const struct hw_python_layout *python_layout(const struct thread *thread)
{
    __u64 version = thread->python_version;
    barrier_var(version);
    return &hw_python_layouts[version < HW_PYTHON_VERSIONS ? version : 0];
}

static __always_inline void forget_python_walk(struct thread *thread)
{
    thread->python_count = thread->python_hash = 0;
}

/* From 3.11 callers lie just below their callees, so one read serves many frames. But from 3.12 each call of
 * the interpreter's loop has one on the C stack in between. Returns the frame's place in the window, or a
 * number beyond it. */
static __always_inline __u64 fetch_python_frame(struct thread *thread, const struct hw_python_layout *layout,
                                                __u64 address)
{
    struct hw_walk *walk = &thread->walk;
    __u64 at = address - walk->window_start, before;
    if (at < walk->window_size)
        return at;
    if (layout->is_entry || (layout->owner && (address < thread->entry.sp || address >= walk->top))) {
        before = address % HW_PAGE;
        if (before > LAST_FRAME_AT)
            before = LAST_FRAME_AT;
        walk->window_start = address - before;
        walk->window_size = before + 1;
        return hw_read_memory(walk->window, before + HW_PYTHON_FRAME_SIZE, address - before) ? HW_WINDOW
                                                                                             : before;
    }
    return hw_read_memory(&walk->window[SINGLE_FRAME_AT / 8], HW_PYTHON_FRAME_SIZE, address)
               ? HW_WINDOW
               : SINGLE_FRAME_AT;
}

static __always_inline struct python_run *python_run_at(struct python_walk *last, __u64 number)
{
    barrier_var(number);
    return &last->runs[number < PYTHON_RUNS ? number : 0];
}

/* Returns how far the frame lies below the run's first. */
static __always_inline __u64 add_to_run(struct python_walk *last, __u64 address, __u32 index)
{
    struct python_run *run = python_run_at(last, last->run_count - 1);
    __u64 below = run->innermost - address;
    if (!last->run_count || below / 8 < run->words || below > LAST_FRAME_AT) {
        run = python_run_at(last, last->run_count++);
        below = 0;
    }
    *run = (struct python_run){address + below, below / 8, index + 1};
    return below;
}

/* The frame at thread->scratch[0]. Returns whether there may be more. */
static __always_inline bool walk_python_frame(struct thread *thread, const struct hw_python_layout *layout)
{
    struct hw_python_frame *frame = &thread->python_frames[thread->python_count % HW_PYTHON_FRAMES];
    __u64 address = thread->scratch[0];
    if (!address || address % 8)
        return false;
    __u64 at = fetch_python_frame(thread, layout, address);
    barrier_var(at);
    if (at > SINGLE_FRAME_AT)
        return false;
    thread->scratch[0] = hw_python_decode(layout, (const __u8 *)thread->walk.window + at, frame);
    if (frame->code) {
        frame->below = add_to_run(&thread->last_python_walk, address, thread->python_count);
        thread->python_hash =
            hw_mix(thread->python_hash, frame->code ^ (__u64)frame->position << 32) + frame->globals;
    } else {
        thread->python_hash = ~thread->python_hash;
    }
    thread->python_count++;
    return true;
}

LOOP_BODY(walk_some_python_frames, thread, thread)
{
    const struct hw_python_layout *layout = python_layout(thread);
#pragma nounroll
    for (int i = 0; i < PYTHON_SPRINT; i++)
        if (!walk_python_frame(thread, layout))
            return 1;
    return 0;
}

/* Goes on with `digest`. 0 if the run cannot be read. */
__noinline __u64 digest_python_run(thread_handle given, __u32 number, __u64 digest)
{
    struct thread *thread = THREAD_FROM(given);
    if (!thread)
        return 0;
    const struct python_run *run = python_run_at(&thread->last_python_walk, number);
    const struct hw_python_layout *layout = python_layout(thread);
    const __u8 *window = (const __u8 *)thread->walk.window;
    __u64 first = number ? python_run_at(&thread->last_python_walk, number - 1)->end : 0;
    __u64 span = 8ULL * run->words, count = run->end - first;
    barrier_var(span);
    if (span > LAST_FRAME_AT ||
        hw_read_memory(thread->walk.window, span + HW_PYTHON_FRAME_SIZE, run->innermost - span))
        return 0;
    const __u8 *code = window + (layout->code & HW_PYTHON_WORD_MASK),
               *globals = window + (layout->globals & HW_PYTHON_WORD_MASK),
               *position = window + (layout->position & HW_PYTHON_WORD_MASK),
               *previous = window + (layout->previous & HW_PYTHON_WORD_MASK);
    for (__u64 i = 0; i < HW_PYTHON_FRAMES && i < count; i++) {
        const struct hw_python_frame *frame = &thread->python_frames[(first + i) % HW_PYTHON_FRAMES];
        if (!frame->code)
            continue;
        __u64 at = (span - frame->below) & (HW_WINDOW - 8);
        digest = hw_mix_frame(digest + *(const __u64 *)(code + at), *(const __u64 *)(globals + at));
        digest = hw_mix_frame(digest + *(const __u64 *)(position + at), *(const __u64 *)(previous + at));
    }
    return digest | 1;
}

/* Of all that the last walk went by in its functions' frames, as they are now. If those are as they were, so
 * are the frames between them, which take a read each. 0 if it cannot be had with few reads. */
static __always_inline __u64 digest_python_frames(struct thread *thread,
                                                  const struct hw_python_layout *layout)
{
    const struct python_walk *last = &thread->last_python_walk;
    __u64 digest = last->count && thread->python_frames[0].code &&
                   last->run_count <= (layout->is_entry || layout->owner ? PYTHON_RUNS : 1);
#pragma nounroll
    for (__u32 run = 0; run < PYTHON_RUNS && run < last->run_count && digest; run++)
        digest = digest_python_run(HANDLE(thread), run, digest);
    return digest;
}

/* Inside an open call the frames are those that it began with, unless the interpreter has been entered again.
 */
static __always_inline bool is_python_still_at_open_call(struct thread *thread)
{
    const struct python_walk *last = &thread->last_python_walk;
    __u64 link;
    return thread->last_walk.has_reached_open_call && last->seed == thread->walk.seed &&
           last->hash == thread->open_call_python_hash && last->link == thread->open_call_python_link &&
           !hw_read_memory(&link, 8, last->link_at) && link == last->link;
}

/* 0 if there is none. */
static __always_inline __u64 find_innermost_python_frame(struct thread *thread, __u32 setting)
{
    const struct hw_python_layout *layout = python_layout(thread);
    struct python_walk *last = &thread->last_python_walk;
    __u64 word = 0, thread_pointer = arch_thread_pointer(current_task());
    if (!hw_read_memory(&word, 8, thread_pointer + hw_python_slot(setting)) && !word)
        hw_read_memory(&word, 8, thread_pointer + hw_python_other_slot(setting));
    last->link_at = word + layout->current_frame;
    if (word)
        hw_read_memory(&word, 8, last->link_at);
    last->link = word;
    if (word && layout->in_cframe)
        hw_read_memory(&word, 8, word + layout->in_cframe - 1);
    return word;
}

static __always_inline int repeat_python_walk(struct thread *thread)
{
    thread->python_count = thread->last_python_walk.count;
    thread->python_hash = thread->last_python_walk.hash;
    return 0;
}

/* Uses up the walk's window. The thread must have had forget_python_walk(). A function that is not static is
 * verified once, and not for each way to it: Linux 6.1 would give up. */
__noinline int walk_python(thread_handle given, __u32 setting)
{
    struct thread *thread = THREAD_FROM(given);
    __u32 version = setting & 0xff;
    if (!thread || version >= HW_PYTHON_VERSIONS)
        return 0;
    thread->python_version = version;
    const struct hw_python_layout *layout = python_layout(thread);
    struct python_walk *last = &thread->last_python_walk;
    if (is_python_still_at_open_call(thread))
        return repeat_python_walk(thread);
    __u64 word = find_innermost_python_frame(thread, setting);
    if (!word)
        return 0;
    if (last->runs[0].innermost == word && last->seed == thread->walk.seed && last->digest &&
        last->digest == digest_python_frames(thread, layout))
        return repeat_python_walk(thread);
    thread->walk.window_size = 0;
    thread->scratch[0] = word;
    thread->python_hash = thread->walk.seed;
    last->run_count = 0;
    REPEAT(walk_some_python_frames, thread, PYTHON_SPRINTS, PYTHON_SPRINTS);
    last->hash = thread->python_hash;
    last->seed = thread->walk.seed;
    last->count = thread->python_count;
    last->digest = digest_python_frames(thread, layout);
    return 0;
}

/* Most new stacks differ from the one before only in native frames. */
static __always_inline bool has_unsent_python_frames(const struct thread *thread)
{
    return thread->python_hash != thread->sent_python_hash;
}

/* Sends the frames ahead of `stack`, the first record that they belong to. */
static __always_inline bool send_python_frames(struct thread *thread, struct hw_process *process,
                                               const struct hw_record *stack)
{
    __u64 count = thread->python_count;
    if (count > HW_PYTHON_FRAMES)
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
    thread->sent_python_hash = thread->python_hash;
    return true;
}
