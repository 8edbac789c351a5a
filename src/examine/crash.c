#include "examine/crash.h"

#include <signal.h>
#include <string.h>

#include "arch/processor.h"
#include "base/text.h"
#include "examine/deaths/bad_instruction.h"
#include "examine/deaths/related_threads.h"
#include "examine/deaths/symbol_clash.h"
#include "examine/deaths/wrapped_index.h"
#include "examine/stacks/allocator_frames.h"

/* A fault below this address is taken for the use of a null pointer. */
#define NULL_REACH 65536
/* A fault this near to the stack pointer is taken for a stack overflow. */
#define STACK_OVERFLOW_REACH 65536
#define LARGEST_FRAME (1ULL << 30)
/* An access may fault this far from the address in its operand, because it may be that wide. */
#define WIDEST_ACCESS 64
#define MAX_ABORT_MESSAGE 256
/* So many bytes of the stack are searched for a pointer to the abort message. */
#define ABORT_MESSAGE_REACH 2048

struct crash {
    struct examined_process *process;
    struct target *memory;
    const struct crash_moment *moment;
    struct hw_crash state; /* the moment's, or that of the fault whose handler the thread is in */
    frame_vec frames;      /* unwound from that state */
    bool is_fault, is_wild_jump;
    struct event event; /* the EVENT_CRASH that is being filled in */
};

static bool is_access_signal(uint32_t signal)
{
    return signal == SIGSEGV || signal == SIGBUS;
}

/* The kernel gives the code SI_KERNEL, and no address, for a general protection fault. On x86-64 that is what
 * a pointer with garbage in its top bits causes. */
static bool has_fault_address(const struct hw_fault *fault)
{
    return is_access_signal(fault->signal) && fault->code != SI_KERNEL;
}

/* Finding the state in which the thread went wrong. */

static bool is_fetch_fault(const struct hw_crash *state)
{
    const struct hw_fault *fault = &state->fault;
    bool is_misaligned = fault->signal == SIGBUS && fault->code == BUS_ADRALN;
    if (!has_fault_address(fault) || (fault->signal != SIGSEGV && !is_misaligned))
        return false;
    return untagged(fault->address - state->registers[processor->ip]) == 0;
}

static void unwind_crash(struct crash *crash)
{
    const struct hw_crash *state = &crash->state;
    crash->is_wild_jump = crash->is_fault && is_fetch_fault(state);
    vec_free(&crash->frames);
    if (crash->is_wild_jump)
        crash->frames = unwind_after_wild_jump(crash->process, crash->memory, state->registers, state->slots);
    else
        crash->frames = unwind_thread(crash->process, crash->memory, state->registers, state->slots);
    assert(crash->frames.count > 0);
}

/* Reads the state that a signal has interrupted. Returns false unless that signal was a fault. */
static bool read_fault_at_signal_frame(const struct crash *crash, const struct walked_frame *frame,
                                       struct hw_crash *state)
{
    uint64_t words[MOST_SIGNAL_FRAME_WORDS];
    if (!target_read(crash->memory, frame->sp, words, processor->signal_frame_words * sizeof(*words)))
        return false;
    *state = crash->state;
    registers_from_signal_frame(words, crash->moment->signal, state->registers, &state->fault);
    /* The frame may describe an older fault, so BPF's record of the latest one decides where we have it. */
    if (crash->moment->knows_faults) {
        const struct hw_fault *latest = &crash->state.fault;
        if (latest->ip != state->fault.ip || latest->sp != state->fault.sp)
            return false;
        state->fault = *latest;
    }
    return state->fault.signal != 0;
}

/* If the thread is inside the handler of a fault, makes that fault the crash. */
static void go_back_to_handled_fault(struct crash *crash)
{
    vec_each(frame, &crash->frames) {
        struct hw_crash state;
        if (frame->roles & FRAME_SIGNAL && read_fault_at_signal_frame(crash, frame, &state)) {
            crash->state = state;
            crash->is_fault = true;
            unwind_crash(crash);
            return;
        }
    }
}

/* The first process of a container is immune to its own SIGABRT. abort() then ends it by an instruction that
 * always faults. */
static bool is_fault_of_abort(const struct crash *crash)
{
    const struct hw_fault *fault = &crash->state.fault;
    bool is_deliberate = fault->code == SI_KERNEL || fault->signal == SIGTRAP;
    return crash->is_fault && crash->frames.items[0].roles & FRAME_ABORT && is_deliberate;
}

/* Describing a fault. */

