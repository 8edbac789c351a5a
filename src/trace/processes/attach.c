/* Taking up processes: a child that is about to exec, or ones that are already running. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/files.h"
#include "base/log.h"
#include "binary/parse_helper.h"
#include "probe/features.h"
#include "probe/program_files.h"
#include "target/proc_threads.h"
#include "target/processes.h"
#include "trace/memory/growth.h"
#include "trace/probing/debugger.h"
#include "trace/probing/late_breakpoints.h"
#include "trace/probing/unpaused.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"
#include "trace/tracing.h"

/* 0 if it is no ELF file. */
static int file_elf_class(const char *path)
{
    uint8_t start[EI_CLASS + 1];
    int fd = file_open_regular(-1, path);
    bool is_elf = fd >= 0 && file_read_at(fd, start, sizeof(start), 0) && !memcmp(start, ELFMAG, SELFMAG);
    file_close(fd);
    return is_elf ? start[EI_CLASS] : 0;
}

bool tracer_launch(struct tracer *tracer, uint32_t pid, const char *path, char *const *command)
{
    struct module_file *program = program_files_add(&tracer->modules, pid, path);
    if (program && !program->binary && file_elf_class(path)) {
        log_error("cannot trace %s: %s; give a whole " ARCH_NAME " program", path, program->problem);
        return false;
    }
    if (tracer_lacks_pauses(tracer))
        unpaused_foresee(tracer, pid, program, command);
    struct tracee *tracee = tracee_add(tracer, pid, true);
    tracee->is_launcher = tracee->hang.has_had_snapshot = true;
    probes_pin(tracer->probes, pid);
    bool is_added = kernel_add_process(tracer->kernel, pid, 0);
    struct hazard hazard = withdrawal_check_exec(tracee, program);
    if (is_added && hazard.kind != HAZARD_NONE)
        tracee_withdraw(tracer, tracee, hazard);
    if (is_added)
        tracer_probe_new_files(tracer);
    if (!is_added || descriptor_shortages()) {
        features_explain_failure("set up probes", errno);
        return false;
    }
    vec_each(file, &tracer->modules.all) {
        if ((*file)->binary && (*file)->problem) {
            log_error("cannot probe %s: %s; `heapwarden doctor` checks this host", (*file)->path,
                      (*file)->problem);
            return false;
        }
    }
    return true;
}

void tracer_expect_file(struct tracer *tracer, int root, const char *path)
{
    root = modules_keep_root(&tracer->modules, root, 0);
    struct module_file *file =
        root < 0 ? NULL : modules_add(&tracer->modules, file_open_regular(root, path), path, root);
    if (!file)
        return;
    file->is_expected = true;
    modules_want_probes(&tracer->modules, file);
    tracer_probe_new_files(tracer);
}

bool tracer_traces(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    return tracee && tracee->is_traced;
}

#define NO_DESCRIPTORS                                                                                       \
    "there are too few file descriptors, of which each thread takes a few; raise `ulimit -n`"

/* NULL if it can be traced. */
static const char *find_obstacle(const struct tracer *tracer, uint32_t pid)
{
    struct process_status status;
    errno = 0;
    if (!process_read_status(pid, &status) || status.is_zombie)
        return errno == EMFILE ? NO_DESCRIPTORS : "there is no such process; check the PID with ps";
    if (status.is_kernel_thread)
        return "it is a kernel thread; give the PID of a program";
    if (pid == (uint32_t)getpid() ||
        (status.parent == (uint32_t)getpid() && !strcmp(status.name, PARSE_HELPER_NAME)) ||
        (tracer->probes && pid == probes_cleanup_helper_pid(tracer->probes)))
        return "it is this tracer; give the PID of another program";
    char *maps = proc_read(pid, "maps", NULL);
    free(maps);
    if (!maps)
        return "its memory map cannot be read; run as root, outside any user namespace";
    if (tracer->kernel->support == SUPPORT_NONE && !proc_may_list_threads(pid))
        return "its threads cannot be read; run as root, or set kernel.yama.ptrace_scope to 0";
    char program[40];
    snprintf(program, sizeof(program), "/proc/%u/exe", pid);
    return file_elf_class(program) == ELFCLASS32 ? "it is 32-bit code; only " ARCH_NAME
                                                   " programs are supported"
                                                 : NULL;
}

static struct tracee *take_up(struct tracer *tracer, uint32_t pid, bool is_traced)
{
    tracer_advance(tracer, clock_now());
    struct tracee *tracee = tracee_add(tracer, pid, is_traced);
    tracee_meet(tracer, tracee, process_any_thread(pid));
    return tracee;
}

/* BPF takes a process out of the map when it sees it end. */
static bool has_ended_unseen(const struct tracer *tracer, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    bool is_gone = !threads.count && !errno;
    vec_free(&threads);
    return is_gone && kernel_has_process(tracer->kernel, pid);
}

static const char HAS_ENDED[] =
    "it ended while the probes were being set up; `run` sees a program from its start";

