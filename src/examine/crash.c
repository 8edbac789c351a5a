#include "examine/crash.h"

#include <signal.h>
#include <string.h>

#include "arch/processor.h"
#include "base/text.h"
#include "examine/heap/heap_exam.h"
#include "examine/stacks/unwind.h"
#include "rules.h"

#define STACK_OVERFLOW_REACH 65536
#define LARGEST_FRAME (1ULL << 30)
#define NULL_REACH 65536
#define MAX_ABORT_MESSAGE 256

/* The caller of the thread's last allocator call, if that call has not returned; otherwise 0. */
static size_t find_caller(const frame_vec *frames, const struct hw_last_call *call)
{
    for (size_t i = 1; i < frames->count; i++)
        if (frames->items[i].sp == call->sp + processor->call_pushes &&
            frames->items[i].ip == call->return_address)
            return i;
    return 0;
}

/* Whether the call's return address is still where it was put, which on arm64 is anywhere in its frame. */
static bool is_under_way(const struct unwinder *unwinder, const struct hw_last_call *call, uint64_t sp)
{
    enum {
        LARGEST_ENTRY_FRAME = 256
    };
    uint64_t top = call->sp + processor->call_pushes, reach = processor_has_link() ? LARGEST_ENTRY_FRAME : 8;
    for (uint64_t at = top - 8; at >= sp && top - at <= reach; at -= 8) {
        uint64_t word = target_word(unwinder->memory, at) & processor->code_address_mask;
        if (word == call->return_address || (!processor_has_link() && hw_is_trampoline(word)))
            return true;
    }
    for (size_t i = 0; processor_has_link() && i < HW_MAX_PENDING; i++)
        if (unwinder->slots[i].sp == call->sp)
            return true;
    return false;
}

/* Without unwind tables we may lose our way inside the allocator. The probe at its entry knows the way out.
 */
static void rejoin_at_last_call(struct unwinder *unwinder, frame_vec *frames, const struct hw_last_call *call)
{
    uint64_t sp = frames->items[0].sp;
    const struct loaded_module *allocator = image_module_at(&unwinder->process->image, call->ip);
    bool is_on_stack = call->sp - sp < HW_MAX_ALLOCATOR_STACK && is_under_way(unwinder, call, sp);
    bool is_unsure = frames->count == 1 || frames->items[1].roles & FRAME_GUESSED;
    if (!is_on_stack || !is_unsure || !allocator || allocator->file != frames->items[0].file ||
        !frame_is_runtime(frames->items))
        return;
    frames->count = 1;
    unwind_push(unwinder->process, frames, call->ip + 1, true);
    unwind_push(unwinder->process, frames, call->return_address, true);
    unwinder->registers[processor->sp] = call->sp + processor->call_pushes;
    unwinder->registers[processor->fp] = call->fp;
    unwinder->known = REGISTER_BIT(processor->sp) | REGISTER_BIT(processor->fp);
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
        if (frame_is_allocator(&frames->items[i]) || frames->items[i].roles & FRAME_THREAD_CLEANUP)
            end = i + 1;
    for (size_t i = 0; i < end; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & (FRAME_SIGNAL | FRAME_THROW) ||
            !(frame_is_runtime(frame) || (frame->file && frame->file->allocator)))
            return false;
    }
    return end;
}

static bool is_allocators_message(const char *text)
{
    static const char *const starts[] = {"free(",     "malloc",        "realloc(", "double free",
                                         "corrupted", "munmap_chunk(", "invalid ", "tcache"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_starts_with(text, starts[i]) && strchr(text, ' '))
            return true;
    return false;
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

    for (uint64_t at = frames->items[0].sp; at < frames->items[0].sp + REACH; at += 8) {
        char text[MAX_ABORT_MESSAGE] = "";
        uint64_t address = target_word(memory, at);
        const struct loaded_module *module = image_module_at(&process->image, address);
        if (module && module->file->binary->variables[VARIABLE_ABORT_MESSAGE])
            elf_file_read(module->file->binary->file, address - module->bias, text, sizeof(text) - 1);
        if (is_allocators_message(text))
            return catalog_add_text(process->examiner->catalog, text_trim(text));
    }
    return 0;
}

/* arm64 changes a word by a load and, a few instructions later, a store. Gives that store, or else the load.
 */
static struct pointer_use find_store_back(struct examined_process *process, const struct walked_frame *frame,
                                          struct pointer_use load)
{
    enum {
        INSTRUCTION_SIZE = 4,
        FARTHEST = 4
    };
    register_set written = load.written;
    for (uint64_t ahead = 1;
         ahead <= FARTHEST && load.base < HW_REGISTERS && !(written & REGISTER_BIT(load.base)); ahead++) {
        struct lead_up lead_up =
            parser_lead_up(process->examiner->modules->parser, module_file_source(frame->file),
                           frame->offset - 1 + ahead * INSTRUCTION_SIZE, false);
        if (lead_up.count <= ahead)
            break;
        struct pointer_use next = lead_up.steps[lead_up.count - 1];
        if (next.writes_memory && next.base == load.base && next.index == load.index &&
            next.displacement == load.displacement)
            return next;
        written |= next.written;
    }
    return load;
}