static bool is_stack_overflow(const struct crash *crash, uint64_t address)
{
    uint64_t sp = crash->state.registers[processor->sp];
    if (crash->is_wild_jump)
        return false;
    if (sp - address < STACK_OVERFLOW_REACH)
        return true;
    /* A function may move the stack pointer past the stack's end first, and then touch its new frame. An
     * address beyond that frame is rather a buffer that has been overrun upwards. */
    if (crash->frames.count == 1)
        return address - sp < STACK_OVERFLOW_REACH;
    uint64_t frame_top = crash->frames.items[1].sp;
    return address - sp < LARGEST_FRAME && address < frame_top;
}

/* The event must have its fault address and its flags already. */
static enum fault_region classify_fault_address(const struct crash *crash)
{
    const struct hw_fault *fault = &crash->state.fault;
    uint64_t address = crash->event.crash.fault_address;
    if (is_access_signal(fault->signal) && fault->code == SI_KERNEL) {
        /* With an address that a process can have, the cause is something else, such as its alignment. */
        bool is_possible = crash->event.flags & CRASH_HAS_ADDRESS && address < processor->user_addresses;
        return is_possible ? REGION_MAPPED : REGION_UNMAPPED;
    }
    if (fault->signal != SIGSEGV)
        return REGION_MAPPED;
    if (address < NULL_REACH)
        return REGION_NULL;
    if (is_stack_overflow(crash, address))
        return REGION_STACK_OVERFLOW;
    if (fault->code != SEGV_MAPERR)
        return REGION_MAPPED;
    return image_unloaded_at(&crash->process->image, address) ? REGION_UNLOADED : REGION_UNMAPPED;
}

/* Returns where the faulting instruction got its pointer from, as far as that is known. */
static struct pointer_trail trace_bad_pointer(const struct crash *crash)
{
    const struct hw_fault *fault = &crash->state.fault;
    if (!is_access_signal(fault->signal))
        return (struct pointer_trail){0};
    struct pointer_trail trail = pointer_trail_of(crash->process, crash->memory, &crash->frames,
                                                  crash->state.registers, crash->is_wild_jump);
    /* An instruction may have two operands in memory, and the trail may be that of the innocent one. */
    bool is_near_fault = untagged(trail.address - fault->address + WIDEST_ACCESS) <= 2ULL * WIDEST_ACCESS;
    if (has_fault_address(fault) && trail.is_known && !is_near_fault)
        trail = (struct pointer_trail){0};
    if (crash->is_wild_jump)
        trail.pointer = fault->address;
    return trail;
}

/* If the fault is an access beyond the end of a mapped file, returns that file's name as a text.
 * Otherwise 0. */
static uint32_t name_of_short_file(const struct crash *crash)
{
    const struct hw_fault *fault = &crash->state.fault;
    if (fault->signal != SIGBUS || !fault->file_name[0] || fault->file_offset < fault->file_size)
        return 0;
    char *name = must_format("%.*s", (int)sizeof(fault->file_name), fault->file_name);
    uint32_t text = catalog_add_text(crash->process->examiner->catalog, name);
    free(name);
    return text;
}

/* Puts the fault into the event, and returns what an examination of the heap needs to know of it. */
static struct heap_fault describe_fault(struct crash *crash)
{
    const struct hw_fault *fault = &crash->state.fault;
    struct event *event = &crash->event;
    struct pointer_trail trail = trace_bad_pointer(crash);
    bool has_address = has_fault_address(fault);

    event->flags |= CRASH_FAULT;
    if (fault->is_write || trail.is_write)
        event->flags |= CRASH_WRITE;
    if (crash->is_wild_jump)
        event->flags |= CRASH_JUMP;
    if (has_address || trail.is_known)
        event->flags |= CRASH_HAS_ADDRESS;
    event->crash.signal = fault->signal;
    event->crash.fault_address = has_address ? fault->address : trail.address;
    event->crash.region = classify_fault_address(crash);
    event->crash.message = name_of_short_file(crash);
    return (struct heap_fault){.address = has_address ? fault->address : 0, .trail = trail};
}

/* The message with which glibc has aborted. The functions return a text of the catalog, or 0. */

static bool is_allocators_message(const char *text)
{
    static const char *const starts[] = {"free(",     "malloc",        "realloc(", "double free",
                                         "corrupted", "munmap_chunk(", "invalid ", "tcache"};
    /* A text without a space is the name of a function, and no message. */
    if (!strchr(text, ' '))
        return false;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_starts_with(text, starts[i]))
            return true;
    return false;
}

/* Before 2.26, glibc's allocator puts this before its message, and then allocates to print a backtrace. So
 * the call that has failed is no longer the thread's last. */
static bool is_old_allocators_message(const char *text)
{
    return text_starts_with(text, "*** Error in `");
}

