/* The walk through the Python frames of the current thread. include/python.h has the terms, and each thread's
 * state is in its struct thread.
 *
 * Reading the target's memory is what costs. From 3.11 a thread's frames lie side by side in a data stack,
 * each caller just below its callee, so one read serves many. A run is such a group of frames:
 *
 *     lower addresses   | caller | ... | innermost |   higher addresses
 *                       |<-- below -->|
 *
 * Most probes find the Python frames as they were at the last one. So the walk notes its runs, and a digest
 * of the fields that it went by. The next probe reads each run once, and walks again only if the digest
 * differs.
 *
 * The frames are read into the native walk's window, which is free by then. */
#pragma once

#include "state.bpf.h"

/* Offsets into the window. A run starts at 0, and its innermost frame is at LAST_FRAME_AT at most. A frame
 * that belongs to no run goes behind that, so that reading it does not displace the run. */
#define ROOM_PER_FRAME 128
#define SINGLE_FRAME_AT (HW_WINDOW - ROOM_PER_FRAME)
#define LAST_FRAME_AT (SINGLE_FRAME_AT - ROOM_PER_FRAME)
#define UNREADABLE_FRAME HW_WINDOW

/* The walk is a loop in a loop, which keeps the verifier's work small. A shim takes a step of it but no place
 * among the frames, and up to half of all frames are shims. So only a long walk is sure to fill the places.
 */
#define PYTHON_FRAMES_PER_ROUND 16
#define PYTHON_SHORT_WALK (HW_PYTHON_FRAMES / PYTHON_FRAMES_PER_ROUND)
#define PYTHON_LONG_WALK (2 * PYTHON_SHORT_WALK)

/* The layout that the thread's latest walk used. */
static __always_inline const struct hw_python_layout *python_layout(const struct thread *thread)
{
    __u64 version = thread->python_version;
    barrier_var(version);
    return &hw_python_layouts[version < HW_PYTHON_VERSIONS ? version : 0];
}

/* Gives the thread's current stack no Python frames. What is kept of the last walk stays. */
static __always_inline void forget_python_walk(struct thread *thread)
{
    thread->python_hash = 0;
    thread->python_count = 0;
}

/* Whether the frame's callers are likely to lie just below it. */
static __always_inline bool is_in_data_stack(const struct thread *thread,
                                             const struct hw_python_layout *layout, __u64 address)
{
    /* In 3.11 all frames are there. From 3.12 all are but the shims, which lie on the C stack. */
    if (layout->is_entry)
        return true;
    return layout->owner && (address < thread->entry.sp || address >= thread->walk.top);
}

/* Brings a frame into the window. Returns its offset there, or UNREADABLE_FRAME. */
static __always_inline __u64 fetch_python_frame(struct thread *thread, const struct hw_python_layout *layout,
                                                __u64 address)
{
    struct hw_walk *walk = &thread->walk;
    __u64 offset = address - walk->window_start;
    if (offset < walk->window_size)
        return offset;
    if (is_in_data_stack(thread, layout, address)) {
        /* The read starts no earlier than the frame's page, since the one before may be absent. */
        __u64 before = address % HW_PAGE;
        if (before > LAST_FRAME_AT)
            before = LAST_FRAME_AT;
        walk->window_start = address - before;
        /* Here the size counts the offsets at which a whole frame can start. */
        walk->window_size = before + 1;
        long error = hw_read_memory(walk->window, before + HW_PYTHON_FRAME_SIZE, address - before);
        return error ? UNREADABLE_FRAME : before;
    }
    long error = hw_read_memory(&walk->window[SINGLE_FRAME_AT / HW_WORD], HW_PYTHON_FRAME_SIZE, address);
    return error ? UNREADABLE_FRAME : SINGLE_FRAME_AT;
}

/* Runs beyond those that are kept all share the first place. A walk with so many gets no digest. */
static __always_inline struct python_run *python_run_at(struct python_walk *last, __u64 number)
{
    barrier_var(number);
    return &last->runs[number < PYTHON_RUNS ? number : 0];
}

/* Adds the walk's frame number `index` to the latest run, or starts a new run with it. Returns how far the
 * frame lies below the run's innermost. */
static __always_inline __u64 add_to_run(struct python_walk *last, __u64 address, __u32 index)
{
    struct python_run *run = python_run_at(last, last->run_count - 1);
    __u64 below = run->innermost - address;
    /* A run goes only downwards, and must fit into the window. */
    if (!last->run_count || below / HW_WORD < run->words || below > LAST_FRAME_AT) {
        run = python_run_at(last, last->run_count++);
        below = 0;
    }
    *run = (struct python_run){.innermost = address + below, .words = below / HW_WORD, .end = index + 1};
    return below;
}

/* Appends the frame whose address is in thread->scratch[0], and leaves its caller's there. Returns false at
 * the end of the frames, or of the room for them. */
