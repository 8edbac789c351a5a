#include "examine/stacks/latest_stack.h"

static bool has_same_python_calls(const struct latest_stack *latest, python_calls calls)
{
    if (calls.count != latest->calls.count)
        return false;
    for (size_t i = 0; i < calls.count; i++) {
        const struct python_call *before = &latest->calls.items[i];
        if (calls.items[i].frame != before->frame || calls.items[i].is_entry != before->is_entry)
            return false;
    }
    return true;
}

/* Whether an address still means the frame that it meant in the latest stack. */
static bool has_same_code(const struct latest_stack *latest, const struct examined_process *process)
{
    return latest->image_version && latest->image_version == process->image.version &&
           latest->signal_return == process->signal_return;
}

/* Counts the outer frames that can stay as they are.
 *
 * A frame's roles depend on its callee, so a frame is kept only if its callee is the same too. The roles of
 * the first two frames of a stack also depend on the probe. So the innermost frame of the shorter stack is
 * never compared, and that keeps its caller from being kept. */
static size_t count_kept_frames(const struct latest_stack *latest, const struct examined_process *process,
                                const __u64 *walked, size_t count)
{
    if (!has_same_code(latest, process))
        return 0;
    size_t shorter = MIN(count, latest->frames.count);
    size_t same = 0;
    while (same + 1 < shorter &&
           latest->room[HW_MAX_FRAMES - 1 - same].ip == hw_walked_ip(walked[count - 1 - same]))
        same++;
    return same ? same - 1 : 0;
}

/* Counts the frames before the first that may be the interpreter's loop, but no more than `limit`. */
static size_t count_native_frames(const frame_vec *frames, size_t limit)
{
    for (size_t i = 0; i < limit; i++)
        if (frames->items[i].roles & FRAME_EVAL || frames->items[i].has_tail_call_loop)
            return i;
    return limit;
}

/* Whether all of the Python frames, if there are any, are as before and lie among the kept frames. */
static bool is_change_only_native(const struct latest_stack *latest, size_t dropped, python_calls calls)
{
    if (dropped > latest->native_frames || !has_same_python_calls(latest, calls))
        return false;
    return !calls.count || count_native_frames(&latest->frames, latest->new_frames) == latest->new_frames;
}

/* The catalog's stacks form a tree. This goes up from the old stack, and then down along the new frames. */
static void replace_inner_frames(struct latest_stack *latest, struct examiner *examiner, size_t dropped)
{
    uint32_t stack = latest->stack;
    for (size_t i = 0; i < dropped; i++)
        stack = stack_caller(examiner->catalog, stack);
    for (size_t i = latest->new_frames; i-- > 0;)
        stack = catalog_add_call(examiner->catalog, stack, frame_id(examiner, &latest->frames.items[i]));
    latest->stack = stack;
    latest->native_frames = latest->native_frames - dropped + latest->new_frames;
}

static void replace_whole_stack(struct latest_stack *latest, struct examiner *examiner, python_calls calls)
{
    size_t count = latest->frames.count;
    latest->stack = frames_to_stack(examiner, &latest->frames, calls);
    latest->native_frames = calls.count ? count_native_frames(&latest->frames, count) : count;
    latest->calls.count = 0;
    vec_append(&latest->calls, &calls);
}

void latest_stack_replace(struct latest_stack *latest, struct examined_process *process, const __u64 *walked,
                          size_t count, bool is_caller_certain, python_calls calls)
{
    assert(count <= HW_MAX_FRAMES);
    size_t kept = count_kept_frames(latest, process, walked, count);
    size_t dropped = latest->frames.count - kept;
    latest->frames =
        (frame_vec){.items = &latest->room[HW_MAX_FRAMES - count], .count = count, .capacity = count};
    latest->new_frames = count - kept;
    latest->image_version = process->image.version;
    latest->signal_return = process->signal_return;
    for (size_t i = 0; i < latest->new_frames; i++)
        unwind_fill(process, latest->frames.items, i, hw_walked_ip(walked[i]), i == 1 && is_caller_certain);

    if (kept && is_change_only_native(latest, dropped, calls))
        replace_inner_frames(latest, process->examiner, dropped);
    else
        replace_whole_stack(latest, process->examiner, calls);
}

void latest_stack_free(struct latest_stack *latest)
{
    vec_free(&latest->calls);
}
