#include "trace/tracer.h"

#include "examine/python/python_runtime.h"
#include "target/copied.h"

void tracer_distrust(struct tracer *tracer, const struct tracee *tracee)
{
    emit(&tracer->emitter, (struct event){.type = EVENT_LOSS, .pid = tracee->pid, .tid = tracee->pid});
}

void tracer_resume(struct tracer *tracer, const struct hw_record *record, uint32_t epoch)
{
    struct tracee *tracee = record->ticket ? tracee_find(tracer, record->pid) : NULL;
    if (tracee && !tracer->options.no_python &&
        (tracee->python_for_bpf == HW_PYTHON_PENDING || record->type == HW_LOADER || record->type == HW_SYNC))
        tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    kernel_resume(tracer->kernel, record, epoch, tracee ? tracee->python_for_bpf : 0);
}

void tracer_check_rewrites(struct tracer *tracer)
{
    if (!probes_drop_rewritten(tracer->probes, tracer->kernel, &tracer->modules))
        return;
    map_each(entry, &tracer->tracees)
        kernel_renew_epoch(tracer->kernel, (uint32_t)entry->key);
    emit_blind_spot(&tracer->emitter,
                    "a probed file was rewritten in place, and tracing paused while its probes were removed");
}

struct heap_knowledge tracer_heap(const struct tracer *tracer, uint32_t pid)
{
    const struct process *process = model_find_process(tracer->model, pid);
    return (struct heap_knowledge){tracer->model, process ? process->space : NULL, tracer->kernel->freed};
}

struct tracee *tracee_find(const struct tracer *tracer, uint32_t pid)
{
    return map_get_pointer(&tracer->tracees, pid);
}

struct tracee *tracee_add(struct tracer *tracer, uint32_t pid, bool is_traced)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    if (tracee)
        tracee_remove(tracer, tracee);
    tracee = map_put(&tracer->tracees, pid)->pointer = must_alloc(sizeof(*tracee));
    *tracee = (struct tracee){.pid = pid,
                              .is_traced = is_traced,
                              .started = tracer->emitter.time,
                              .examined.examiner = &tracer->examiner};
    tracer->traced_count += is_traced;
    return tracee;
}

void tracee_remove(struct tracer *tracer, struct tracee *tracee)
{
    if (tracer->probes)
        probes_unpin(tracer->probes, tracee->pid);
    map_remove(&tracer->tracees, tracee->pid);
    tracer->traced_count -= tracee->is_traced;
    tracer->latest = NULL;
    tracee_free(tracee);
}

static bool has_setting(uint32_t pid, const char *setting)
{
    size_t size;
    char *environment = proc_read(pid, "environ", &size);
    bool is_set = environment && memmem(environment, size, setting, strlen(setting));
    free(environment);
    return is_set;
}

static void note_pools(struct tracer *tracer, const struct tracee *tracee)
{
    if (python_is_free_threaded(python_version(&tracee->examined.python)))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_OTHER,
            "Python's objects are in a mimalloc that is built into the interpreter, unseen");
    else if (has_setting(tracee->pid, "PYTHONMALLOC=mimalloc"))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_PYTHON_POOLS,
            "Python's objects are in its built-in mimalloc, unseen; PYTHONMALLOC=malloc lifts that");
    else if (!has_setting(tracee->pid, "PYTHONMALLOC=malloc"))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_PYTHON_POOLS,
            "Python's small objects are pooled by pymalloc, unseen; PYTHONMALLOC=malloc lifts that");
}

uint32_t tracee_find_python(struct tracer *tracer, struct tracee *tracee)
{
    struct target target = tracee_target(tracer, tracee, tracee->pid);
    bool was_known = tracee->examined.python.setting;
    uint32_t setting = python_find(&tracee->examined, &target);
    if (!was_known && tracee->examined.python.setting && tracee->is_traced && tracer->probes)
        note_pools(tracer, tracee);
    return setting;
}

void tracee_tell_bpf_of_python(struct tracer *tracer, struct tracee *tracee)
{
    tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    if (hw_python_slot(tracee->python_for_bpf))
        kernel_set_python(tracer->kernel, tracee->pid, tracee->python_for_bpf);
}

struct target tracer_record_target(const struct tracer *tracer, const struct hw_record *record,
                                   const void *chunks, size_t size)
{
    struct target live = live_target(record->pid, record->tid, &tracer->lister);
    return copied_target(chunks, size / sizeof(struct hw_chunk), record->ticket ? &live : NULL);
}
