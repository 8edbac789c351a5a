#include "trace/sentinel/forks.h"

#include "examine/stacks/unwind.h"
#include "trace/processes/announce.h"
#include "trace/processes/crashes.h"
#include "trace/processes/image_update.h"

/* Sends what a session with probes would have: a whole fork, with a snapshot of this one thread. */
static void emit_fork(struct tracer *tracer, const struct tracee *tracee, const struct thread_view *forker)
{
    struct event events[] = {{.type = EVENT_FORK_BEGIN, .stack = forker->stack},
                             thread_view_to_event(forker),
                             {.type = EVENT_SNAPSHOT, .snapshot.kind = SNAPSHOT_AT_FORK},
                             {.type = EVENT_FORK_END}};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        events[i].pid = tracee->pid;
        events[i].tid = forker->tid;
        emit(&tracer->emitter, events[i]);
    }
}

static void handle_fork(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    const struct hw_crash *state = record_crash(record);
    struct target memory = crash_record_target(tracer, record, size);
    tracee_announce_if_new(tracer, tracee);
    tracee_update_image(tracer, tracee, record->tid, 0);
    frame_vec frames = unwind_thread(&tracee->examined, &memory, state->registers, state->slots);
    struct thread_view forker = {.tid = record->tid,
                                 .stack = frames_to_stack(&tracer->examiner, &frames, (python_calls){0})};
    uint32_t roles = 0;
    vec_each(frame, &frames) {
        roles |= frame->roles;
        if (!forker.running_once && frame->roles & FRAME_ONCE_CALL)
            forker.running_once = frame->once;
    }
    vec_free(&frames);
    bool is_in_initializer = roles & (FRAME_ONCE_CALL | FRAME_DLOPEN);
    if (roles & FRAME_FORK && is_in_initializer)
        emit_fork(tracer, tracee, &forker);
}

static const struct activity sentinel_forks_activity = {
    .id = ACTIVITY_SENTINEL_FORKS,
    .on_record = {[HW_FORK_BEGIN] = handle_fork},
};

void sentinel_forks_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &sentinel_forks_activity);
}