struct watched_access crash_examine_access(struct examined_process *process, struct target *memory,
                                           const struct hw_crash *state, python_calls calls)
{
    __u64 registers[HW_REGISTERS];
    /* The trap comes after the instruction on x86-64, and before it on arm64. */
    bool is_behind = !processor_has_link();
    memcpy(registers, state->registers, sizeof(registers));
    registers[processor->ip] -= is_behind;
    frame_vec frames = unwind_thread(process, memory, registers, state->slots);
    struct watched_access access = {.stack = frames_to_stack(process->examiner, &frames, calls)};
    while (access.runtime_frames < frames.count && frame_is_runtime(&frames.items[access.runtime_frames]))
        access.runtime_frames++;
    access.is_allocators = access.runtime_frames == frames.count ||
                           is_inside_allocator(process, &frames, find_caller(&frames, &state->last_call));
    struct module_file *file = frames.items[0].file;
    if (!access.is_allocators && file && !file->has_failed_parser) {
        struct lead_up lead_up = parser_lead_up(process->examiner->modules->parser, module_file_source(file),
                                                frames.items[0].offset - !is_behind, is_behind);
        access.is_decoded = lead_up.count;
        access.instruction = lead_up.steps[MAX(lead_up.count, 1) - 1];
        if (!is_behind && access.is_decoded && !access.instruction.writes_memory)
            access.instruction = find_store_back(process, frames.items, access.instruction);
    }
    vec_free(&frames);
    return access;
}

static bool is_all_runtime(const frame_vec *frames)
{
    vec_each(frame, frames)
        if (!frame_is_runtime(frame))
            return false;
    return true;
}

struct crash {
    struct hw_crash state; /* of the fault, if a handler has passed one on */
    frame_vec frames;
    bool is_fault, is_wild_jump;
};

static void unwind_crash(struct examined_process *process, struct target *memory, struct crash *crash)
{
    const struct hw_crash *state = &crash->state;
    crash->is_wild_jump = crash->is_fault &&
                          (state->fault.signal == SIGSEGV ||
                           (state->fault.signal == SIGBUS && state->fault.code == BUS_ADRALN)) &&
                          state->fault.code != SI_KERNEL &&
                          !untagged(state->fault.address - state->registers[processor->ip]);
    vec_free(&crash->frames);
    crash->frames = (crash->is_wild_jump ? unwind_after_wild_jump
                                         : unwind_thread)(process, memory, state->registers, state->slots);
}

/* A handler may print something and then raise a signal, abort or exit. What went wrong is the fault under
 * it. */
static bool find_handled_fault(struct target *memory, const struct crash_moment *moment, struct crash *crash)
{
    vec_each(frame, &crash->frames) {
        uint64_t words[MOST_SIGNAL_FRAME_WORDS];
        struct hw_crash state = crash->state;
        if (!(frame->roles & FRAME_SIGNAL) ||
            !target_read(memory, frame->sp, words, 8UL * processor->signal_frame_words))
            continue;
        registers_from_signal_frame(words, moment->signal, state.registers, &state.fault);
        if (moment->knows_faults)
            state.fault = crash->state.fault.ip == state.fault.ip && crash->state.fault.sp == state.fault.sp
                              ? crash->state.fault
                              : (struct hw_fault){0};
        if (state.fault.signal) {
            crash->state = state;
            return true;
        }
    }
    return false;
}

static enum fault_region classify(const struct examined_process *process, const struct crash *crash,
                                  const struct event *event)
{
    const struct hw_fault *fault = &crash->state.fault;
    uint64_t address = event->crash.fault_address, sp = crash->state.registers[processor->sp];
    if (fault->signal != SIGSEGV && !(fault->signal == SIGBUS && fault->code == SI_KERNEL))
        return REGION_MAPPED;
    if (fault->code == SI_KERNEL)
        return event->flags & CRASH_HAS_ADDRESS && address < processor->user_addresses ? REGION_MAPPED
                                                                                       : REGION_UNMAPPED;
    if (address < NULL_REACH)
        return REGION_NULL;
    /* Above the stack pointer it is in a new frame, unless the stack has been overrun the other way. */
    bool is_in_new_frame =
        address - sp < LARGEST_FRAME && crash->frames.count > 1 && address < crash->frames.items[1].sp;
    if (!crash->is_wild_jump && (sp - address < STACK_OVERFLOW_REACH || is_in_new_frame ||
                                 (address - sp < STACK_OVERFLOW_REACH && crash->frames.count == 1)))
        return REGION_STACK_OVERFLOW;
    if (fault->code != SEGV_MAPERR)
        return REGION_MAPPED;
    return image_unloaded_at(&process->image, address) ? REGION_UNLOADED : REGION_UNMAPPED;
}

