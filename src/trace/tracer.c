#include "trace/tracer.h"

#include <stdio.h>

#include "examine/python/python_runtime.h"
#include "target/copied.h"

void *tracer_add_activity(struct tracer *tracer, const struct activity *activity)
{
    assert(!tracer->kernel);
    vec_each(earlier, &tracer->activities)
        assert((*earlier)->id != activity->id);
    vec_push(&tracer->activities, activity);
    if (activity->state_size)
        tracer->states[activity->id] = must_alloc(activity->state_size);
    return tracer->states[activity->id];
}

static void close_activity(struct tracer *tracer, const struct activity *activity)
{
    if (activity->close)
        activity->close(tracer);
    free(tracer->states[activity->id]);
    tracer->states[activity->id] = NULL;
}

static void index_hooks(struct tracer *tracer, const struct activity *activity)
{
    for (size_t type = 0; type < RECORD_TYPES; type++)
        if (activity->on_record[type])
            vec_push(&tracer->record_hooks[type], activity->on_record[type]);
    if (activity->new_stack || activity->block_allocated || activity->block_freed)
        vec_push(&tracer->block_watchers, activity);
}

static void drop_activity(struct tracer *tracer, const struct activity *activity)
{
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (activity->forget_program)
            activity->forget_program(tracee);
        free(tracee->states[activity->id]);
        tracee->states[activity->id] = NULL;
    }
    close_activity(tracer, activity);
}

void tracer_index_activities(struct tracer *tracer)
{
    tracer->has_changed_needs = false;
    tracer->block_watchers.count = 0;
    for (size_t type = 0; type < RECORD_TYPES; type++)
        tracer->record_hooks[type].count = 0;
    size_t kept = 0;
    for (size_t i = 0; i < tracer->activities.count; i++) {
        const struct activity *activity = tracer->activities.items[i];
        if (activity->is_needed && !activity->is_needed(tracer)) {
            drop_activity(tracer, activity);
            continue;
        }
        tracer->activities.items[kept++] = activity;
        index_hooks(tracer, activity);
    }
    tracer->activities.count = kept;
}

void tracer_close_activities(struct tracer *tracer)
{
    map_each(entry, &tracer->tracees)
        tracee_free(tracer, entry->pointer);
    map_free(&tracer->tracees);
    vec_each(activity, &tracer->activities)
        close_activity(tracer, *activity);
    vec_free(&tracer->activities);
    vec_free(&tracer->block_watchers);
    for (size_t type = 0; type < RECORD_TYPES; type++)
        vec_free(&tracer->record_hooks[type]);
}

/* An interpreter can appear only with new code, or become readable while it is known to be starting. */
static bool may_have_new_python(const struct tracee *tracee, const struct hw_record *record)
{
    bool has_new_code = record->type == HW_LOADER || record->type == HW_SYNC;
    return has_new_code || tracee->python_for_bpf == HW_PYTHON_PENDING;
}

void tracer_resume(struct tracer *tracer, const struct hw_record *record, uint32_t epoch)
{
    if (!record->ticket)
        return;
    struct tracee *tracee = tracee_find(tracer, record->pid);
    if (tracee && !tracer->settings.no_python && may_have_new_python(tracee, record))
        tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    kernel_resume(tracer->kernel, record, epoch, tracee ? tracee->python_for_bpf : 0);
}

struct target tracer_record_target(const struct tracer *tracer, const struct hw_record *record,
                                   const void *chunks, size_t size)
{
    struct target live = live_target(record->pid, record->tid, &tracer->lister);
    return copied_target(chunks, size / sizeof(struct hw_chunk), record->ticket ? &live : NULL);
}

struct tracee *tracee_find(const struct tracer *tracer, uint32_t pid)
{
    return map_get_pointer(&tracer->tracees, pid);
}

struct tracee *tracee_new(struct tracer *tracer, uint32_t pid)
{
    struct tracee *tracee = must_alloc(sizeof(*tracee));
    *tracee =
        (struct tracee){.pid = pid, .started = tracer_now(tracer), .examined.examiner = &tracer->examiner};
    vec_each(activity, &tracer->activities)
        if ((*activity)->process_state_size)
            tracee->states[(*activity)->id] = must_alloc((*activity)->process_state_size);
    return tracee;
}

