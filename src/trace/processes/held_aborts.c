#include "trace/processes/held_aborts.h"

#include "examine/stacks/allocator_frames.h"

/* Beyond this, the oldest abort is forgotten. */
#define MAX_HELD_ABORTS 256

/* Returns the first frame outside the runtime, or else the outermost. */
static const struct walked_frame *caller_in(const frame_vec *frames)
{
    return &frames->items[MIN(frames_count_runtime(frames), frames->count - 1)];
}

/* Returns the index of the outermost frame of a signal's delivery, or the count if there is none. */
static size_t find_signal_frame(const frame_vec *frames)
{
    for (size_t i = frames->count; i-- > 0;)
        if (frames->items[i].roles & FRAME_SIGNAL)
            return i;
    return frames->count;
}

/* A handler may have a stack of its own, and a copy of that leads only as far as libc's raise(). */
static bool ends_in_runtime(const frame_vec *frames, size_t signal_frame)
{
    for (size_t i = signal_frame + 1; i < frames->count; i++)
        if (!frame_is_runtime(&frames->items[i]))
            return false;
    return true;
}

static bool has_frame_of(const struct held_abort *abort, const frame_vec *frames)
{
    vec_each(frame, frames)
        if (frame->ip == abort->caller_ip && frame->sp == abort->caller_sp)
            return true;
    return false;
}

static bool continues(const struct held_abort *abort, const frame_vec *frames, bool is_signal)
{
    size_t signal_frame = find_signal_frame(frames);
    if (signal_frame < frames->count)
        return has_frame_of(abort, frames) || ends_in_runtime(frames, signal_frame);
    /* Outside a handler, a call of abort() from the same place is a new one. */
    return is_signal && has_frame_of(abort, frames);
}

struct held_abort *held_aborts_find_continued(held_abort_vec *held, uint32_t tid, const frame_vec *frames,
                                              bool is_signal)
{
    vec_each(abort, held)
        if (abort->tid == tid && continues(abort, frames, is_signal))
            return abort;
    return NULL;
}

static void forget(held_abort_vec *held, size_t index)
{
    vec_free(&held->items[index].events);
    vec_remove_at(held, index);
}

struct held_abort *held_aborts_add(held_abort_vec *held, uint32_t tid, const frame_vec *frames,
                                   event_vec events)
{
    for (size_t i = held->count; i-- > 0;)
        if (held->items[i].tid == tid)
            forget(held, i);
    if (held->count == MAX_HELD_ABORTS)
        forget(held, 0);
    const struct walked_frame *caller = caller_in(frames);
    vec_push(held, (struct held_abort){
                       .tid = tid, .caller_ip = caller->ip, .caller_sp = caller->sp, .events = events});
    return &held->items[held->count - 1];
}

void held_abort_release(struct held_abort *abort, struct emitter *emitter)
{
    vec_each(event, &abort->events)
        emit(emitter, *event);
    vec_free(&abort->events);
}

void held_aborts_free(held_abort_vec *held)
{
    vec_each(abort, held)
        vec_free(&abort->events);
    vec_free(held);
}
