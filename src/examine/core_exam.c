#include "examine/core_exam.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "examine/crash.h"
#include "examine/snapshot.h"

static void note_missing_files(struct examined_process *process, const struct target *target)
{
    struct area_list list = target_areas(target);
    vec_each(area, &list.areas) {
        if (!area->is_code || !area->inode || image_module_at(&process->image, area->start))
            continue;
        int fd = target_open_area(target, area);
        if (fd < 0)
            emit_blind_spot(
                process->examiner->emitter,
                "%s %s, so stacks end there; give --sysroot a copy of the files that the process ran",
                area->path,
                errno == ESTALE ? "is another build than the one in the core" : "cannot be opened");
        file_close(fd);
    }
    area_list_free(&list);
}

static void find_short_file(const struct target *target, struct hw_fault *fault)
{
    struct area_list list = target_areas(target);
    const struct memory_area *area = area_list_find(&list, fault->address);
    int fd = area && area->inode ? target_open_area(target, area) : -1;
    struct stat status;
    if (fd >= 0 && !fstat(fd, &status)) {
        snprintf(fault->file_name, sizeof(fault->file_name), "%s", text_basename(area->path));
        fault->file_size = (uint64_t)status.st_size;
        fault->file_offset = fault->address - area->start + area->offset;
    }
    file_close(fd);
    area_list_free(&list);
}

static bool is_crash_signal(uint32_t signal)
{
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGILL || signal == SIGFPE;
}

static void examine_crash(struct examined_process *process, const struct model *model, struct target *target,
                          const struct core_facts *facts, const struct hw_thread *thread)
{
    struct hw_crash state = {.thread_pointer = thread->thread_pointer};
    memcpy(state.registers, thread->registers, sizeof(state.registers));
    if (facts->code > 0)
        state.fault = (struct hw_fault){state.registers[HW_IP], state.registers[HW_SP], facts->fault_address,
                                        (uint16_t)facts->signal, .code = (uint16_t)facts->code};
    if (facts->signal == SIGBUS)
        find_short_file(target, &state.fault);
    struct crash_moment moment = {target->pid,     thread->tid,      facts->signal,
                                  facts->code > 0, .is_fatal = true, .state = &state};
    struct heap_knowledge heap = {model, model_find_process(model, target->pid)->space, NULL};
    event_vec events = crash_examine(process, target, &moment,
                                     python_read_thread(process, target, state.thread_pointer), &heap);
    vec_each(event, &events)
        emit(process->examiner->emitter, *event);
    vec_free(&events);
}

/* Nothing in a core moves, so a cycle of waits is proof. A fork that has not returned yet is none. */
static void examine_waits(struct examined_process *process, const struct core *core,
                          const hw_thread_vec *threads, uint64_t hang_timeout)
{
    struct snapshot snapshot = snapshot_take(process, core_target(core), threads);
    vec_each(thread, &snapshot.threads) {
        thread->view.stalled = hang_timeout;
        thread->view.flags &= ~WAIT_IN_FORK;
    }
    snapshot_emit(&snapshot, (struct event){.pid = snapshot.memory.pid,
                                            .tid = snapshot.memory.pid,
                                            .flags = SNAPSHOT_HAS_SIGNAL_HANDLERS,
                                            .snapshot = {hang_timeout, .kind = SNAPSHOT_FOR_HANG}});
    snapshot_free(&snapshot);
}

void core_examine(struct examiner *examiner, const struct model *model, const struct core *core,
                  uint64_t hang_timeout)
{
    const struct core_facts *facts = core_facts(core);
    struct examined_process process = {.examiner = examiner};
    struct target target = core_target(core);
    hw_thread_vec threads = target_threads(&target);
    emit(examiner->emitter,
         (struct event){.type = EVENT_PROCESS,
                        .pid = target.pid,
                        .tid = target.pid,
                        .process = {catalog_add_text(examiner->catalog, facts->name), facts->parent}});
    if (facts->is_cut)
        emit_blind_spot(examiner->emitter, "the core file is cut short, so some of its memory is missing; "
                                           "raise `ulimit -c` or systemd's limits");
    struct image_change change =
        image_update(&process.image, examiner->modules, &target, examiner->emitter, 0);
    vec_free(&change.unreadable);
    if (change.has_unopened_files)
        note_missing_files(&process, &target);
    python_find(&process, &target);
    if (is_crash_signal(facts->signal))
        examine_crash(&process, model, &target, facts, threads.items);
    examine_waits(&process, core, &threads, hang_timeout);
    vec_each(problem, &examiner->modules->problems)
        emit_blind_spot(examiner->emitter, "%s", *problem);
    if (is_crash_signal(facts->signal))
        emit(examiner->emitter,
             (struct event){
                 .type = EVENT_EXIT, .pid = target.pid, .tid = target.pid, .exit.status = facts->signal});
    vec_free(&threads);
    target_close(&target);
    examined_process_clear(&process);
}
