#include "capture/death.h"

#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "capture/guard.h"
#include "capture/heap_exam.h"
#include "capture/unwind.h"

#define STACK_OVERFLOW_REACH 65536
#define MAX_LAST_WORDS 256

/* The caller of the thread's last allocator call, if that call has not returned; otherwise 0. */
static size_t find_caller(const frame_vec *frames, const struct hw_last_call *call)
{
    for (size_t i = 1; i < frames->count; i++)
        if (frames->items[i].sp == call->sp + 8 && frames->items[i].ip == call->return_address)
            return i;
    return 0;
}

/* Without unwind tables we may lose our way inside the allocator. The probe at its entry knows the way out.
 */
static void rejoin_at_last_call(struct unwinder *unwinder, frame_vec *frames, const struct hw_last_call *call)
{
    uint64_t sp = frames->items[0].sp, word = target_word(unwinder->memory, call->sp);
    const struct loaded_module *allocator = tracee_module_at(unwinder->tracee, call->ip);
    bool is_on_stack =
        call->sp - sp < HW_MAX_ALLOCATOR_STACK && (word == call->return_address || hw_is_trampoline(word));
    bool is_unsure = frames->count == 1 || frames->items[1].roles & FRAME_GUESSED;
    if (!is_on_stack || !is_unsure || !allocator || allocator->file != frames->items[0].file ||
        !frame_is_runtime(frames->items))
        return;
    frames->count = 1;
    unwind_push(unwinder->capture, unwinder->tracee, frames, call->ip + 1, true);
    unwind_push(unwinder->capture, unwinder->tracee, frames, call->return_address, true);
    unwinder->registers[HW_RSP] = call->sp + 8;
    unwinder->registers[HW_RBP] = call->bp;
    unwinder->known = 1U << HW_RSP | 1U << HW_RBP;
    unwind_on(unwinder, frames);
}

/* With no probe to say so, and no name for the allocator's inner functions: did the program call it? */
static size_t find_caller_by_its_call(const frame_vec *frames)
{
    size_t first = 0;
    bool is_direct;
    while (first < frames->count && frame_is_runtime(&frames->items[first]))
        first++;
    const struct walked_frame *frame = first && first < frames->count ? &frames->items[first] : NULL;
    const struct callee *callee =
        frame && frame->file ? binary_callee_before(frame->file->binary, frame->offset, &is_direct) : NULL;
    return callee && callee->use.api == API_MALLOC ? first : 0;
}

/* A new-handler, an uncaught bad_alloc or a signal handler may die with the allocator below it. */
static bool is_inside_allocator(const frame_vec *frames, size_t caller)
{
    size_t end = caller ? caller : find_caller_by_its_call(frames);
    for (size_t i = 0; !end && i < frames->count; i++)
        if (frame_is_allocator(&frames->items[i]))
            end = i + 1;
    for (size_t i = 0; i < end; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & (FRAME_SIGNAL | FRAME_THROW) ||
            !(frame_is_runtime(frame) || (frame->file && frame->file->allocator)))
            return false;
    }
    return end;
}

/* glibc keeps the message that it printed: a length, then the text. */
static uint32_t read_last_words(struct capture *capture, const struct tracee *tracee,
                                struct target_memory *memory)
{
    char text[MAX_LAST_WORDS] = "";
    uint64_t message = target_word(memory, tracee_variable(tracee, VARIABLE_ABORT_MESSAGE));
    if (message)
        target_string(memory, message + sizeof(uint32_t), text, sizeof(text));
    return catalog_add_text(capture->catalog, text_trim(text));
}

/* With only a copy of the stack: the function that printed the message still has a pointer to it there. */
static uint32_t find_last_words(struct capture *capture, struct tracee *tracee, struct target_memory *memory,
                                const frame_vec *frames)
{
    enum {
        REACH = 2048
    };
    static const char *const starts[] = {"free(",     "malloc",        "realloc(", "double free",
                                         "corrupted", "munmap_chunk(", "invalid "};
    for (uint64_t at = frames->items[0].sp; at < frames->items[0].sp + REACH; at += 8) {
        char text[MAX_LAST_WORDS] = "";
        uint64_t address = target_word(memory, at);
        const struct loaded_module *module = tracee_module_at(tracee, address);
        if (module && module->file->binary->variables[VARIABLE_ABORT_MESSAGE])
            elf_file_read(module->file->binary->file, address - module->bias, text, sizeof(text) - 1);
        for (size_t i = 0; i < COUNT_OF(starts); i++)
            if (text_starts_with(text, starts[i]) && strchr(text, ' '))
                return catalog_add_text(capture->catalog, text_trim(text));
    }
    return 0;
}

