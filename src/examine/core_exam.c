#include "examine/core_exam.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "base/files.h"
#include "base/text.h"
#include "examine/aborts/cause.h"
#include "examine/asyncio/task_reading.h"
#include "examine/crash.h"
#include "examine/holders/holder_search.h"
#include "examine/introductions.h"
#include "examine/memory/memory_survey.h"
#include "examine/threads/snapshot.h"

/* Emits a blind spot for each file of code that is not in the image because it could not be opened. */
static void note_missing_files(struct examined_process *process, const struct target *target)
{
    struct area_list list = target_areas(target);
    vec_each(area, &list.areas) {
        if (!area->is_code || !area->inode || image_module_at(&process->image, area->start))
            continue;
        int fd = target_open_area(target, area);
        if (fd < 0) {
            const char *problem =
                errno == ESTALE ? "is another build than the one in the core" : "cannot be opened";
            emit_blind_spot(
                process->examiner->emitter,
                "%s %s, so stacks end there; give --sysroot a copy of the files that the process ran",
                area->path, problem);
        }
        file_close(fd);
    }
    area_list_free(&list);
}

/* Emits the process and its modules, and prepares `process` for the other steps. */
static void introduce_process(struct examined_process *process, struct target *target,
                              const struct core_facts *facts)
{
    struct examiner *examiner = process->examiner;
    emit_process(examiner->emitter, target->pid, facts->name, facts->parent);
    if (facts->is_cut)
        emit_blind_spot(examiner->emitter, "the core file is cut short, so some of its memory is missing; "
                                           "raise `ulimit -c` or systemd's limits");
    struct image_change change =
        image_update(&process->image, examiner->modules, target, examiner->emitter, 0);
    vec_free(&change.unreadable);
    if (change.has_unopened_files)
        note_missing_files(process, target);
    python_find(process, target);
    /* A core does not say which signals had handlers, so any wait may have been for one. */
    process->fork = (struct fork_remains){.is_forked = facts->is_forked, .awaits_signals = true};
}

/* SIGBUS may come from an access beyond the end of a mapped file. If the address is in one, this fills in
 * what BPF would have said of it, though with the size that the file has now. */
static void describe_mapped_file(const struct core *core, const struct target *target, struct hw_fault *fault)
{
    struct area_list list = target_areas(target);
    const struct memory_area *area = area_list_find(&list, fault->address);
    uint64_t size;
    if (area && area->inode && core_mapped_file_size(core, area, &size)) {
        snprintf(fault->file_name, sizeof(fault->file_name), "%s", text_basename(area->path));
        fault->file_size = size;
        fault->file_offset = fault->address - area->start + area->offset;
    }
    area_list_free(&list);
}

static bool is_crash_signal(uint32_t signal)
{
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGILL || signal == SIGFPE;
}

/* Whether someone has asked for the core, with gcore or kill, and so probably wants to see the threads. */
static bool was_dumped_on_request(const struct core_facts *facts)
{
    return !is_crash_signal(facts->signal) || facts->code == SI_USER;
}

/* `thread` is the one that got the signal. */
static void examine_crash(struct examined_process *process, const struct model *model, struct target *target,
                          const struct core *core, const struct hw_thread *thread)
{
    const struct core_facts *facts = core_facts(core);
    /* The code of a signal that a process has sent is 0 or negative. */
    bool is_fault = facts->code > 0;
    struct hw_crash state = {.thread_pointer = thread->thread_pointer};
    memcpy(state.registers, thread->registers, sizeof(state.registers));
    if (is_fault)
        state.fault = (struct hw_fault){.ip = state.registers[processor->ip],
                                        .sp = state.registers[processor->sp],
                                        .address = facts->fault_address,
                                        .signal = (uint16_t)facts->signal,
                                        .code = (uint16_t)facts->code};
    if (facts->signal == SIGBUS)
        describe_mapped_file(core, target, &state.fault);
    struct death_scene death = {0};
    struct crash_moment moment = {.pid = target->pid,
                                  .tid = thread->tid,
                                  .signal = facts->signal,
                                  .is_fault = is_fault,
                                  .is_fatal = true,
                                  .state = &state,
                                  .scene = &death};
    struct heap_knowledge heap = {.model = model, .space = model_find_process(model, target->pid)->space};
    python_calls calls = python_read_thread(process, target, state.thread_pointer);
    event_vec events = crash_examine(process, target, &moment, calls, &heap);
    vec_free(&calls);
    crash_add_clues(process, model, &death, &events);
    death_scene_free(&death);
    if (abort_needs_cause(&events.items[events.count - 1])) {
        struct abort_scene scene = abort_scene_read(process, target, &state);
        abort_add_cause(process, &scene, /*has_child_aborted=*/false, &events);
        abort_scene_free(&scene);
    }
    vec_each(event, &events)
        emit(process->examiner->emitter, *event);
    vec_free(&events);
}

