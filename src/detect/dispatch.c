#include "detect/dispatch.h"

#include "detect/detector.h"

static void detect(struct analysis *analysis, struct process *process, const struct event *event)
{
    switch (event->type) {
    case EVENT_FREE:
        detect_bad_free(analysis, process, event);
        break;
    case EVENT_DAMAGE:
        if (event->flags & DAMAGE_WITHOUT_CRASH)
            detect_damage(analysis, process, event, NULL);
        break;
    case EVENT_STRAY_WRITE:
        detect_stray_write(analysis, process, event);
        break;
    case EVENT_CRASH:
        if (event->flags & CRASH_IN_ALLOCATOR)
            detect_allocator_crash(analysis, process, event);
        else
            detect_crash(analysis, process, event);
        break;
    case EVENT_POOL_FREE:
        detect_bad_pool_free(analysis, process, event);
        break;
    case EVENT_OUT_OF_MEMORY:
        detect_out_of_memory(analysis, process);
        break;
    case EVENT_CUDA_CALL:
        detect_cuda_after_fork(analysis, process, event);
        break;
    case EVENT_SNAPSHOT:
        if (event->snapshot.kind == SNAPSHOT_AT_FORK)
            detect_fork_in_init(analysis, process, event);
        else if (event->snapshot.kind == SNAPSHOT_FOR_HANG)
            detect_hang(analysis, process, event);
        break;
    default:
        break;
    }
}

void analysis_take(struct analysis *analysis, const struct event *event)
{
    struct process *process = event->pid ? model_process(analysis->model, event->pid) : NULL;
    analysis->event = event;
    if (process && event->type != EVENT_ALLOC)
        detect(analysis, process, event);
    if (event->type == EVENT_FAMILY)
        detect_family_hang(analysis, event);
    model_apply(analysis->model, process, event);
    analysis->event = NULL;
}

void analysis_end_session(struct analysis *analysis)
{
    struct map running;
    map_copy(&running, &analysis->model->processes);
    map_each(entry, &running)
        analysis_take(analysis, &(struct event){.type = EVENT_DETACH,
                                                .pid = (uint32_t)entry->key,
                                                .time = analysis->model->time});
    map_free(&running);
}
