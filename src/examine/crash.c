#include "examine/crash.h"

#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "examine/heap_exam.h"
#include "examine/unwind.h"
#include "rules.h"

#define STACK_OVERFLOW_REACH 65536
#define MAX_ABORT_MESSAGE 256

/* The caller of the thread's last allocator call, if that call has not returned; otherwise 0. */
static size_t find_caller(const frame_vec *frames, const struct hw_last_call *call)
{
    for (size_t i = 1; i < frames->count; i++)
        if (frames->items[i].sp == call->sp + HW_CALL_PUSHES && frames->items[i].ip == call->return_address)
            return i;
    return 0;
}

/* Without unwind tables we may lose our way inside the allocator. The probe at its entry knows the way out.
 */
static void rejoin_at_last_call(struct unwinder *unwinder, frame_vec *frames, const struct hw_last_call *call)
{
    uint64_t sp = frames->items[0].sp, word = target_word(unwinder->memory, call->sp);
    const struct loaded_module *allocator = image_module_at(&unwinder->process->image, call->ip);
    bool is_on_stack =
        call->sp - sp < HW_MAX_ALLOCATOR_STACK && (word == call->return_address || hw_is_trampoline(word));
    bool is_unsure = frames->count == 1 || frames->items[1].roles & FRAME_GUESSED;
    if (!is_on_stack || !is_unsure || !allocator || allocator->file != frames->items[0].file ||
        !frame_is_runtime(frames->items))
        return;
    frames->count = 1;
    unwind_push(unwinder->process, frames, call->ip + 1, true);
    unwind_push(unwinder->process, frames, call->return_address, true);
    unwinder->registers[HW_SP] = call->sp + HW_CALL_PUSHES;
    unwinder->registers[HW_FP] = call->fp;
    unwinder->known = REGISTER_BIT(HW_SP) | REGISTER_BIT(HW_FP);
    unwind_on(unwinder, frames);
}

/* With no probe to say so, and no name for the allocator's inner functions: did the program call it? */
static size_t find_caller_by_its_call(const struct examined_process *process, const frame_vec *frames)
{
    size_t first = 0;
    while (first < frames->count && frame_is_runtime(&frames->items[first]))
        first++;
    const struct walked_frame *frame = first && first < frames->count ? &frames->items[first] : NULL;
    return frame && frame->file &&
                   code_point_with_callee(process->examiner->modules, frame->file, frame->offset)
                       ->calls_malloc_family
               ? first
               : 0;
}

/* A new-handler, an uncaught bad_alloc or a signal handler may die with the allocator below it. */
static bool is_inside_allocator(const struct examined_process *process, const frame_vec *frames,
                                size_t caller)
{
    size_t end = caller ? caller : find_caller_by_its_call(process, frames);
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
static uint32_t read_abort_message(struct examined_process *process, struct target *memory)
{
    char text[MAX_ABORT_MESSAGE] = "";
    uint64_t message = target_word(memory, image_variable(&process->image, VARIABLE_ABORT_MESSAGE));
    if (message)
        target_string(memory, message + sizeof(uint32_t), text, sizeof(text));
    return catalog_add_text(process->examiner->catalog, text_trim(text));
}

/* With only a copy of the stack: the function that printed the message still has a pointer to it there. */
static uint32_t find_abort_message(struct examined_process *process, struct target *memory,
                                   const frame_vec *frames)
{
    enum {
        REACH = 2048
    };
    static const char *const starts[] = {"free(",     "malloc",        "realloc(", "double free",
                                         "corrupted", "munmap_chunk(", "invalid "};
    for (uint64_t at = frames->items[0].sp; at < frames->items[0].sp + REACH; at += 8) {
        char text[MAX_ABORT_MESSAGE] = "";
        uint64_t address = target_word(memory, at);
        const struct loaded_module *module = image_module_at(&process->image, address);
        if (module && module->file->binary->variables[VARIABLE_ABORT_MESSAGE])
            elf_file_read(module->file->binary->file, address - module->bias, text, sizeof(text) - 1);
        for (size_t i = 0; i < COUNT_OF(starts); i++)
            if (text_starts_with(text, starts[i]) && strchr(text, ' '))
                return catalog_add_text(process->examiner->catalog, text_trim(text));
    }
    return 0;
}

uint32_t crash_writer_stack(struct examined_process *process, struct target *memory,
                            const struct hw_crash *state, python_calls calls, bool *is_allocators)
{
    __u64 registers[HW_REGISTERS];
    /* The trap comes after the instruction that wrote. */
    memcpy(registers, state->registers, sizeof(registers));
    registers[HW_IP]--;
    frame_vec frames = unwind_thread(process, memory, registers, state->slots);
    uint32_t stack = frames_to_stack(process->examiner, &frames, calls);
    *is_allocators = is_inside_allocator(process, &frames, find_caller(&frames, &state->last_call));
    vec_free(&frames);
    return stack;
}

event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls, const struct space *space)
{
    const struct hw_crash *crash = moment->state;
    frame_vec frames = unwind_thread(process, memory, crash->registers, crash->slots);
    struct unwinder unwinder = {process, memory, crash->slots, .may_scan = true, .limit = WHOLE_STACK};
    if (!find_caller(&frames, &crash->last_call))
        rejoin_at_last_call(&unwinder, &frames, &crash->last_call);

    size_t caller = find_caller(&frames, &crash->last_call);
    bool is_own_doing = moment->signal == SIGABRT || moment->is_fault;
    bool is_stack_overflow =
        moment->fault_address - crash->registers[HW_SP] + STACK_OVERFLOW_REACH < 2 * STACK_OVERFLOW_REACH;
    event_vec events = {0};
    struct event damage, event = {.type = EVENT_CRASH,
                                  .crash.signal = moment->signal,
                                  .stack = frames_to_stack(process->examiner, &frames, calls)};
    if (moment->signal == SIGABRT || moment->is_fatal)
        event.flags |= CRASH_FATAL;
    if (is_own_doing && !is_stack_overflow && is_inside_allocator(process, &frames, caller)) {
        event.flags |= CRASH_IN_ALLOCATOR;
        event.crash.pointer = caller ? crash->last_call.pointer : 0;
        if (moment->signal == SIGABRT)
            event.crash.abort_message = memory->is_whole ? read_abort_message(process, memory)
                                                         : find_abort_message(process, memory, &frames);
        if (space &&
            heap_examine_at_crash(process->examiner->catalog, space, memory, event.crash.pointer, &damage))
            vec_push(&events, damage);
    }
    vec_push(&events, event);
    vec_each(found, &events) {
        found->pid = moment->pid;
        found->tid = moment->tid;
    }
    vec_free(&frames);
    return events;
}