static const char *explain_errno(void)
{
    return errno == EMFILE ? NO_DESCRIPTORS : strerror(errno);
}

static const char IS_UNSAFE[] = "breakpoints could harm it";

/* Returns what went wrong, or NULL. */
static const char *go_live(struct tracer *tracer, struct tracee *tracee)
{
    if (tracer->options.mode == KERNEL_GROWTH)
        return growth_begin(tracer, tracee) ? NULL : explain_errno();
    if (!tracee->is_traced || debugger_is_in_the_way(tracee, process_any_thread(tracee->pid), false))
        return "a debugger has a breakpoint on an instruction that needs a probe; delete those in libc and "
               "the allocator";
    /* From here on BPF follows its forks and execs, by which it could pass breakpoints on. */
    if (!kernel_add_withdrawn_process(tracer->kernel, tracee->pid))
        return explain_errno();
    struct hazard hazard = tracee_find_hazard(tracer, tracee);
    if (hazard.kind != HAZARD_NONE)
        tracee_start_withdrawn(tracer, tracee, hazard);
    else if (!tracee_set_breakpoints(tracer, tracee))
        return explain_errno();
    /* The agent's sentinel is watching it for crashes and hangs already. */
    if (tracee->breakpoints.is_withdrawn && tracer->options.is_for_agent)
        return IS_UNSAFE;
    if (has_ended_unseen(tracer, tracee->pid))
        return HAS_ENDED;
    tracer_advance(tracer, clock_now());
    tracee_announce_threads(tracer, tracee);
    tracee_check_coverage(tracer, tracee);
    return NULL;
}

/* Returns why it is not traced, or NULL. */
static const char *attach_one(struct tracer *tracer, uint32_t pid)
{
    if (tracer_lacks_pauses(tracer))
        unpaused_foresee(tracer, pid, NULL, (char *const[]){NULL});
    struct tracee *tracee = take_up(tracer, pid, true);
    const char *problem = go_live(tracer, tracee);
    if (problem) {
        kernel_remove_process(tracer->kernel, pid);
        if (tracer->probes && problem != IS_UNSAFE)
            probes_withdraw(tracer->probes, tracer->kernel);
        tracer->traced_count -= tracee->is_traced;
        tracee->is_traced = false;
        tracee->is_refused = true;
    }
    /* Those before it may be waiting for us. */
    kernel_drain(tracer->kernel);
    return problem;
}

static bool is_taken_up(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    return (tracee && (tracee->is_traced || tracee->is_refused || tracee->is_left_to_debugger)) ||
           kernel_has_process(tracer->kernel, pid);
}

bool tracer_attach(struct tracer *tracer, const u32_vec *pids, bool must_succeed)
{
    vec_each(pid, pids) {
        const char *obstacle = must_succeed ? find_obstacle(tracer, *pid) : NULL;
        if (obstacle) {
            log_error("cannot attach to %u: %s", *pid, obstacle);
            return false;
        }
    }
    vec_each(pid, pids) {
        if (is_taken_up(tracer, *pid))
            continue;
        const char *obstacle = find_obstacle(tracer, *pid);
        if (!must_succeed && (obstacle || (tracer->options.is_for_agent && process_debugger(*pid))))
            continue;
        const char *problem = obstacle ? obstacle : attach_one(tracer, *pid);
        if (problem && must_succeed) {
            log_error("cannot attach to %u: %s", *pid, problem);
            return false;
        }
        if (problem && problem != HAS_ENDED && problem != IS_UNSAFE)
            emit_blind_spot(&tracer->emitter, "process %u is not traced: %s", *pid, problem);
    }
    return true;
}

/* A child that is not traced yet may fork meanwhile. */
void tracer_attach_descendants(struct tracer *tracer, uint32_t pid)
{
    enum {
        MAX_ROUNDS = 8
    };
    for (size_t round = 0, before = 0; round < MAX_ROUNDS && before != tracer->traced_count; round++) {
        u32_vec family = processes_in_family(pid);
        before = tracer->traced_count;
        tracer_attach(tracer, &family, false);
        vec_free(&family);
    }
}

bool tracer_observe_family(struct tracer *tracer, uint32_t pid)
{
    const char *obstacle = tracee_find(tracer, pid) || tracer->options.mode != KERNEL_SNAPSHOTS
                               ? NULL
                               : find_obstacle(tracer, pid);
    if (obstacle) {
        log_error("cannot inspect %u: %s", pid, obstacle);
        return false;
    }
    u32_vec family = processes_in_family(pid);
    vec_each(member, &family)
        if (!tracee_find(tracer, *member) &&
            (tracer->options.mode == KERNEL_SNAPSHOTS || !kernel_has_process(tracer->kernel, *member)) &&
            !find_obstacle(tracer, *member) && take_up(tracer, *member, false) && tracer->probes)
            emit_blind_spot(
                &tracer->emitter,
                "children that were there before the attach are not traced, only watched for hangs");
    vec_free(&family);
    return true;
}