/* glibc's __abort_msg points at what it has printed: a length of 32 bits, and then the text. */
static uint32_t read_kept_abort_message(const struct crash *crash)
{
    char text[MAX_ABORT_MESSAGE] = "";
    uint64_t variable = image_variable(&crash->process->image, VARIABLE_ABORT_MESSAGE);
    uint64_t message = target_word(crash->memory, variable);
    if (message)
        target_string(crash->memory, message + sizeof(uint32_t), text, sizeof(text));
    return catalog_add_text(crash->process->examiner->catalog, text_trim(text));
}

/* The function that printed the message still has a pointer to it on the stack. The text is a constant, so it
 * can be read from glibc's file. */
static uint32_t find_abort_message_on_stack(const struct crash *crash)
{
    uint64_t sp = crash->frames.items[0].sp;
    for (uint64_t at = sp; at < sp + ABORT_MESSAGE_REACH; at += sizeof(uint64_t)) {
        uint64_t address = target_word(crash->memory, at);
        const struct loaded_module *module = image_module_at(&crash->process->image, address);
        bool is_in_glibc = module && module->file->binary->variables[VARIABLE_ABORT_MESSAGE];
        if (!is_in_glibc)
            continue;
        char text[MAX_ABORT_MESSAGE] = "";
        elf_file_read(module->file->binary->file, address - module->bias, text, sizeof(text) - 1);
        if (is_allocators_message(text))
            return catalog_add_text(crash->process->examiner->catalog, text_trim(text));
    }
    return 0;
}

static uint32_t read_abort_message(const struct crash *crash)
{
    if (crash->event.crash.signal != SIGABRT)
        return 0;
    return crash->memory->is_whole ? read_kept_abort_message(crash) : find_abort_message_on_stack(crash);
}

/* Whether the heap has a part in it. */

/* The stack has overflowed, a library has been unloaded, or a mapped file is too short. */
static bool has_cause_outside_heap(const struct event *event)
{
    bool has_short_file = event->crash.message != 0;
    return event->crash.region == REGION_STACK_OVERFLOW || event->crash.region == REGION_UNLOADED ||
           has_short_file;
}

static void note_if_in_allocator(struct crash *crash)
{
    struct event *event = &crash->event;
    if (event->crash.signal != SIGABRT && !crash->is_fault)
        return;
    uint32_t message = read_abort_message(crash);
    const char *text = catalog_text(crash->process->examiner->catalog, message);
    size_t last_caller = frames_find_last_caller(&crash->frames, &crash->state.last_call);
    /* When a thread exits, its tcache is emptied by code that no program calls, and that may have no name. */
    bool is_in_thread_cleanup =
        frames_count_runtime(&crash->frames) == crash->frames.count && is_allocators_message(text);
    bool is_known_by_message = is_in_thread_cleanup || is_old_allocators_message(text);
    if (!is_known_by_message && !frames_are_inside_allocator(crash->process, &crash->frames, last_caller))
        return;
    event->flags |= CRASH_IN_ALLOCATOR;
    event->crash.pointer = last_caller ? crash->state.last_call.pointer : 0;
    event->crash.message = message;
}

static bool should_examine_heap(const struct crash *crash, const struct heap_knowledge *heap)
{
    const struct event *event = &crash->event;
    if (!heap->space || heap->space->is_heap_broken)
        return false;
    if (event->flags & CRASH_IN_ALLOCATOR)
        return true;
    return crash->is_fault && event->flags & CRASH_FATAL && is_access_signal(event->crash.signal);
}

/* `fault` is NULL for an abort. */
static void examine_heap(const struct crash *crash, const struct heap_fault *fault,
                         const struct heap_knowledge *heap, event_vec *events)
{
    struct examined_process *process = crash->process;
    struct heap_exam exam = heap_exam_begin(process, heap, crash->memory, crash->event.crash.pointer);
    exam.tid = crash->event.tid;
    exam.thread_pointer = crash->state.thread_pointer;
    exam.stack_pointer = crash->state.registers[processor->sp];
    exam.crash_stack = crash->event.stack;
    exam.is_in_allocator = crash->event.flags & CRASH_IN_ALLOCATOR;
    exam.wanted_size = exam.is_in_allocator ? crash->state.wanted_size : 0;
    if (!heap_examine_at_crash(&exam, fault, &process->examiner->lifetimes_searched))
        return;
    /* An overflow that has ended in spare bytes is a bug of its own, and not the cause of this crash. */
    bool is_unrelated = exam.damage.is_contained;
    heap_describe_damage(process, &exam, heap_copy_of_victim(&exam), is_unrelated ? DAMAGE_WITHOUT_CRASH : 0,
                         events);
    if (is_unrelated)
        events->items[events->count - 1].stack = crash->event.stack;
}

