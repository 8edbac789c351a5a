/* Taking on processes: a child that is about to exec, or ones that are already running. The functions are
 * declared in tracing.h. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/caller.h"
#include "base/log.h"
#include "binary/parse_helper.h"
#include "examine/replica/replica.h"
#include "probe/features.h"
#include "probe/program_files.h"
#include "target/proc_threads.h"
#include "target/processes.h"
#include "trace/probing/unpaused.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/announce.h"
#include "trace/processes/attach_failure.h"
#include "trace/tracing.h"

/* A child that is not traced yet may fork meanwhile, so the search for descendants is repeated. */
#define MOST_DESCENDANT_SEARCHES 8

/* Returns ELFCLASSNONE if it is no ELF file. */
static int file_elf_class(const char *path)
{
    uint8_t start[EI_CLASS + 1];
    int fd = file_open_regular(-1, path);
    bool is_read = fd >= 0 && file_read_at(fd, start, sizeof(start), 0);
    file_close(fd);
    return is_read && !memcmp(start, ELFMAG, SELFMAG) ? start[EI_CLASS] : ELFCLASSNONE;
}

/* Logs the first file that was parsed but could not be given its probes. */
static bool are_all_files_probed(const struct tracer *tracer)
{
    vec_each(file, &tracer->modules.all) {
        if ((*file)->binary && (*file)->problem) {
            log_error("cannot probe %s: %s; `heapwarden doctor` checks this host", (*file)->path,
                      (*file)->problem);
            return false;
        }
    }
    return true;
}

/* Stops at the first that fails. */
static bool call_launch_hooks(struct tracer *tracer, struct tracee *tracee)
{
    vec_each(activity, &tracer->activities)
        if ((*activity)->launch && !(*activity)->launch(tracer, tracee))
            return false;
    return true;
}

bool tracer_launch(struct tracer *tracer, uint32_t pid, const char *path, char *const *command)
{
    assert(tracer->probes);
    struct module_file *program = program_files_add(&tracer->modules, pid, path);
    /* A script is not parsed either, but is no ELF file. */
    if (program && !program->binary && file_elf_class(path) != ELFCLASSNONE) {
        log_error("cannot trace %s: %s; give a whole " ARCH_NAME " program", path, program->problem);
        return false;
    }
    if (tracer_lacks_pauses(tracer))
        unpaused_expect_files(tracer, pid, program, command);
    struct tracee *tracee = tracee_add(tracer, pid, true);
    tracee->is_launcher = true;
    probes_pin(tracer->probes, pid);
    bool is_added = kernel_add_process(tracer->kernel, pid, 0);
    if (is_added) {
        struct hazard hazard = withdrawal_check_exec(tracee, program);
        if (hazard.kind != HAZARD_NONE)
            tracee_withdraw(tracer, tracee, hazard);
        tracer_probe_new_files(tracer);
    }
    if (!is_added || !call_launch_hooks(tracer, tracee) || descriptor_shortages()) {
        features_explain_failure("set up probes", errno);
        return false;
    }
    return are_all_files_probed(tracer);
}

void tracer_expect_file(struct tracer *tracer, int root, const char *path)
{
    root = modules_keep_root(&tracer->modules, root, 0);
    if (root < 0)
        return;
    struct module_file *file = modules_add(&tracer->modules, file_open_regular(root, path), path, root);
    if (!file)
        return;
    file->is_expected = true;
    modules_want_probes(&tracer->modules, file);
    tracer_probe_new_files(tracer);
}

static bool is_part_of_tracer(const struct tracer *tracer, uint32_t pid, const struct process_status *status)
{
    uint32_t self = (uint32_t)getpid();
    bool has_helpers_name = !strcmp(status->name, PARSE_HELPER_NAME) || !strcmp(status->name, REPLICA_NAME);
    bool is_sandbox = status->parent == self && has_helpers_name;
    bool is_cleanup_helper = tracer->probes && pid == probes_cleanup_helper_pid(tracer->probes);
    return pid == self || is_sandbox || is_cleanup_helper;
}

static bool can_read_maps(uint32_t pid)
{
    char *maps = proc_read(pid, "maps", NULL);
    bool is_read = maps != NULL;
    free(maps);
    return is_read;
}

static bool is_32_bit(uint32_t pid)
{
    char program[40];
    snprintf(program, sizeof(program), "/proc/%u/exe", pid);
    return file_elf_class(program) == ELFCLASS32;
}

/* For an obstacle that root would not meet. */
static const char *refusal(const char *reason)
{
    caller_note_refusal();
    return reason;
}

/* Returns why the process can be neither traced nor watched, or NULL. */
static const char *find_obstacle(const struct tracer *tracer, uint32_t pid)
{
    struct process_status status;
    errno = 0;
    if (!process_read_status(pid, &status) || status.is_zombie)
        return errno == EMFILE ? TOO_FEW_DESCRIPTORS : "there is no such process; check the PID with ps";
    if (status.is_kernel_thread)
        return "it is a kernel thread; give the PID of a program";
    if (is_part_of_tracer(tracer, pid, &status))
        return "it is this tracer; give the PID of another program";
    if (!can_read_maps(pid))
        return refusal("its memory map cannot be read; run as root, outside any user namespace");
    if (tracer->kernel->support == SUPPORT_NONE && !proc_may_list_threads(pid))
        return refusal("its threads cannot be read; run as root, or set kernel.yama.ptrace_scope to 0");
    if (is_32_bit(pid))
        return "it is 32-bit code; only " ARCH_NAME " programs are supported";
    return NULL;
}

