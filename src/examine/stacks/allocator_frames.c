#include "examine/stacks/allocator_frames.h"

#include "arch/processor.h"
#include "rules.h"

#define WORD_SIZE sizeof(uint64_t)
/* On arm64 a function saves its return address anywhere in its frame. That of an allocator's entry point is
 * taken to be no larger than this. */
#define LARGEST_ENTRY_FRAME 256

/* Returns the caller's stack pointer, as it was before the call. */
static uint64_t sp_before_call(const struct hw_last_call *call)
{
    return call->sp + processor->call_pushes;
}

size_t frames_find_last_caller(const frame_vec *frames, const struct hw_last_call *call)
{
    for (size_t i = 1; i < frames->count; i++)
        if (frames->items[i].sp == sp_before_call(call) && frames->items[i].ip == call->return_address)
            return i;
    return 0;
}

static bool has_pending_return_probe(const struct hw_crash *state)
{
    for (size_t i = 0; i < HW_MAX_PENDING; i++)
        if (state->slots[i].sp == state->last_call.sp)
            return true;
    return false;
}

/* Whether the last call's return address is still in the live part of the stack. A return probe replaces that
 * address with the kernel's trampoline. */
static bool is_last_call_under_way(struct target *memory, const struct hw_crash *state, uint64_t sp)
{
    const struct hw_last_call *call = &state->last_call;
    if (call->sp - sp >= HW_MAX_ALLOCATOR_STACK)
        return false;
    uint64_t top = sp_before_call(call);
    uint64_t reach = processor_has_link_register() ? LARGEST_ENTRY_FRAME : WORD_SIZE;
    for (uint64_t at = top - WORD_SIZE; at >= sp && top - at <= reach; at -= WORD_SIZE) {
        uint64_t word = target_word(memory, at) & processor->code_address_mask;
        if (word == call->return_address)
            return true;
        if (!processor_has_link_register() && hw_is_trampoline(word))
            return true;
    }
    return processor_has_link_register() && has_pending_return_probe(state);
}

/* Whether the first frame is in the file of the last call, and its caller is unknown or only guessed. */
static bool is_lost_in_allocator(struct examined_process *process, const frame_vec *frames,
                                 const struct hw_last_call *call)
{
    const struct walked_frame *first = &frames->items[0];
    const struct loaded_module *allocator = image_module_at(&process->image, call->ip);
    if (!allocator || allocator->file != first->file || !frame_is_runtime(first))
        return false;
    return frames->count == 1 || frames->items[1].roles & FRAME_GUESSED;
}

/* Whether the frames lead to the last call's caller, and through none of the program's that is only guessed.
 * A guess can be a return address that an earlier call has left on the stack. */
static bool has_sound_path_to_caller(const frame_vec *frames, const struct hw_last_call *call)
{
    size_t caller = frames_find_last_caller(frames, call);
    bool has_stray_frame = false;
    for (size_t i = 1; i < caller; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & FRAME_SIGNAL)
            return true;
        has_stray_frame |= frame->roles & FRAME_GUESSED && !frame_is_runtime(frame);
    }
    return caller && !has_stray_frame;
}

void frames_repair_from_last_call(struct examined_process *process, struct target *memory,
                                  const struct hw_crash *state, frame_vec *frames)
{
    assert(frames->count > 0);
    const struct hw_last_call *call = &state->last_call;
    if (has_sound_path_to_caller(frames, call) || !is_lost_in_allocator(process, frames, call))
        return;
    if (!is_last_call_under_way(memory, state, frames->items[0].sp))
        return;
    /* The function that was called, and then its caller. */
    frames->count = 1;
    unwind_push(process, frames, call->ip + 1, /*is_certain=*/true);
    unwind_push(process, frames, call->return_address, /*is_certain=*/true);

    struct unwinder unwinder = {
        .process = process, .memory = memory, .slots = state->slots, .may_scan = true, .limit = WHOLE_STACK};
    unwinder.registers[processor->sp] = sp_before_call(call);
    unwinder.registers[processor->fp] = call->fp;
    unwinder.known = REGISTER_BIT(processor->sp) | REGISTER_BIT(processor->fp);
    unwind_on(&unwinder, frames);
}

size_t frames_count_runtime(const frame_vec *frames)
{
    size_t count = 0;
    while (count < frames->count && frame_is_runtime(&frames->items[count]))
        count++;
    return count;
}

/* Returns the index of the program's innermost frame, if its call instruction goes to malloc or a relative of
 * that. Otherwise 0. */
static size_t find_caller_by_instruction(const struct examined_process *process, const frame_vec *frames)
{
    size_t index = frames_count_runtime(frames);
    if (index == 0 || index == frames->count)
        return 0;
    const struct walked_frame *frame = &frames->items[index];
    if (!frame->file)
        return 0;
    const struct code_point *point =
        code_point_with_callee(process->examiner->modules, frame->file, frame->offset);
    return point->calls_malloc_family ? index : 0;
}

/* Returns the index after the innermost frame that is known to be an allocator's, or 0 if there is none. */
static size_t find_caller_by_roles(const frame_vec *frames)
{
    for (size_t i = 0; i < frames->count; i++)
        if (frame_is_allocator(&frames->items[i]) || frames->items[i].roles & FRAME_THREAD_CLEANUP)
            return i + 1;
    return 0;
}

/* A new-handler, an uncaught bad_alloc or a signal handler runs with an allocator further up its stack, and
 * is no part of that. */
static bool may_work_for_allocator(const struct walked_frame *frame)
{
    if (frame->roles & (FRAME_SIGNAL | FRAME_THROW))
        return false;
    return frame_is_runtime(frame) || (frame->file && frame->file->allocator);
}

bool frames_are_inside_allocator(const struct examined_process *process, const frame_vec *frames,
                                 size_t last_caller)
{
    size_t caller = last_caller;
    if (!caller)
        caller = find_caller_by_instruction(process, frames);
    if (!caller)
        caller = find_caller_by_roles(frames);
    if (!caller)
        return false;
    assert(caller <= frames->count);
    for (size_t i = 0; i < caller; i++)
        if (!may_work_for_allocator(&frames->items[i]))
            return false;
    return true;
}
