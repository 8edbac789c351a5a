/* Taking up processes: a child that is about to exec, or ones that are already running. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "capture/debugger.h"
#include "capture/features.h"
#include "capture/look.h"
#include "capture/processes.h"

/* 0 if it is no ELF file. */
static int file_elf_class(const char *path)
{
    uint8_t start[EI_CLASS + 1];
    int fd = file_open_regular(-1, path);
    bool is_elf = fd >= 0 && file_read_at(fd, start, sizeof(start), 0) && !memcmp(start, ELFMAG, SELFMAG);
    file_close(fd);
    return is_elf ? start[EI_CLASS] : 0;
}

static bool expect(struct capture *capture, const char *path)
{
    bool is_found = modules_of_program(&capture->modules, (uint32_t)getpid(), path);
    vec_each(file, &capture->modules.unprobed)
        (*file)->is_expected = true;
    return is_found;
}

/* The host's libc and loader are most likely the target's too. One batch fewer makes for a quicker start,
 * and a static program may exec a dynamic one without passing any probe. */
static void expect_host_libc(struct capture *capture)
{
    static const char *const paths[] = {"/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6",
                                        "/lib/ld-musl-x86_64.so.1"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (expect(capture, paths[i]))
            return;
}

bool capture_launch(struct capture *capture, uint32_t pid, const char *path)
{
    struct module_file *program = modules_of_program(&capture->modules, pid, path);
    if (program && !program->binary && file_elf_class(path)) {
        log_error("cannot trace %s: %s; give a whole x86-64 program", path, program->problem);
        return false;
    }
    expect_host_libc(capture);
    struct tracee *tracee = tracee_add(capture, pid, true);
    tracee->is_launcher = tracee->was_looked_at = true;
    probes_pin(capture->probes, pid);
    bool is_added = kernel_add_process(capture->kernel, pid, 0);
    if (is_added)
        probes_add_new_files(capture->probes, capture->kernel, &capture->modules);
    if (!is_added || descriptor_shortages()) {
        features_explain_failure("set up probes", errno);
        return false;
    }
    vec_each(file, &capture->modules.all) {
        if ((*file)->binary && (*file)->problem) {
            log_error("cannot probe %s: %s; `heapwarden doctor` checks this host", (*file)->path,
                      (*file)->problem);
            return false;
        }
    }
    return true;
}

void capture_expect_program(struct capture *capture, const char *path)
{
    expect(capture, path);
    expect_host_libc(capture);
    probes_add_new_files(capture->probes, capture->kernel, &capture->modules);
}

#define NO_DESCRIPTORS                                                                                       \
    "there are too few file descriptors, of which each thread takes a few; raise `ulimit -n`"

/* NULL if it can be traced. */
static const char *find_obstacle(const struct capture *capture, uint32_t pid)
{
    struct process_status status;
    errno = 0;
    if (!process_read_status(pid, &status) || status.is_zombie)
        return errno == EMFILE ? NO_DESCRIPTORS : "there is no such process; check the PID with ps";
    if (status.is_kernel_thread)
        return "it is a kernel thread; give the PID of a program";
    if (pid == (uint32_t)getpid() || (capture->probes && pid == probes_janitor_pid(capture->probes)))
        return "it is this tracer; give the PID of another program";
    char *maps = proc_read(pid, "maps", NULL);
    free(maps);
    if (!maps)
        return "its memory map cannot be read; run as root, outside any user namespace";
    char program[40];
    snprintf(program, sizeof(program), "/proc/%u/exe", pid);
    return file_elf_class(program) == ELFCLASS32 ? "it is 32-bit code; only x86-64 programs are supported"
                                                 : NULL;
}

/* The first thread may have exited while the others go on. */
static uint32_t any_thread(const struct capture *capture, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, pid);
    uint32_t tid = threads.count ? threads.items[0].tid : pid;
    vec_free(&threads);
    return tid;
}

static bool may_be_in_allocator(const struct seen_thread *thread)
{
    if (thread->view.wait == WAIT_NOTHING)
        return true;
    vec_each(frame, &thread->frames)
        if (frame_is_allocator(frame))
            return true;
    return false;
}

/* A call that began before the probes were live ends unseen. */
static void announce_threads(struct capture *capture, struct tracee *tracee)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
    struct look look = look_take(capture, tracee, &threads);
    vec_each(thread, &look.threads)
        capture_emit(capture, (struct event){.type = EVENT_THREAD_START,
                                             .pid = tracee->pid,
                                             .tid = thread->view.tid,
                                             .other = thread->view.tid,
                                             .flags = may_be_in_allocator(thread) ? THREAD_UNSETTLED : 0});
    look_free(&look);
    vec_free(&threads);
}

