/* Sending copies of Python's code objects.
 *
 * Userspace reads a function's name and lines from its code object, which may be freed before userspace gets
 * there. So a copy goes ahead of the first stack that has a frame of that code. It is sent as HW_COPY
 * records, each with one aligned chunk of memory, and then one HW_PYTHON_CODE record that names the code.
 *
 * Three nested loops do that: over the frames, over the parts of a frame's code, and over the chunks of a
 * part. They pass their state through the thread's `python_record` and `scratch`. */
#pragma once

#include "python.bpf.h"

#define MAX_CHUNKS_PER_OBJECT 64
/* In bytes. We do not read how wide a string's characters are, and so allow for the widest. */
#define WIDEST_CHARACTER 4

/* The objects that are copied: the code object, and three that it points at. */
enum code_part {
    CODE_OBJECT,
    CODE_NAME,
    CODE_FILE,
    CODE_LINES,
    CODE_PARTS,
};

struct copy_record {
    struct hw_record record;
    struct hw_chunk chunk;
};

/* What a frame's code goes by in the table of known stacks. It is never 0. */
static __always_inline __u64 code_hash(const struct thread *thread, const struct hw_python_frame *frame)
{
    return hw_mix(hw_mix(thread->walk.seed, frame->code), frame->globals) | 1;
}

/* Sends chunk number `index` of the object whose address is in scratch[0]. */
LOOP_BODY(send_chunk, thread, thread)
{
    /* A copy must not take the room that events need. */
    bool has_room = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 2;
    struct copy_record *copy = has_room ? bpf_ringbuf_reserve(&ring, sizeof(*copy), 0) : NULL;
    __u64 first_chunk = thread->scratch[0] / HW_CHUNK;
    __u64 address = (first_chunk + index) * HW_CHUNK;
    bool is_read = copy && !hw_read_memory(copy->chunk.bytes, HW_CHUNK, address);
    if (copy) {
        copy->record = thread->python_record;
        copy->chunk.address = is_read ? address : 0;
        bpf_ringbuf_submit(copy, BPF_RB_NO_WAKEUP);
    }
    thread->has_uncopied_code |= !is_read;
    return LOOP_CONTINUE;
}

/* Where a code object points at one of its other parts. */
static __always_inline __u8 field_of_part(const struct hw_python_layout *layout, enum code_part part)
{
    if (part == CODE_NAME)
        return layout->name;
    if (part == CODE_FILE)
        return layout->file;
    return layout->line_table;
}

/* Sends part number `index` of the code object that python_record names. */
LOOP_BODY(send_part_of_code, thread, thread)
{
    const struct hw_python_layout *layout = python_layout(thread);
    enum code_part part = index;
    __u64 *start = &thread->scratch[0];
    __u64 *size = &thread->scratch[1];
    *start = thread->python_record.python_code.address;
    *size = HW_PYTHON_CODE_SIZE;
    if (part != CODE_OBJECT) {
        __u8 field = field_of_part(layout, part);
        hw_read_memory(start, sizeof(*start), *start + field);
        hw_read_memory(size, sizeof(*size), *start + layout->longer_header + HW_PYTHON_LENGTH_AT);
        __u64 length = *size;
        __u64 item_size = part == CODE_LINES ? 1 : WIDEST_CHARACTER;
        *size = HW_PYTHON_HEAD_SIZE + length * item_size;
    }
    __u64 bytes_from_chunk_start = *start % HW_CHUNK + *size;
    __u64 chunks = (bytes_from_chunk_start + HW_CHUNK - 1) / HW_CHUNK;
    if (*size > MAX_CHUNKS_PER_OBJECT * HW_CHUNK)
        thread->has_uncopied_code = true;
    else
        REPEAT(send_chunk, thread, chunks, MAX_CHUNKS_PER_OBJECT + 1);
    return LOOP_CONTINUE;
}

/* Sends the code of frame number `index`, unless userspace has it. */
LOOP_BODY(send_code_if_new, thread, thread)
{
    struct hw_record *record = &thread->python_record;
    const struct hw_python_frame *frame = &thread->python_frames[index % HW_PYTHON_FRAMES];
    if (!frame->code || is_known(code_hash(thread, frame)))
        return LOOP_CONTINUE;
    *record = thread->record;
    record->type = HW_COPY;
    record->ticket = 0;
    record->python_code.address = frame->code;
    record->python_code.globals = frame->globals;
    REPEAT(send_part_of_code, thread, CODE_PARTS, CODE_PARTS);
    record->type = HW_PYTHON_CODE;
    if (!bpf_ringbuf_output(&ring, record, sizeof(*record), BPF_RB_NO_WAKEUP))
        mark_known(code_hash(thread, frame));
    return LOOP_CONTINUE;
}

/* Sends the code that is new among the thread's Python frames. Returns whether some could not be copied, so
 * that userspace must read it from the process. It is global, so that the verifier goes through it once. */
__noinline int send_new_python_code(thread_handle given)
{
    struct thread *thread = THREAD_FROM(given);
    __u32 first_new = 0;
    if (!thread)
        return false;
    /* Mostly all is known, and this plain loop finds that out faster than the one below. */
#pragma nounroll
    for (; first_new < HW_PYTHON_FRAMES && first_new < thread->python_count; first_new++) {
        const struct hw_python_frame *frame = &thread->python_frames[first_new];
        if (frame->code && !is_known(code_hash(thread, frame)))
            break;
    }
    thread->has_uncopied_code = false;
    if (first_new < thread->python_count)
        REPEAT(send_code_if_new, thread, thread->python_count, HW_PYTHON_FRAMES);
    return thread->has_uncopied_code;
}