/* What else bears on it. */

static bool find_wrapped_index(const struct crash *crash, const struct heap_knowledge *heap,
                               struct event *clue)
{
    if (!has_fault_address(&crash->state.fault) || crash->is_wild_jump)
        return false;
    const struct copied_surroundings *copies = crash->moment->copies;
    struct area_list listed = copies ? (struct area_list){0} : target_areas(crash->memory);
    struct wild_access access = {.address = crash->state.fault.address,
                                 .registers = crash->state.registers,
                                 .space = heap->space,
                                 .areas = copies ? &copies->distant_areas : &listed};
    bool is_found = wrapped_index_find(&access, clue);
    area_list_free(&listed);
    return is_found;
}

static void read_scene(const struct crash *crash, const struct heap_fault *fault,
                       const struct heap_knowledge *heap)
{
    const struct crash_moment *moment = crash->moment;
    struct death_scene *scene = moment->scene;
    frame_vec frames = {0};
    vec_append(&frames, &crash->frames);
    scene->dying =
        sighting_of(crash->memory, moment->tid, crash->state.registers, frames, crash->event.stack);
    sighting_drop_numbers(&scene->dying, crash->memory);
    scene->others = sightings_take(crash->process, crash->memory, moment->tid,
                                   moment->copies ? &moment->copies->threads : NULL);
    scene->trail = fault->trail;

    uint32_t signal = crash->event.crash.signal;
    bool is_bad_access =
        crash->is_fault && is_access_signal(signal) && !has_cause_outside_heap(&crash->event);
    scene->has_bad_data = is_bad_access || crash->event.flags & CRASH_IN_ALLOCATOR;
    if (is_bad_access)
        scene->has_clue = find_wrapped_index(crash, heap, &scene->clue);
    else if (crash->is_fault && signal == SIGILL)
        scene->has_clue =
            bad_instruction_explain(crash->process->examiner->catalog, crash->memory, frames.items,
                                    /*is_on_this_host=*/moment->knows_faults, &scene->clue);
}

void crash_add_clues(struct examined_process *process, const struct model *model,
                     const struct death_scene *scene, event_vec *events)
{
    if (!scene->dying.frames.count)
        return;
    struct event crash = events->items[--events->count], clash;
    assert(crash.type == EVENT_CRASH);
    size_t first_added = events->count;
    if (scene->has_clue)
        vec_push(events, scene->clue);
    else if (scene->has_bad_data && symbol_clash_find(process, &scene->dying.frames, &clash))
        vec_push(events, clash);
    related_threads_find(process, model, crash.pid, scene, events);
    for (size_t i = first_added; i < events->count; i++) {
        events->items[i].pid = crash.pid;
        events->items[i].tid = crash.tid;
    }
    vec_push(events, crash);
}

static event_vec describe_crash(struct crash *crash, uint32_t signal, python_calls calls,
                                const struct heap_knowledge *heap)
{
    const struct crash_moment *moment = crash->moment;
    frames_repair_from_last_call(crash->process, crash->memory, &crash->state, &crash->frames);
    /* abort() ends the process even if SIGABRT has a handler. */
    bool is_fatal = moment->is_fatal || signal == SIGABRT;
    crash->event = (struct event){.type = EVENT_CRASH,
                                  .pid = moment->pid,
                                  .tid = moment->tid,
                                  .flags = is_fatal ? CRASH_FATAL : 0,
                                  .crash.signal = signal,
                                  .stack = frames_to_stack(crash->process->examiner, &crash->frames, calls)};
    struct heap_fault fault = {0};
    if (crash->is_fault)
        fault = describe_fault(crash);

    event_vec events = {0};
    if (!has_cause_outside_heap(&crash->event)) {
        note_if_in_allocator(crash);
        if (should_examine_heap(crash, heap))
            examine_heap(crash, crash->is_fault ? &fault : NULL, heap, &events);
    }
    if (is_fatal && moment->scene)
        read_scene(crash, &fault, heap);
    vec_push(&events, crash->event);
    return events;
}

event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls,
                        const struct heap_knowledge *heap)
{
    struct crash crash = {.process = process,
                          .memory = memory,
                          .moment = moment,
                          .state = *moment->state,
                          .is_fault = moment->is_fault};
    unwind_crash(&crash);
    if (!crash.is_fault)
        go_back_to_handled_fault(&crash);
    uint32_t signal = moment->signal;
    if (is_fault_of_abort(&crash)) {
        signal = SIGABRT;
        crash.is_fault = false;
    }
    event_vec events = {0};
    if (crash.is_fault || signal)
        events = describe_crash(&crash, signal, calls, heap);
    vec_free(&crash.frames);
    return events;
}