struct tracee *tracee_add(struct tracer *tracer, uint32_t pid, bool is_traced)
{
    struct tracee *earlier = tracee_find(tracer, pid);
    if (earlier)
        tracee_remove(tracer, earlier);
    struct tracee *tracee = tracee_new(tracer, pid);
    map_put(&tracer->tracees, pid)->pointer = tracee;
    tracee->is_traced = is_traced;
    if (is_traced)
        tracer->traced_count++;
    return tracee;
}

void tracee_stop_tracing(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracee->is_traced)
        return;
    assert(tracer->traced_count > 0);
    tracer->traced_count--;
    tracee->is_traced = false;
}

void tracee_forget_program(const struct tracer *tracer, struct tracee *tracee)
{
    vec_each(entry, &tracer->activities) {
        const struct activity *activity = *entry;
        if (activity->forget_program)
            activity->forget_program(tracee);
        if (activity->process_state_size && !activity->keeps_process_state)
            memset(tracee->states[activity->id], 0, activity->process_state_size);
    }
    examined_process_clear(&tracee->examined);
    stack_cache_free(&tracee->stacks);

    struct tracee fresh = {.pid = tracee->pid,
                           .is_traced = tracee->is_traced,
                           .is_withdrawn = tracee->is_withdrawn,
                           .lost = tracee->lost,
                           .examined = tracee->examined};
    memcpy((void *)fresh.states, (void *)tracee->states, sizeof(fresh.states));
    *tracee = fresh;
}

void tracee_free(const struct tracer *tracer, struct tracee *tracee)
{
    tracee_forget_program(tracer, tracee);
    for (size_t id = 0; id < ACTIVITY_COUNT; id++)
        free(tracee->states[id]);
    free(tracee);
}

void tracee_remove(struct tracer *tracer, struct tracee *tracee)
{
    assert(tracee_find(tracer, tracee->pid) == tracee);
    if (tracer->probes)
        probes_unpin(tracer->probes, tracee->pid);
    map_remove(&tracer->tracees, tracee->pid);
    tracee_stop_tracing(tracer, tracee);
    tracer->latest_sender = NULL;
    tracee_free(tracer, tracee);
}

u32_vec tracer_list_pids(const struct tracer *tracer)
{
    u32_vec pids = {0};
    map_each(entry, &tracer->tracees)
        vec_push(&pids, (uint32_t)entry->key);
    return pids;
}

void tracee_set_name(struct tracee *tracee, const char *name)
{
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", HW_NAME_SIZE - 1, name);
}

void tracee_emit(struct tracer *tracer, const struct tracee *tracee, struct event event)
{
    event.pid = tracee->pid;
    event.tid = tracee->pid;
    emit(&tracer->emitter, event);
}

void tracee_discard_history(struct tracer *tracer, const struct tracee *tracee)
{
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_LOSS});
}

const struct space *tracee_space(const struct tracer *tracer, const struct tracee *tracee)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    return process ? process->space : NULL;
}

struct heap_knowledge tracee_heap(const struct tracer *tracer, const struct tracee *tracee)
{
    return (struct heap_knowledge){tracer->model, tracee_space(tracer, tracee), tracer->kernel->freed};
}

uint32_t tracee_find_python(struct tracer *tracer, struct tracee *tracee)
{
    struct target target = tracee_target(tracer, tracee, tracee->pid);
    bool was_known = tracee->examined.python.setting != 0;
    uint32_t setting = python_find(&tracee->examined, &target);
    if (!was_known && tracee->examined.python.setting)
        activities_call(&tracer->activities, python_found, tracer, tracee);
    return setting;
}

void tracee_tell_bpf_of_python(struct tracer *tracer, struct tracee *tracee)
{
    tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    if (hw_python_slot(tracee->python_for_bpf))
        kernel_set_python(tracer->kernel, tracee->pid, tracee->python_for_bpf);
}
