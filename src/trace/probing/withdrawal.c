#include "trace/probing/withdrawal.h"

#include <assert.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "examine/site_context.h"
#include "examine/threads/seen_threads.h"
#include "probe/program_files.h"
#include "target/processes.h"
#include "trace/probing/long_pause.h"

/* A thread that is busy in generated code is looked at so often before we give up on it. */
#define MOST_SAMPLES 40
#define SAMPLE_INTERVAL (2 * MILLISECOND)
/* Nothing holds a withdrawn process while it gets breakpoints. By this time after its exec, a wrapper has
 * gone on to its real program and a translator has mapped its guest. */
#define TIME_TO_SETTLE (100 * MILLISECOND)
/* Before Linux 6.12 a breakpoint cannot be removed while a thread is inside its probe, so every withdrawal
 * becomes a long pause there. */
#define WITHDRAWAL_PATIENCE (20 * MILLISECOND)

/* The state for each process, besides its `is_withdrawn`. It outlasts an exec. */
struct withdrawal {
    bool may_have_read_breakpoint; /* it was withdrawn only after it had the chance to */
    uint64_t checked_program;      /* the inode that was examined while the process was paused at its exec */
    uint64_t retry_at;             /* the session's time at which it is to be examined again, or 0 */
};

static struct withdrawal *withdrawal_of(const struct tracee *tracee)
{
    assert(tracee->states[ACTIVITY_WITHDRAWAL]);
    return tracee->states[ACTIVITY_WITHDRAWAL];
}

void withdrawal_note_exposure(struct tracee *tracee)
{
    withdrawal_of(tracee)->may_have_read_breakpoint = true;
}

/* The caller frees the text. */
static char *describe_hazard(struct hazard hazard)
{
    const char *file = hazard.file ? text_basename(hazard.file->path) : "its code";
    switch (hazard.kind) {
    case HAZARD_UNKNOWN_PROGRAM:
        if (hazard.file && !hazard.file->binary)
            return must_format("its program cannot be probed: %s", hazard.file->problem);
        return must_copy("no allocator or libc can be probed in it, so it may be a binary translator such as "
                         "Valgrind; if it is static and stripped, trace a copy that keeps its symbols");
    case HAZARD_SECOND_PROGRAM:
        return must_format("it has loaded a second program (%s), as a binary translator does", file);
    case HAZARD_NOT_SEEN_NATIVE:
        return must_copy("its threads were seen only in generated code, as under a binary translator; `run` "
                         "sees a program from its start");
    case HAZARD_CODE_AS_DATA:
        return must_format("it maps the code of %s as data, and would read a breakpoint there", file);
    case HAZARD_CODE_WRITABLE:
        return must_format("it has made the code of %s writable, as an inline hook does", file);
    case HAZARD_CODE_CHANGED:
        return must_format("it has changed the code of %s, as an inline hook does", file);
    case HAZARD_CODE_REPLACED:
        return must_format("it has put a copy in place of the code of %s, as for huge pages", file);
    case HAZARD_BREAKPOINT_MISSING:
        return must_format("the kernel has not set all the breakpoints in %s", file);
    case HAZARD_NONE:
        break;
    }
    assert(!"only a hazard can be described");
    return must_copy("");
}

void tracee_start_withdrawn(struct tracer *tracer, struct tracee *tracee, struct hazard hazard)
{
    /* Before an exec, the process still has the name of its old program. */
    bool is_about_program = hazard.kind == HAZARD_UNKNOWN_PROGRAM && hazard.file;
    const char *name = is_about_program ? text_basename(hazard.file->path) : tracee->name;
    char *reason = describe_hazard(hazard);
    emit_blind_spot(&tracer->emitter, "%s gets no probes, and is watched only for crashes and hangs: %s",
                    name, reason);
    free(reason);
    tracee->is_withdrawn = true;
}