static struct tracee *add_running_process(struct tracer *tracer, uint32_t pid, bool is_traced)
{
    tracer_advance(tracer, clock_now());
    struct tracee *tracee = tracee_add(tracer, pid, is_traced);
    tracee->was_found_running = true;
    tracee_announce(tracer, tracee, process_any_thread(pid));
    return tracee;
}

/* Stops at the first that fails. */
static struct attach_failure call_attach_hooks(struct tracer *tracer, struct tracee *tracee)
{
    struct attach_failure failure = {0};
    vec_each(activity, &tracer->activities)
        if (!failure.reason && (*activity)->attach)
            failure = (*activity)->attach(tracer, tracee);
    return failure;
}

/* If this fails, the process stays as a tracee that is not traced. */
static struct attach_failure attach_one(struct tracer *tracer, uint32_t pid)
{
    if (tracer_lacks_pauses(tracer))
        unpaused_expect_files(tracer, pid, NULL, (char *const[]){NULL});
    struct tracee *tracee = add_running_process(tracer, pid, true);
    struct attach_failure failure = call_attach_hooks(tracer, tracee);
    if (failure.reason) {
        kernel_remove_process(tracer->kernel, pid);
        if (tracer->probes && !failure.is_unprobed)
            probes_withdraw(tracer->probes, tracer->kernel);
        tracee_stop_tracing(tracer, tracee);
        tracee->is_refused = true;
    }
    /* Threads of the processes that were attached before it may be paused, and waiting for us. */
    kernel_drain(tracer->kernel);
    return failure;
}

/* BPF has a child before the record of its fork has been read. */
static bool is_followed_by_bpf(const struct tracer *tracer, uint32_t pid)
{
    return tracer_has_ring(tracer) && kernel_has_process(tracer->kernel, pid);
}

/* Whether it is traced, or has been found unfit for that. */
static bool is_dealt_with(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    if (tracee && (tracee->is_traced || tracee->is_refused || tracee->is_left_to_debugger))
        return true;
    return is_followed_by_bpf(tracer, pid);
}

/* Returns whether there is no problem. */
static bool log_attach_problem(uint32_t pid, const char *problem)
{
    if (problem)
        log_error("cannot attach to %u: %s", pid, problem);
    return !problem;
}

static bool attach_all_or_fail(struct tracer *tracer, const u32_vec *pids)
{
    /* A mistake in the last PID should be found before the first process is touched. */
    vec_each(pid, pids)
        if (!log_attach_problem(*pid, find_obstacle(tracer, *pid)))
            return false;
    vec_each(pid, pids) {
        if (is_dealt_with(tracer, *pid))
            continue;
        const char *problem = find_obstacle(tracer, *pid);
        if (!problem)
            problem = attach_one(tracer, *pid).reason;
        if (!log_attach_problem(*pid, problem))
            return false;
    }
    return true;
}

static void attach_if_possible(struct tracer *tracer, uint32_t pid)
{
    if (is_dealt_with(tracer, pid) || find_obstacle(tracer, pid))
        return;
    if (tracer->settings.is_for_agent && process_debugger(pid))
        return;
    struct attach_failure failure = attach_one(tracer, pid);
    if (failure.reason && !failure.is_expected)
        emit_blind_spot(&tracer->emitter, "process %u is not traced: %s", pid, failure.reason);
}

bool tracer_attach(struct tracer *tracer, const u32_vec *pids, bool must_succeed)
{
    if (must_succeed)
        return attach_all_or_fail(tracer, pids);
    vec_each(pid, pids)
        attach_if_possible(tracer, *pid);
    return true;
}

void tracer_attach_descendants(struct tracer *tracer, uint32_t pid)
{
    size_t traced_before = 0;
    for (int search = 0; search < MOST_DESCENDANT_SEARCHES && tracer->traced_count != traced_before;
         search++) {
        u32_vec family = processes_in_family(pid);
        traced_before = tracer->traced_count;
        tracer_attach(tracer, &family, false);
        vec_free(&family);
    }
}

static void observe(struct tracer *tracer, uint32_t pid)
{
    if (tracee_find(tracer, pid) || is_followed_by_bpf(tracer, pid) || find_obstacle(tracer, pid))
        return;
    add_running_process(tracer, pid, false);
    if (tracer->probes)
        emit_blind_spot(&tracer->emitter,
                        "children that were there before the attach are not traced, only watched for hangs");
}

bool tracer_observe_family(struct tracer *tracer, uint32_t pid)
{
    /* With a ring the process has been attached before, and it is no error if it has ended since. */
    bool is_new = !tracer_has_ring(tracer) && !tracee_find(tracer, pid);
    const char *obstacle = is_new ? find_obstacle(tracer, pid) : NULL;
    if (obstacle) {
        log_error("cannot inspect %u: %s", pid, obstacle);
        return false;
    }
    u32_vec family = processes_in_family(pid);
    vec_each(member, &family)
        observe(tracer, *member);
    vec_free(&family);
    return true;
}