static struct tracee *take_up(struct capture *capture, uint32_t pid, bool is_traced)
{
    capture_advance(capture, clock_now());
    struct tracee *tracee = tracee_add(capture, pid, is_traced);
    tracee_meet(capture, tracee, any_thread(capture, pid));
    return tracee;
}

/* BPF takes a process out of the map when it sees it end. */
static bool has_ended_unseen(const struct capture *capture, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, pid);
    bool is_gone = !threads.count && !errno;
    vec_free(&threads);
    return is_gone && kernel_has_process(capture->kernel, pid);
}

static const char HAS_ENDED[] =
    "it ended while the probes were being set up; `run` sees a program from its start";

/* BPF ignores a process until it is in the map, so the map comes last: all its probes go live at once.
 * Returns what went wrong, or NULL. */
static const char *go_live(struct capture *capture, struct tracee *tracee)
{
    if (!tracee->is_traced || debugger_is_in_the_way(tracee, any_thread(capture, tracee->pid), false))
        return "a debugger has a breakpoint on an instruction that needs a probe; delete those in libc and "
               "the allocator";
    tracee->python_for_bpf = capture->options.no_python ? 0 : interpreter_setting(capture, tracee);
    if (!probes_cover(capture->probes, capture->kernel, tracee->pid) ||
        !kernel_add_process(capture->kernel, tracee->pid, tracee->python_for_bpf))
        return errno == EMFILE ? NO_DESCRIPTORS : strerror(errno);
    if (has_ended_unseen(capture, tracee->pid))
        return HAS_ENDED;
    struct sync_result sync = tracee_sync(capture, tracee, any_thread(capture, tracee->pid), 0);
    if (sync.has_added || sync.has_removed)
        kernel_renew_layout(capture->kernel, tracee->pid);
    capture_advance(capture, clock_now());
    announce_threads(capture, tracee);
    tracee_check_coverage(capture, tracee);
    return NULL;
}

/* Returns why it is not traced, or NULL. */
static const char *attach_one(struct capture *capture, uint32_t pid)
{
    struct tracee *tracee = take_up(capture, pid, true);
    const char *problem = go_live(capture, tracee);
    if (problem) {
        kernel_remove_process(capture->kernel, pid);
        capture->traced_count -= tracee->is_traced;
        tracee->is_traced = false;
        tracee->is_refused = true;
    }
    /* Those before it may be waiting for us. */
    kernel_drain(capture->kernel);
    return problem;
}

static bool is_taken_up(const struct capture *capture, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(capture, pid);
    return (tracee && (tracee->is_traced || tracee->is_refused || tracee->is_left_to_debugger)) ||
           kernel_has_process(capture->kernel, pid);
}

bool capture_attach(struct capture *capture, const u32_vec *pids, bool must_succeed)
{
    vec_each(pid, pids) {
        const char *obstacle = must_succeed ? find_obstacle(capture, *pid) : NULL;
        if (obstacle) {
            log_error("cannot attach to %u: %s", *pid, obstacle);
            return false;
        }
    }
    if (!capture->modules.all.count)
        expect_host_libc(capture);
    vec_each(pid, pids) {
        if (is_taken_up(capture, *pid))
            continue;
        const char *obstacle = find_obstacle(capture, *pid);
        if (!must_succeed && (obstacle || (capture->options.spares_debugged && process_debugger(*pid))))
            continue;
        const char *problem = obstacle ? obstacle : attach_one(capture, *pid);
        if (problem && must_succeed) {
            log_error("cannot attach to %u: %s", *pid, problem);
            return false;
        }
        if (problem && problem != HAS_ENDED)
            capture_blind_spot(capture, "process %u is not traced: %s", *pid, problem);
    }
    return true;
}

/* A child that is not traced yet may fork meanwhile. */
void capture_attach_descendants(struct capture *capture, uint32_t pid)
{
    enum {
        MAX_ROUNDS = 8
    };
    for (size_t round = 0, before = 0; round < MAX_ROUNDS && before != capture->traced_count; round++) {
        u32_vec family = processes_in_family(pid);
        before = capture->traced_count;
        capture_attach(capture, &family, false);
        vec_free(&family);
    }
}

bool capture_observe_family(struct capture *capture, uint32_t pid)
{
    const char *obstacle =
        tracee_find(capture, pid) || !capture->options.only_looks ? NULL : find_obstacle(capture, pid);
    if (obstacle) {
        log_error("cannot inspect %u: %s", pid, obstacle);
        return false;
    }
    u32_vec family = processes_in_family(pid);
    vec_each(member, &family)
        if (!tracee_find(capture, *member) &&
            (capture->options.only_looks || !kernel_has_process(capture->kernel, *member)) &&
            !find_obstacle(capture, *member) && take_up(capture, *member, false) && capture->probes)
            capture_blind_spot(
                capture, "children that were there before the attach are not traced, only watched for hangs");
    vec_free(&family);
    return true;
}
