#include "examine/stacks/latest_stack.h"

/* A frame's roles depend on its callee, and those of the first two on the probe. */
#define ALWAYS_NEW 2

static bool has_same_calls(const struct latest_stack *latest, python_calls calls)
{
    for (size_t i = 0; i < calls.count && calls.count == latest->calls.count; i++)
        if (calls.items[i].frame != latest->calls.items[i].frame ||
            calls.items[i].is_entry != latest->calls.items[i].is_entry)
            return false;
    return calls.count == latest->calls.count;
}

static size_t count_kept_frames(const struct latest_stack *latest, const struct examined_process *process,
                                const __u64 *walked, size_t count)
{
    size_t same = 0, most = MIN(count, latest->frames.count);
    if (!latest->image_version || latest->image_version != process->image.version ||
        latest->signal_return != process->signal_return)
        return 0;
    while (same + ALWAYS_NEW <= most &&
           latest->room[HW_MAX_FRAMES - 1 - same].ip == hw_walked_ip(walked[count - 1 - same]))
        same++;
    return same ? same - 1 : 0;
}

/* Among the first `limit`. */
static size_t count_native_frames(const frame_vec *frames, size_t limit)
{
    size_t count = 0;
    while (count < limit && !(frames->items[count].roles & FRAME_EVAL) &&
           !frames->items[count].has_tail_call_loop)
        count++;
    return count;
}

static uint32_t replace_inner_frames(const struct latest_stack *latest, struct examiner *examiner,
                                     size_t gone)
{
    uint32_t stack = latest->stack;
    while (gone--)
        stack = stack_caller(examiner->catalog, stack);
    for (size_t i = latest->new_frames; i--;)
        stack = catalog_add_call(examiner->catalog, stack, frame_id(examiner, &latest->frames.items[i]));
    return stack;
}

void latest_stack_replace(struct latest_stack *latest, struct examined_process *process, const __u64 *walked,
                          size_t count, bool is_caller_certain, python_calls calls)
{
    size_t kept = count_kept_frames(latest, process, walked, count), gone = latest->frames.count - kept;
    latest->frames = (frame_vec){latest->room + HW_MAX_FRAMES - count, count, count};
    latest->new_frames = count - kept;
    latest->image_version = process->image.version;
    latest->signal_return = process->signal_return;
    for (size_t i = 0; i < latest->new_frames; i++)
        unwind_fill(process, latest->frames.items, i, hw_walked_ip(walked[i]), i == 1 && is_caller_certain);

    if (kept && gone <= latest->native_frames && has_same_calls(latest, calls) &&
        (!calls.count || count_native_frames(&latest->frames, latest->new_frames) == latest->new_frames)) {
        latest->stack = replace_inner_frames(latest, process->examiner, gone);
        latest->native_frames += latest->new_frames - gone;
        return;
    }
    latest->stack = frames_to_stack(process->examiner, &latest->frames, calls);
    latest->native_frames = calls.count ? count_native_frames(&latest->frames, count) : count;
    vec_reserve(&latest->calls, calls.count);
    for (latest->calls.count = 0; latest->calls.count < calls.count; latest->calls.count++)
        latest->calls.items[latest->calls.count] = calls.items[latest->calls.count];
}

void latest_stack_free(struct latest_stack *latest)
{
    vec_free(&latest->calls);
}