static __always_inline bool walk_python_frame(struct thread *thread, const struct hw_python_layout *layout)
{
    struct hw_python_frame *frame = &thread->python_frames[thread->python_count % HW_PYTHON_FRAMES];
    __u64 address = thread->scratch[0];
    if (!address || address % HW_WORD)
        return false;
    __u64 offset = fetch_python_frame(thread, layout, address);
    barrier_var(offset);
    if (offset > SINGLE_FRAME_AT)
        return false;
    thread->scratch[0] = hw_python_decode(layout, (const __u8 *)thread->walk.window + offset, frame);
    if (frame->code) {
        frame->below = add_to_run(&thread->last_python_walk, address, thread->python_count);
        thread->python_hash =
            hw_mix(thread->python_hash, frame->code ^ (__u64)frame->position << 32) + frame->globals;
    } else {
        /* A shim has no content, but its place among the frames counts. */
        thread->python_hash = ~thread->python_hash;
        /* The frame that it has called can say the same, as an entry frame does in 3.11. */
        struct hw_python_frame *called =
            &thread->python_frames[(thread->python_count - 1) % HW_PYTHON_FRAMES];
        if (thread->python_count && !called->is_entry) {
            called->is_entry = frame->is_entry;
            return true;
        }
    }
    return ++thread->python_count < HW_PYTHON_FRAMES;
}

LOOP_BODY(walk_some_python_frames, thread, thread)
{
    const struct hw_python_layout *layout = python_layout(thread);
#pragma nounroll
    for (int i = 0; i < PYTHON_FRAMES_PER_ROUND; i++)
        if (!walk_python_frame(thread, layout))
            return LOOP_STOP;
    return LOOP_CONTINUE;
}

/* Reads one run of the last walk afresh, and adds its frames to `digest`. Returns 0 only if it cannot. */
__noinline __u64 digest_python_run(thread_handle given, __u32 number, __u64 digest)
{
    struct thread *thread = THREAD_FROM(given);
    if (!thread)
        return 0;
    const struct python_run *run = python_run_at(&thread->last_python_walk, number);
    const struct hw_python_layout *layout = python_layout(thread);
    const __u8 *window = (const __u8 *)thread->walk.window;
    __u64 first = number ? python_run_at(&thread->last_python_walk, number - 1)->end : 0;
    __u64 span = (__u64)HW_WORD * run->words;
    __u64 count = run->end - first;
    barrier_var(span);
    if (span > LAST_FRAME_AT)
        return 0;
    if (hw_read_memory(thread->walk.window, span + HW_PYTHON_FRAME_SIZE, run->innermost - span))
        return 0;

    /* The fields of a frame at offset 0. */
    const __u8 *code = window + (layout->code & HW_PYTHON_WORD_MASK);
    const __u8 *globals = window + (layout->globals & HW_PYTHON_WORD_MASK);
    const __u8 *position = window + (layout->position & HW_PYTHON_WORD_MASK);
    const __u8 *previous = window + (layout->previous & HW_PYTHON_WORD_MASK);
    for (__u64 i = 0; i < HW_PYTHON_FRAMES && i < count; i++) {
        const struct hw_python_frame *frame = &thread->python_frames[(first + i) % HW_PYTHON_FRAMES];
        if (!frame->code)
            continue;
        __u64 at = (span - frame->below) & (HW_WINDOW - HW_WORD);
        digest = hw_mix_frame(digest + *(const __u64 *)(code + at), *(const __u64 *)(globals + at));
        digest = hw_mix_frame(digest + *(const __u64 *)(position + at), *(const __u64 *)(previous + at));
    }
    return digest | 1;
}

/* Before 3.11 frames are objects anywhere on the heap, and reading several runs saves nothing. */
static __always_inline __u32 most_runs_in_digest(const struct hw_python_layout *layout)
{
    return layout->is_entry || layout->owner ? PYTHON_RUNS : 1;
}

/* A digest of the last walk's frames as they are now, or 0 if it cannot be had with few reads. Shims are left
 * out, since each would take a read. If the frames around one are unchanged, so is the shim. */
static __always_inline __u64 digest_python_frames(struct thread *thread,
                                                  const struct hw_python_layout *layout)
{
    const struct python_walk *last = &thread->last_python_walk;
    /* It starts as 1 if there can be a digest. */
    __u64 digest =
        last->count && thread->python_frames[0].code && last->run_count <= most_runs_in_digest(layout);
#pragma nounroll
    for (__u32 run = 0; run < PYTHON_RUNS && run < last->run_count && digest; run++)
        digest = digest_python_run(HANDLE(thread), run, digest);
    return digest;
}

/* Inside an open call (last_walk.h) the Python frames are those that it began with, unless the interpreter
 * has been entered again. That would have changed the link from the thread state to the frames. */