static struct heap_fault describe_fault(struct examined_process *process, struct target *memory,
                                        const struct crash *crash, struct event *event)
{
    const struct hw_fault *fault = &crash->state.fault;
    bool is_access = fault->signal == SIGSEGV || fault->signal == SIGBUS,
         has_address = is_access && fault->code != SI_KERNEL;
    struct heap_fault found = {.address = has_address ? fault->address : 0};
    if (is_access)
        found.trail =
            pointer_trail_of(process, memory, &crash->frames, crash->state.registers, crash->is_wild_jump);
    /* An instruction may have two operands in memory. */
    if (has_address && found.trail.is_known && untagged(found.trail.address - fault->address + 64) > 128)
        found.trail = (struct pointer_trail){0};
    if (crash->is_wild_jump)
        found.trail.pointer = fault->address;
    event->crash.signal = fault->signal;
    event->crash.fault_address = has_address ? fault->address : found.trail.address;
    event->flags |= CRASH_FAULT | (fault->is_write || found.trail.is_write ? CRASH_WRITE : 0) |
                    (crash->is_wild_jump ? CRASH_JUMP : 0) |
                    (has_address || found.trail.is_known ? CRASH_HAS_ADDRESS : 0);
    event->crash.region = classify(process, crash, event);
    if (fault->signal == SIGBUS && fault->file_name[0] && fault->file_offset >= fault->file_size) {
        char *name = must_format("%.*s", (int)sizeof(fault->file_name), fault->file_name);
        event->crash.message = catalog_add_text(process->examiner->catalog, name);
        free(name);
    }
    return found;
}

static void examine_heap(struct examined_process *process, struct target *memory, const struct crash *crash,
                         const struct event *event, const struct heap_fault *fault,
                         const struct heap_knowledge *heap, event_vec *events)
{
    struct heap_exam exam = heap_exam_begin(process, heap, memory, event->crash.pointer);
    exam.tid = event->tid;
    exam.thread_pointer = crash->state.thread_pointer;
    exam.is_in_allocator = event->flags & CRASH_IN_ALLOCATOR;
    if (heap_examine_at_crash(&exam, fault, &process->examiner->lifetimes_searched))
        heap_describe_damage(process, &exam, heap_copy_of_victim(&exam), 0, events);
}

event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls,
                        const struct heap_knowledge *heap)
{
    struct crash crash = {.state = *moment->state, .is_fault = moment->is_fault};
    const struct hw_last_call *call = &crash.state.last_call;
    event_vec events = {0};
    unwind_crash(process, memory, &crash);
    if (!crash.is_fault && (crash.is_fault = find_handled_fault(memory, moment, &crash)))
        unwind_crash(process, memory, &crash);
    /* A container's first process is immune to its own SIGABRT, so abort() ends it with a fault. */
    bool is_abort = crash.is_fault && crash.frames.count && crash.frames.items[0].roles & FRAME_ABORT &&
                    (crash.state.fault.code == SI_KERNEL || crash.state.fault.signal == SIGTRAP);
    uint32_t signal = is_abort ? SIGABRT : moment->signal;
    crash.is_fault &= !is_abort;
    if (!crash.is_fault && !signal) {
        vec_free(&crash.frames);
        return events;
    }
    struct unwinder unwinder = {process, memory, crash.state.slots, .may_scan = true, .limit = WHOLE_STACK};
    if (!find_caller(&crash.frames, call))
        rejoin_at_last_call(&unwinder, &crash.frames, call);

    size_t caller = find_caller(&crash.frames, call);
    struct event event = {.type = EVENT_CRASH,
                          .pid = moment->pid,
                          .tid = moment->tid,
                          .flags = signal == SIGABRT || moment->is_fatal ? CRASH_FATAL : 0,
                          .crash.signal = signal,
                          .stack = frames_to_stack(process->examiner, &crash.frames, calls)};
    struct heap_fault fault =
        crash.is_fault ? describe_fault(process, memory, &crash, &event) : (struct heap_fault){0};
    bool has_own_cause = event.crash.region == REGION_STACK_OVERFLOW ||
                         event.crash.region == REGION_UNLOADED || event.crash.message;
    uint32_t message = event.crash.signal != SIGABRT ? 0
                       : memory->is_whole            ? read_abort_message(process, memory)
                                                     : find_abort_message(process, memory, &crash.frames);
    /* A thread's cache is emptied at its exit by code that no program calls, and that may have no name. */
    bool is_in_cleanup = is_all_runtime(&crash.frames) &&
                         is_allocators_message(catalog_text(process->examiner->catalog, message));
    if ((event.crash.signal == SIGABRT || crash.is_fault) && !has_own_cause &&
        (is_in_cleanup || is_inside_allocator(process, &crash.frames, caller))) {
        event.flags |= CRASH_IN_ALLOCATOR;
        event.crash.pointer = caller ? call->pointer : 0;
        event.crash.message = message;
    }
    bool is_bad_access = event.flags & CRASH_FATAL && !has_own_cause &&
                         (event.crash.signal == SIGSEGV || event.crash.signal == SIGBUS) && crash.is_fault;
    if (heap->space && !heap->space->is_heap_broken && (event.flags & CRASH_IN_ALLOCATOR || is_bad_access))
        examine_heap(process, memory, &crash, &event, crash.is_fault ? &fault : NULL, heap, &events);
    vec_push(&events, event);
    vec_free(&crash.frames);
    return events;
}
