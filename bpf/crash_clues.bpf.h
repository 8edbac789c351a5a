/* Copies of the memory that explains a death, for a process that will be gone before userspace can look:
 * the thread's Python frames, and at an abort its exception or its message.
 *
 * Nothing need be known of the process. These functions follow whatever looks like such a thing, and send the
 * chunks on the way as HW_CLUE records, ahead of the HW_CRASH. Userspace then reads those as it
 * would read the process, and decides what they are. So a wrong guess here costs only room in the ring.
 *
 * The functions are global and take only numbers, so that the verifier goes through each once. `ids` is the
 * process's id in the high half, and the thread's in the low one. */
#pragma once

#include "crash_copy.bpf.h"
#include "exceptions.h"
#include "freed.h"
#include "python_code.bpf.h"

#define MAX_CLUE_CHUNKS 16
#define CLUE_TEXT_SIZE 1000
#define LARGEST_MESSAGE_MAPPING 65536
/* A thread's Python state is sought within so many bytes on either side of its thread pointer. */
#define PYTHON_STATE_REACH 2048
#define THREAD_WORDS_SEARCHED (PYTHON_STATE_REACH / HW_WORD)
#define CLUE_PYTHON_FRAMES 64
#define PYTHON_STATE_SIZE 256
#define PYTHON_INTERPRETER_AT 16 /* in a thread's state, in every version */
#define PYTHON_TYPE_AT 8
#define PYTHON_TYPE_NAME_AT 24
/* "code" and its terminator, as the low bytes of a word. */
#define NAME_OF_CODE_TYPE 0x0065646f63ULL
#define NAME_OF_CODE_TYPE_MASK 0xffffffffffULL
/* No memory lies below this address. */
#define LOWEST_POINTER 65536

/* Returns 0 where nothing can be read. */
static __always_inline __u64 clue_word(__u64 address)
{
    __u64 word = 0;
    if (address >= LOWEST_POINTER)
        hw_read_memory(&word, sizeof(word), address);
    return word;
}