void tracee_withdraw(struct tracer *tracer, struct tracee *tracee, struct hazard hazard)
{
    if (tracee->is_withdrawn)
        return;
    /* The breakpoints go one by one. BPF must ignore all of them first, or it would see frees without their
     * allocations. */
    kernel_set_withdrawn(tracer->kernel, tracee->pid, true);
    if (!probes_withdraw(tracer->probes, tracer->kernel))
        emit_blind_spot(&tracer->emitter, "the breakpoints could not be taken out of %s, and may harm it",
                        tracee->name);
    activities_call(&tracer->activities, breakpoints_removed, tracer, tracee);
    tracee_start_withdrawn(tracer, tracee, hazard);
    tracee_discard_history(tracer, tracee);
}

void tracee_withdraw_before_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 struct hazard hazard)
{
    struct long_pause pause;
    long_pause_begin(&pause, tracer->kernel, record, tracee->python_for_bpf, WITHDRAWAL_PATIENCE);
    tracee_withdraw(tracer, tracee, hazard);
    if (!long_pause_end(&pause))
        withdrawal_note_exposure(tracee);
}

/* No thread has waited for us, so the process may have read a breakpoint already. */
static void withdraw_late(struct tracer *tracer, struct tracee *tracee, struct hazard hazard)
{
    withdrawal_note_exposure(tracee);
    tracee_withdraw(tracer, tracee, hazard);
}

bool tracer_probe_new_files(struct tracer *tracer)
{
    if (!tracer->modules.unprobed.count)
        return false;
    u32_vec pids = kernel_list_probed_processes(tracer->kernel);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, *pid);
        struct target target = live_target(*pid, process_any_thread(*pid), NULL);
        struct hazard hazard = hazard_of_data_mappings(&tracer->modules, &target);
        if (hazard.kind == HAZARD_NONE)
            continue;
        if (tracee) {
            tracee_withdraw(tracer, tracee, hazard);
        } else {
            /* The record of its fork is still in the ring, and its parent has the same mapping. */
            kernel_set_withdrawn(tracer->kernel, *pid, true);
            probes_withdraw(tracer->probes, tracer->kernel);
        }
    }
    vec_free(&pids);
    return probes_add_new_files(tracer->probes, tracer->kernel, &tracer->modules);
}

static struct hazard check_program(struct tracer *tracer, const struct tracee *tracee)
{
    const struct module_file *program = program_file_of(&tracer->modules, process_any_thread(tracee->pid));
    /* There is no program once the process has ended. */
    if (program && !program_is_observable(program))
        return (struct hazard){HAZARD_UNKNOWN_PROGRAM, program};
    return (struct hazard){HAZARD_NONE, NULL};
}

static struct hazard check_code(struct tracer *tracer, const struct tracee *tracee)
{
    struct target target = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    struct hazard hazard = hazard_of_loaded_code(&tracee->examined.image, &tracer->modules, &target);
    target_close(&target);
    return hazard;
}

static bool is_any_running(const hw_thread_vec *threads)
{
    vec_each(thread, threads)
        if (!thread_is_asleep(thread) && !thread_is_stopped(thread))
            return true;
    return false;
}

/* Looks again and again while some thread runs, since one in generated code proves nothing either way. */
static bool is_seen_to_run_natively(struct tracer *tracer, struct tracee *tracee)
{
    for (int sample = 0; sample < MOST_SAMPLES; sample++) {
        hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
        struct target target = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
        /* A process that has ended cannot be harmed, and the caller will find that it has. */
        bool is_safe = !threads.count || threads_run_natively(&tracee->examined, &target, &threads);
        bool may_move = is_any_running(&threads);
        target_close(&target);
        vec_free(&threads);
        if (is_safe || !may_move)
            return is_safe;
        kernel_stay_paused(tracer->kernel);
        clock_sleep(SAMPLE_INTERVAL);
    }
    return false;
}

struct hazard tracee_find_hazard(struct tracer *tracer, struct tracee *tracee)
{
    struct hazard hazard = check_program(tracer, tracee);
    if (hazard.kind == HAZARD_NONE && !is_seen_to_run_natively(tracer, tracee))
        hazard.kind = HAZARD_NOT_SEEN_NATIVE;
    /* This comes last, so that the process has the least time to make it untrue. */
    if (hazard.kind == HAZARD_NONE)
        hazard = check_code(tracer, tracee);
    return hazard;
}

