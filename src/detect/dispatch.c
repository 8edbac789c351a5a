#include "detect/dispatch.h"

#include <assert.h>

#include "detect/detector.h"

static void detect_in_process(struct analysis *analysis, struct process *process, const struct event *event)
{
    if (process->has_refusal)
        detect_outcome_of_refusal(analysis, process, event);
    switch (event->type) {
    case EVENT_FREE:
        detect_bad_free(analysis, process, event);
        break;
    case EVENT_DAMAGE:
        /* Other damage waits in the model for the EVENT_CRASH that follows it. */
        if (event->flags & DAMAGE_WITHOUT_CRASH)
            detect_damage(analysis, process, event, NULL);
        break;
    case EVENT_STRAY_WRITE:
        detect_stray_access(analysis, process, event);
        break;
    case EVENT_CRASH:
        if (!detect_allocator_crash(analysis, process, event))
            detect_crash(analysis, process, event);
        break;
    case EVENT_POOL_FREE:
        detect_bad_pool_free(analysis, process, event);
        break;
    case EVENT_OUT_OF_MEMORY:
        detect_out_of_memory(analysis, process);
        break;
    case EVENT_DEVICE_REFUSAL:
        detect_device_refusal(analysis, process, event);
        break;
    case EVENT_CUDA_CALL:
        detect_cuda_after_fork(analysis, process, event);
        break;
    case EVENT_SNAPSHOT:
        if (event->snapshot.kind == SNAPSHOT_AT_FORK)
            detect_fork_in_init(analysis, process, event);
        else if (event->snapshot.kind == SNAPSHOT_FOR_HANG)
            detect_hang(analysis, process, event);
        else if (event->snapshot.kind == SNAPSHOT_OF_BLOCKED_LOOP)
            detect_blocked_loop(analysis, process, event);
        break;
    case EVENT_TASK_LIST:
        if (!(event->flags & TASKS_TO_SHOW))
            detect_task_cycles(analysis, process, event);
        break;
    default:
        break;
    }
}

void analysis_take(struct analysis *analysis, const struct event *event)
{
    struct process *process = event->pid ? model_process(analysis->model, event->pid) : NULL;
    analysis->event = event;
    analysis->catalog->forbids_lookups = true;
    /* Half of all events are allocations, and no detector looks at those. */
    if (process && event->type != EVENT_ALLOC)
        detect_in_process(analysis, process, event);
    if (event->type == EVENT_FAMILY)
        detect_family_hang(analysis, event);
    model_apply(analysis->model, process, event);
    analysis->catalog->forbids_lookups = false;
    analysis->event = NULL;
}

void analysis_end_session(struct analysis *analysis)
{
    /* Each event removes a process from the model's map, so the loop needs a copy. */
    struct map running;
    map_copy(&running, &analysis->model->processes);
    map_each(entry, &running) {
        struct event detach = {
            .type = EVENT_DETACH, .pid = (uint32_t)entry->key, .time = analysis->model->time};
        analysis_take(analysis, &detach);
    }
    map_free(&running);
}

void analysis_judge_jobs(struct analysis *analysis)
{
    assert(!analysis->jobs.count);
    analysis->jobs = job_verdicts_of(analysis->model);
    vec_each(verdict, &analysis->jobs)
        detect_stuck_job(analysis, verdict);
}

void analysis_report_leaks(struct analysis *analysis, bool only_lost)
{
    analysis->catalog->forbids_lookups = true;
    detect_leaks(analysis, only_lost);
    analysis->catalog->forbids_lookups = false;
}

u32_vec analysis_stacks_to_classify(const struct analysis *analysis, const struct event *event)
{
    assert(event->type == EVENT_FAMILY);
    return family_hang_stacks_to_classify(analysis, event);
}

u32_vec analysis_stacks_to_group(const struct analysis *analysis, const struct event *event)
{
    assert(event->type == EVENT_OUT_OF_MEMORY || event->type == EVENT_DEVICE_REFUSAL);
    const struct process *process = model_find_process(analysis->model, event->pid);
    if (!process)
        return (u32_vec){0};
    if (event->type == EVENT_DEVICE_REFUSAL)
        return device_refusal_stacks_to_group(process, event);
    return out_of_memory_stacks_to_group(analysis->catalog, process);
}