__noinline int send_clue_chunk(__u64 ids, __u64 address)
{
    /* The crash's own record must still fit. */
    bool has_room = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 4 * 3;
    struct copy_record *copy = has_room ? bpf_ringbuf_reserve(&ring, sizeof(*copy), 0) : NULL;
    if (!copy)
        return 0;
    __builtin_memset(&copy->record, 0, sizeof(copy->record));
    copy->record.type = HW_CLUE;
    copy->record.pid = ids >> 32;
    copy->record.tid = ids;
    copy->record.time = bpf_ktime_get_ns();
    copy->chunk.address = address;
    if (hw_read_memory(copy->chunk.bytes, HW_CHUNK, address))
        bpf_ringbuf_discard(copy, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(copy, BPF_RB_NO_WAKEUP);
    return 0;
}

__noinline int send_clue(__u64 ids, __u64 start, __u64 size)
{
    if (start < LOWEST_POINTER)
        return 0;
    __u64 first = start / HW_CHUNK * HW_CHUNK;
#pragma nounroll
    for (__u64 i = 0; i < MAX_CLUE_CHUNKS && first + i * HW_CHUNK < start + size; i++)
        send_clue_chunk(ids, first + i * HW_CHUNK);
    return 0;
}

/* Python. */

static __always_inline const struct hw_python_layout *clue_layout(__u64 version)
{
    barrier_var(version);
    return &hw_python_layouts[version < HW_PYTHON_VERSIONS ? version : 0];
}

static __always_inline __u64 innermost_frame_of(const struct hw_python_layout *layout, __u64 state)
{
    __u64 link = clue_word(state + layout->current_frame);
    return layout->in_cframe ? clue_word(link + layout->in_cframe - 1) : link;
}

static __always_inline __u64 code_of_frame(const struct hw_python_layout *layout, __u64 frame)
{
    return clue_word(frame + layout->code) & ~HW_PYTHON_REFERENCE_TAGS;
}

static __always_inline bool is_code_object(const struct hw_python_layout *layout, __u64 object)
{
    __u64 type = clue_word(object + layout->longer_header + PYTHON_TYPE_AT);
    __u64 name = clue_word(type + layout->longer_header + PYTHON_TYPE_NAME_AT);
    return (clue_word(name) & NAME_OF_CODE_TYPE_MASK) == NAME_OF_CODE_TYPE;
}

/* Whether the address leads to a code object, if it is taken for a thread's state of that version. */
__noinline int leads_to_python_code(__u64 state, __u64 version)
{
    const struct hw_python_layout *layout = clue_layout(version);
    return is_code_object(layout, code_of_frame(layout, innermost_frame_of(layout, state)));
}

/* Returns a version plus one, or 0 if the word at `slot` is no thread's state. Versions that agree in where
 * their pointers are need not be told apart. */
__noinline int guess_python_version(__u64 slot)
{
    __u64 state = clue_word(slot);
    if (state % HW_WORD || !clue_word(state + PYTHON_INTERPRETER_AT))
        return 0;
#pragma nounroll
    for (__u64 version = 0; version < HW_PYTHON_VERSIONS; version++)
        if (leads_to_python_code(state, version))
            return version + 1;
    return 0;
}

__noinline int send_python_code_clue(__u64 ids, __u64 code, __u64 version)
{
    const struct hw_python_layout *layout = clue_layout(version);
    send_clue(ids, code, HW_PYTHON_CODE_SIZE);
#pragma nounroll
    for (int part = CODE_NAME; part < CODE_PARTS; part++) {
        __u64 object = clue_word(code + field_of_part(layout, part));
        __u64 length = clue_word(object + layout->longer_header + HW_PYTHON_LENGTH_AT);
        __u64 item_size = part == CODE_LINES ? 1 : WIDEST_CHARACTER;
        send_clue(ids, object, layout->longer_header + HW_PYTHON_HEAD_SIZE + length * item_size);
    }
    return 0;
}

__noinline int send_python_frame_clue(__u64 ids, __u64 frame, __u64 version)
{
    const struct hw_python_layout *layout = clue_layout(version);
    __u64 code = code_of_frame(layout, frame);
    send_clue(ids, frame, HW_PYTHON_FRAME_SIZE);
    /* A shim has None there. */
    if (is_code_object(layout, code))
        send_python_code_clue(ids, code, version);
    return 0;
}

__noinline int send_python_state_clue(__u64 ids, __u64 state, __u64 version)
{
    const struct hw_python_layout *layout = clue_layout(version);
    send_clue(ids, state, PYTHON_STATE_SIZE);
    send_clue(ids, clue_word(state + layout->current_frame), HW_PYTHON_FRAME_SIZE);
    __u64 frame = innermost_frame_of(layout, state);
    __u64 previous_at = layout->previous;
#pragma nounroll
    for (int i = 0; i < CLUE_PYTHON_FRAMES; i++) {
        if (!frame)
            break;
        send_python_frame_clue(ids, frame, version);
        hw_read_memory(&frame, sizeof(frame), frame + previous_at);
    }
    return 0;
}

/* The search goes outwards from the thread pointer, on both sides in turn. */
__noinline int send_python_clues(__u64 ids, __u64 thread_pointer)
{
#pragma nounroll
    for (__u64 distance = 0; distance < THREAD_WORDS_SEARCHED; distance++) {
        __u64 slot = thread_pointer + distance * HW_WORD;
        int version = guess_python_version(slot);
        if (!version) {
            slot = thread_pointer - (distance + 1) * HW_WORD;
            version = guess_python_version(slot);
        }
        if (version) {
            send_clue(ids, thread_pointer - PYTHON_STATE_REACH, 2 * PYTHON_STATE_REACH);
            return send_python_state_clue(ids, clue_word(slot), version - 1) != 0;
        }
    }
    return 0;
}

/* Aborts. */

/* Returns whether a live exception has its unwind header there. */
__noinline int send_exception_clue(__u64 ids, __u64 header)
{
    __u64 class = clue_word(header);
    if (!hw_is_exception_class(class))
        return 0;
    if (class & HW_DEPENDENT_EXCEPTION) {
        send_clue(ids, header - HW_EXCEPTION_BLOCK_BEFORE, HW_EXCEPTION_BLOCK_BEFORE + HW_WORD);
        header = clue_word(header - hw_primary_before(class)) - HW_EXCEPTION_OBJECT_AT;
    }
    if (!hw_is_live_count(clue_word(header - hw_references_before(clue_word(header)))))
        return 0;
    __u64 object = header + HW_EXCEPTION_OBJECT_AT;
    send_clue(ids, header - HW_EXCEPTION_BLOCK_BEFORE,
              HW_EXCEPTION_BLOCK_BEFORE + HW_EXCEPTION_OBJECT_AT + HW_EXCEPTION_MEMBERS * HW_WORD);
    send_clue(ids, clue_word(header - HW_EXCEPTION_TYPE_BEFORE), 2 * HW_WORD);
#pragma nounroll
    for (__u64 i = 0; i < HW_EXCEPTION_MEMBERS; i++)
        send_clue(ids, clue_word(object + i * HW_WORD), CLUE_TEXT_SIZE);
    return 1;
}

/* `word` may point at the unwind header, or at either runtime's own. */
__noinline int send_exception_near(__u64 ids, __u64 word)
{
    if (word % HW_WORD)
        return 0;
    return send_exception_clue(ids, word) || send_exception_clue(ids, word + HW_GNU_HEADER_BEFORE) ||
           send_exception_clue(ids, word + HW_LLVM_HEADER_BEFORE);
}

/* Userspace searches in the same order, and takes the first too. */
__noinline int send_first_exception(__u64 ids, __u64 registers, __u64 sp)
{
#pragma nounroll
    for (__u64 i = 0; i < ARCH_GENERAL_REGISTERS; i++)
        if (send_exception_near(ids, kernel_word(registers + i * HW_WORD)))
            return 0;
#pragma nounroll
    for (__u64 i = 0; i < HW_ABORT_STACK_WORDS; i++) {
        /* The test in clue_word() would give the verifier another path in each round. */
        __u64 word;
        hw_read_memory(&word, sizeof(word), sp + i * HW_WORD);
        if (send_exception_near(ids, word))
            return 0;
    }
    return 0;
}

/* `word` is from a register or the stack, and `next` follows it there. */
__noinline int send_text_at_word(__u64 ids, __u64 word, __u64 next)
{
    /* Rust has a string as a pointer and a length. */
    if (next && next <= CLUE_TEXT_SIZE)
        send_clue(ids, word, next);
    /* glibc's message has a mapping of its own, which starts with its size. */
    __u32 size = word % HW_PAGE ? 0 : clue_word(word);
    if (size && size % HW_PAGE == 0 && size <= LARGEST_MESSAGE_MAPPING)
        send_clue(ids, word, CLUE_TEXT_SIZE);
    return 0;
}

__noinline int send_abort_texts(__u64 ids, __u64 registers, __u64 sp)
{
#pragma nounroll
    for (__u64 i = 0; i < ARCH_GENERAL_REGISTERS; i++)
        send_text_at_word(ids, kernel_word(registers + i * HW_WORD), 0);
#pragma nounroll
    for (__u64 i = 0; i < HW_ABORT_STACK_WORDS; i++) {
        __u64 words[2];
        hw_read_memory(words, sizeof(words), sp + i * HW_WORD);
        send_text_at_word(ids, words[0], words[1]);
    }
    return 0;
}

/* To be called just before an HW_CRASH is sent with copies. `knows_python` says that BPF can walk the
 * thread's Python frames. */
static __always_inline void send_crash_clues(const struct hw_record *crash, bool knows_python)
{
    struct task_struct *task = current_task();
    const struct pt_regs *registers = registers_of(task);
    __u64 ids = (__u64)crash->pid << 32 | crash->tid;
    if (crash->flags & HW_WHOLE_COPY)
        return;
    if (!knows_python)
        send_python_clues(ids, arch_thread_pointer(task));
    if (crash->crash.signal == SIGABRT) {
        send_first_exception(ids, number_of(registers), arch_sp(registers));
        send_abort_texts(ids, number_of(registers), arch_sp(registers));
    }
}
