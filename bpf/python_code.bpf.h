/* Userspace reads a Python function's name and lines from its code object, which may be freed before it gets
 * there. So a copy goes ahead of the first stack that stands in that code. */
#pragma once

#include "python.bpf.h"

#define MAX_CHUNKS_AN_OBJECT 64
#define WIDEST_CHARACTER 4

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

static __always_inline __u64 code_hash(const struct thread *thread, const struct hw_python_frame *frame)
{
    return hw_mix(hw_mix(thread->walk.seed, frame->code), frame->globals) | 1;
}

LOOP_BODY(send_chunk, thread, thread)
{
    /* Events come first. */
    bool has_room = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 2;
    struct copy_record *copy = has_room ? bpf_ringbuf_reserve(&ring, sizeof(*copy), 0) : NULL;
    __u64 address = (thread->scratch[0] / HW_CHUNK + index) * HW_CHUNK;
    bool is_read = copy && !hw_read_memory(copy->chunk.bytes, HW_CHUNK, address);
    if (copy) {
        copy->record = thread->python_record;
        copy->chunk.address = is_read ? address : 0;
        bpf_ringbuf_submit(copy, BPF_RB_NO_WAKEUP);
    }
    thread->has_uncopied_code |= !is_read;
    return 0;
}

LOOP_BODY(send_part_of_code, thread, thread)
{
    const struct hw_python_layout *layout = python_layout(thread);
    enum code_part part = index;
    __u64 *start = &thread->scratch[0], *size = &thread->scratch[1];
    *start = thread->python_record.address;
    *size = HW_PYTHON_CODE_SIZE;
    if (part != CODE_OBJECT) {
        __u8 field = part == CODE_NAME ? layout->name : part == CODE_FILE ? layout->file : layout->line_table;
        hw_read_memory(start, 8, *start + field);
        hw_read_memory(size, 8, *start + layout->longer_header + HW_PYTHON_LENGTH_AT);
        *size = HW_PYTHON_HEAD_SIZE + *size * (part == CODE_LINES ? 1 : WIDEST_CHARACTER);
    }
    __u64 chunks = (*start % HW_CHUNK + *size + HW_CHUNK - 1) / HW_CHUNK;
    if (*size > MAX_CHUNKS_AN_OBJECT * HW_CHUNK)
        thread->has_uncopied_code = true;
    else
        REPEAT(send_chunk, thread, chunks, MAX_CHUNKS_AN_OBJECT + 1);
    return 0;
}

LOOP_BODY(send_code_if_new, thread, thread)
{
    struct hw_record *record = &thread->python_record;
    const struct hw_python_frame *frame = &thread->python_frames[index % HW_PYTHON_FRAMES];
    if (!frame->code || is_known(code_hash(thread, frame)))
        return 0;
    *record = thread->record;
    record->type = HW_COPY;
    record->ticket = 0;
    record->address = frame->code;
    record->size = frame->globals;
    REPEAT(send_part_of_code, thread, CODE_PARTS, CODE_PARTS);
    record->type = HW_PYTHON_CODE;
    if (!bpf_ringbuf_output(&ring, record, sizeof(*record), BPF_RB_NO_WAKEUP))
        mark_known(code_hash(thread, frame));
    return 0;
}

/* For the frames that belong to the thread's record. Returns whether userspace must read some of it from the
 * process. A global function, so that the verifier goes through it once. */
__noinline int send_new_python_code(thread_handle given)
{
    struct thread *thread = THREAD_FROM(given);
    __u32 first = 0;
    if (!thread)
        return false;
#pragma nounroll
    for (; first < HW_PYTHON_FRAMES && first < thread->python_count; first++) {
        const struct hw_python_frame *frame = &thread->python_frames[first];
        if (frame->code && !is_known(code_hash(thread, frame)))
            break;
    }
    thread->has_uncopied_code = false;
    if (first < thread->python_count)
        REPEAT(send_code_if_new, thread, thread->python_count, HW_PYTHON_FRAMES);
    return thread->has_uncopied_code;
}