static __always_inline bool is_python_still_at_open_call(struct thread *thread)
{
    const struct python_walk *last = &thread->last_python_walk;
    __u64 link;
    if (!thread->last_walk.has_reached_open_call || last->seed != thread->walk.seed)
        return false;
    if (last->hash != thread->open_call_python_hash || last->link != thread->open_call_python_link)
        return false;
    return !hw_read_memory(&link, sizeof(link), last->link_at) && link == last->link;
}

/* Returns the frame's address, or 0 if the thread runs no Python. It notes the link on the way. */
static __always_inline __u64 find_innermost_python_frame(struct thread *thread, __u32 setting)
{
    const struct hw_python_layout *layout = python_layout(thread);
    struct python_walk *last = &thread->last_python_walk;
    /* In turn the thread state, the link and the frame. A read that fails leaves 0. */
    __u64 pointer = 0;
    __u64 thread_pointer = arch_thread_pointer(current_task());
    if (!hw_read_memory(&pointer, sizeof(pointer), thread_pointer + hw_python_slot(setting)) && !pointer)
        hw_read_memory(&pointer, sizeof(pointer), thread_pointer + hw_python_other_slot(setting));
    last->link_at = pointer + layout->current_frame;
    if (pointer)
        hw_read_memory(&pointer, sizeof(pointer), last->link_at);
    last->link = pointer;
    if (pointer && layout->in_cframe)
        hw_read_memory(&pointer, sizeof(pointer), pointer + layout->in_cframe - 1);
    return pointer;
}

/* Whether the last walk's frames are still the thread's. */
static __always_inline bool
are_python_frames_unchanged(struct thread *thread, const struct hw_python_layout *layout, __u64 innermost)
{
    const struct python_walk *last = &thread->last_python_walk;
    if (last->runs[0].innermost != innermost || last->seed != thread->walk.seed)
        return false;
    return last->digest && last->digest == digest_python_frames(thread, layout);
}

static __always_inline int repeat_python_walk(struct thread *thread)
{
    thread->python_count = thread->last_python_walk.count;
    thread->python_hash = thread->last_python_walk.hash;
    return 0;
}

/* Sets the thread's python_frames, python_count and python_hash, and overwrites the walk's window. Call
 * forget_python_walk() first. `rounds` is PYTHON_SHORT_WALK or PYTHON_LONG_WALK. The result is always 0.
 *
 * A global function is verified once, and not for each way to it. Otherwise Linux 6.1 would give up. */
__noinline int walk_python(thread_handle given, __u32 setting, __u32 rounds)
{
    struct thread *thread = THREAD_FROM(given);
    __u32 version = hw_python_version(setting);
    if (!thread || version >= HW_PYTHON_VERSIONS)
        return 0;
    thread->python_version = version;
    const struct hw_python_layout *layout = python_layout(thread);
    struct python_walk *last = &thread->last_python_walk;
    /* A walk is repeated only with the same seed, and one of another length must not be. */
    if (last->rounds != rounds)
        last->seed = ~thread->walk.seed;
    if (is_python_still_at_open_call(thread))
        return repeat_python_walk(thread);
    __u64 innermost = find_innermost_python_frame(thread, setting);
    if (!innermost)
        return 0;
    if (are_python_frames_unchanged(thread, layout, innermost))
        return repeat_python_walk(thread);

    thread->walk.window_size = 0;
    thread->scratch[0] = innermost;
    thread->python_hash = thread->walk.seed;
    last->run_count = 0;
    REPEAT(walk_some_python_frames, thread, rounds, PYTHON_LONG_WALK);
    last->rounds = rounds;
    last->hash = thread->python_hash;
    last->seed = thread->walk.seed;
    last->count = thread->python_count;
    last->digest = digest_python_frames(thread, layout);
    return 0;
}

/* Userspace keeps each thread's latest Python frames, since most new stacks differ only in native ones. */
static __always_inline bool has_unsent_python_frames(const struct thread *thread)
{
    return thread->python_hash != thread->sent_python_hash;
}

/* Sends the frames ahead of `stack`, the first record that they belong to. Returns whether they were sent. */
static __always_inline bool send_python_frames(struct thread *thread, struct hw_process *process,
                                               const struct hw_record *stack)
{
    __u64 count = thread->python_count;
    if (count > HW_PYTHON_FRAMES)
        return false;
    thread->python_record = *stack;
    thread->python_record.type = HW_PYTHON_STACK;
    thread->python_record.ticket = 0;
    /* In struct thread the frames lie directly behind this record. */
    __u64 size = sizeof(struct hw_record) + count * sizeof(struct hw_python_frame);
    if (bpf_ringbuf_output(&ring, &thread->python_record, size, BPF_RB_NO_WAKEUP)) {
        count_loss(process);
        return false;
    }
    thread->sent_python_hash = thread->python_hash;
    return true;
}