static python_calls read_python(struct capture *capture, struct tracee *tracee,
                                const struct hw_record *record, struct target_memory *memory)
{
    if (!record->ticket)
        return interpreter_take_calls(tracee, record->tid);
    interpreter_setting(capture, tracee);
    return interpreter_read_calls(capture, tracee, memory,
                                  ((const struct hw_death *)(record + 1))->thread_pointer);
}

struct target_memory memory_of_record(const struct hw_record *record, size_t size)
{
    const struct hw_death *death = (const struct hw_death *)(record + 1);
    return (struct target_memory){
        .tid = record->ticket ? record->tid : 0,
        .copies = (const struct hw_chunk *)(death + 1),
        .copy_count = (size - sizeof(*record) - sizeof(*death)) / sizeof(struct hw_chunk),
    };
}

void handle_write(struct capture *capture, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    const struct hw_death *moment = (const struct hw_death *)(record + 1);
    struct target_memory memory = memory_of_record(record, size);
    __u64 registers[HW_REGISTERS];
    /* The trap comes after the instruction that wrote. */
    memcpy(registers, moment->registers, sizeof(registers));
    registers[HW_RIP]--;
    frame_vec frames = unwind_thread(capture, tracee, &memory, registers, moment->slots);
    uint32_t stack = frames_to_stack(capture, &frames, interpreter_take_calls(tracee, record->tid));
    const struct watchpoint *watchpoint = guard_confirm_write(tracee, record);
    if (watchpoint && !is_inside_allocator(&frames, find_caller(&frames, &moment->last_call))) {
        capture_emit(capture, (struct event){.type = EVENT_STRAY_WRITE,
                                             .pid = record->pid,
                                             .tid = record->tid,
                                             .stack = stack,
                                             .address = watchpoint->end,
                                             .extra = watchpoint->block});
        /* Each hit copies a stack, and one has said it all. */
        guard_disarm(tracee, watchpoint->block);
    }
    vec_free(&frames);
}

void handle_death(struct capture *capture, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    const struct hw_death *death = (const struct hw_death *)(record + 1);
    struct target_memory memory = memory_of_record(record, size);
    frame_vec frames = unwind_thread(capture, tracee, &memory, death->registers, death->slots);
    struct unwinder unwinder = {capture,      tracee,           &memory,
                                death->slots, .may_scan = true, .limit = WHOLE_STACK};
    if (!find_caller(&frames, &death->last_call))
        rejoin_at_last_call(&unwinder, &frames, &death->last_call);

    size_t caller = find_caller(&frames, &death->last_call);
    bool is_own_doing = record->size == SIGABRT || record->flags & HW_FAULT;
    bool is_stack_overflow =
        record->address - death->registers[HW_RSP] + STACK_OVERFLOW_REACH < 2 * STACK_OVERFLOW_REACH;
    struct event event = {
        .type = EVENT_DEATH,
        .pid = record->pid,
        .tid = record->tid,
        .size = record->size,
        .stack = frames_to_stack(capture, &frames, read_python(capture, tracee, record, &memory))};
    if (record->size == SIGABRT || record->flags & HW_FATAL)
        event.flags |= DEATH_FATAL;
    if (is_own_doing && !is_stack_overflow && is_inside_allocator(&frames, caller)) {
        event.flags |= DEATH_IN_ALLOCATOR;
        event.address = caller ? death->last_call.pointer : 0;
        if (record->size == SIGABRT)
            event.text = record->ticket ? read_last_words(capture, tracee, &memory)
                                        : find_last_words(capture, tracee, &memory, &frames);
        examine_at_death(capture, record, &memory, event.address);
    }
    capture_answer(capture, record, 0);
    capture_emit(capture, event);
    vec_free(&frames);
    target_memory_free(&memory);
}