void tracee_recheck_hazards(struct tracer *tracer, struct tracee *tracee)
{
    struct hazard hazard = check_program(tracer, tracee);
    if (hazard.kind == HAZARD_NONE)
        hazard = check_code(tracer, tracee);
    if (hazard.kind != HAZARD_NONE)
        withdraw_late(tracer, tracee, hazard);
}

struct hazard withdrawal_check_exec(struct tracee *tracee, const struct module_file *program)
{
    /* An exec of a file that is missing or is no ELF file will most likely fail, and the process goes on. */
    if (!program || !program->is_elf)
        return (struct hazard){HAZARD_NONE, NULL};
    withdrawal_of(tracee)->checked_program = program->status.st_ino;
    return (struct hazard){program_is_observable(program) ? HAZARD_NONE : HAZARD_UNKNOWN_PROGRAM, program};
}

static void retry_soon(struct tracer *tracer, struct tracee *tracee)
{
    withdrawal_of(tracee)->retry_at = tracer_now(tracer) + TIME_TO_SETTLE;
}

bool withdrawal_take_due_retry(const struct tracer *tracer, struct tracee *tracee)
{
    struct withdrawal *withdrawal = withdrawal_of(tracee);
    if (!withdrawal->retry_at || tracer_now(tracer) < withdrawal->retry_at)
        return false;
    withdrawal->retry_at = 0;
    return true;
}

void withdrawal_end(struct tracee *tracee)
{
    tracee->is_withdrawn = false;
    *withdrawal_of(tracee) = (struct withdrawal){0};
}

/* Not every exec passes a probe, so its program may not have been examined yet. If that is static, the thread
 * waits for a moment before its first instruction. */
static void after_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    bool is_checked = withdrawal_of(tracee)->checked_program == tracee->program_inode;
    withdrawal_of(tracee)->checked_program = 0;
    withdrawal_of(tracee)->retry_at = 0;
    if (!tracee->is_withdrawn) {
        struct hazard hazard =
            is_checked ? (struct hazard){HAZARD_NONE, NULL} : check_program(tracer, tracee);
        if (hazard.kind != HAZARD_NONE)
            tracee_withdraw_before_call(tracer, tracee, record, hazard);
        return;
    }
    /* The model takes a new program's history to be complete. */
    tracee_discard_history(tracer, tracee);
    retry_soon(tracer, tracee);
    if (!is_checked)
        emit_blind_spot(
            &tracer->emitter,
            "a program that is started by a process without probes runs for 0.1 s without its own");
}

static void after_fork(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                       const struct hw_record *record)
{
    /* The parent, as BPF had it at the fork, and as we have it now. */
    bool was_withdrawn = record->flags & HW_WITHDRAWN;
    bool is_withdrawn = parent->is_withdrawn;
    if (!was_withdrawn && !is_withdrawn)
        return;
    *withdrawal_of(child) = *withdrawal_of(parent);
    child->is_withdrawn = true;
    if (was_withdrawn && is_withdrawn)
        return;
    /* The fork came just as its parent got or lost its breakpoints, so the child may have some of them. */
    kernel_set_withdrawn(tracer->kernel, child->pid, true);
    probes_withdraw(tracer->probes, tracer->kernel);
    tracee_discard_history(tracer, child);
    retry_soon(tracer, child);
    emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", child->name);
}

uint16_t tracee_judge_trap(const struct tracer *tracer, const struct tracee *tracee, struct target *memory,
                           uint64_t ip)
{
    if (site_context_is_breakpoint(&tracer->modules, memory, ip - processor->breakpoint_advance))
        return CRASH_AT_OUR_BREAKPOINT;
    /* In a session without probes, the tracee has no such state. */
    const struct withdrawal *withdrawal = tracee->states[ACTIVITY_WITHDRAWAL];
    return withdrawal && withdrawal->may_have_read_breakpoint ? CRASH_MAY_BE_OUR_BREAKPOINT : 0;
}

static const struct activity withdrawal_activity = {
    .id = ACTIVITY_WITHDRAWAL,
    .process_state_size = sizeof(struct withdrawal),
    .keeps_process_state = true,
    .forked = after_fork,
    .exec = after_exec,
};

void withdrawal_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &withdrawal_activity);
}