/* Nothing moves in a core, so a cycle of tasks needs no second reading. */
static void emit_stuck_tasks(struct task_reading *tasks, uint64_t hang_timeout)
{
    vec_each(task, &tasks->list.tasks)
        task->stalled = hang_timeout;
    struct task_node *nodes = task_graph_solve(&tasks->list, hang_timeout);
    task_reading_emit_stuck(tasks, nodes, hang_timeout);
    free(nodes);
}

static void examine_waits(struct examined_process *process, const struct core *core,
                          const hw_thread_vec *threads, struct core_options options)
{
    uint64_t hang_timeout = options.hang_timeout;
    bool is_to_show = was_dumped_on_request(core_facts(core)) || options.shows_locals;
    struct target memory = core_target(core);
    struct task_reading *tasks = is_to_show ? task_reading_take(process, &memory, threads, is_to_show) : NULL;
    if (tasks)
        task_reading_show(tasks, options.shows_locals);

    struct snapshot snapshot = snapshot_take(process, core_target(core), threads);
    vec_each(thread, &snapshot.threads) {
        /* A core does not say how long a thread has waited, but a cycle of waits is proof by itself. */
        thread->view.stalled = hang_timeout;
        /* A thread that is inside fork() is no such proof, since it may have been just about to return. */
        thread->view.flags &= ~WAIT_IN_FORK;
    }
    struct event closing = {.pid = snapshot.memory.pid,
                            .tid = snapshot.memory.pid,
                            .flags = SNAPSHOT_HAS_SIGNAL_HANDLERS | SNAPSHOT_AWAITS_SIGNALS,
                            .snapshot.hang_timeout = hang_timeout};
    if (is_to_show) {
        closing.snapshot.kind = SNAPSHOT_OF_FAMILY;
        snapshot_emit(&snapshot, closing);
        emit(process->examiner->emitter, (struct event){.type = EVENT_FAMILY,
                                                        .flags = FAMILY_TO_SHOW,
                                                        .snapshot.hang_timeout = hang_timeout});
    }
    closing.snapshot.kind = SNAPSHOT_FOR_HANG;
    snapshot_emit(&snapshot, closing);
    snapshot_free(&snapshot);
    if (tasks)
        emit_stuck_tasks(tasks, hang_timeout);
    task_reading_free(tasks);
    target_close(&memory);
}

void core_examine(struct examiner *examiner, const struct model *model, const struct core *core,
                  struct core_options options)
{
    const struct core_facts *facts = core_facts(core);
    struct examined_process process = {.examiner = examiner};
    struct target target = core_target(core);
    hw_thread_vec threads = target_threads(&target);
    introduce_process(&process, &target, facts);
    if (is_crash_signal(facts->signal))
        examine_crash(&process, model, &target, core, threads.items);
    /* A snapshot with no threads tells the detectors that there was a fork, and that the parent
     * is unknown. */
    if (facts->is_forked)
        emit(examiner->emitter, (struct event){.type = EVENT_SNAPSHOT,
                                               .pid = target.pid,
                                               .tid = target.pid,
                                               .snapshot.kind = SNAPSHOT_AT_PARENT});
    examine_waits(&process, core, &threads, options);
    if (is_crash_signal(facts->signal))
        emit(examiner->emitter,
             (struct event){
                 .type = EVENT_EXIT, .pid = target.pid, .tid = target.pid, .exit.status = facts->signal});
    vec_free(&threads);
    target_close(&target);
    examined_process_clear(&process);
}

void core_survey_memory(struct examiner *examiner, const struct core *core, bool seeks_holders)
{
    struct examined_process process = {.examiner = examiner};
    struct target target = core_target(core);
    introduce_process(&process, &target, core_facts(core));
    event_vec figures = memory_survey(&process, &target, &(struct survey_options){0});
    if (seeks_holders)
        holders_examine(&process, &target, &figures);
    memory_survey_emit(examiner->emitter, target.pid, &figures, (struct event){.type = EVENT_SURVEY});
    emit_blind_spot(examiner->emitter, "a core does not say what was resident or shared, so its pages that "
                                       "are not all zeros stand in; most pages of files are not in it");
    target_close(&target);
    examined_process_clear(&process);
}
