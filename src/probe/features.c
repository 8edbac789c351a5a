#include "probe/features.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/hw_breakpoint.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/caller.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "probe/perf_event.h"
#include "probe/tracefs.h"
#include "records.h"

static bool holds(const struct __user_cap_data_struct *sets, int capability)
{
    return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static bool has_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) != 0 || !holds(sets, CAP_SYS_PTRACE))
        return false;
    if (holds(sets, CAP_SYS_ADMIN))
        return true;
    return holds(sets, CAP_BPF) && holds(sets, CAP_PERFMON) && holds(sets, CAP_CHECKPOINT_RESTORE);
}

static bool has_btf(void)
{
    return access("/sys/kernel/btf/vmlinux", R_OK) == 0;
}

static bool has_uprobes(void)
{
    return access("/sys/bus/event_source/devices/uprobe/type", R_OK) == 0;
}

static bool has_bpf(void)
{
    return libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_KPROBE, NULL) > 0 &&
           libbpf_probe_bpf_map_type(BPF_MAP_TYPE_RINGBUF, NULL) > 0;
}

static bool has_tracefs(void)
{
    int tracefs = tracefs_open();
    file_close(tracefs);
    return tracefs >= 0;
}

static bool has_perf_events(void)
{
    int fd = perf_event_open_dummy(0);
    file_close(fd);
    return fd >= 0;
}

static bool has_bpf_helper(enum bpf_func_id helper)
{
    return libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, helper, NULL) > 0;
}

static bool has_dynamic_pointers(void)
{
    return has_bpf_helper(BPF_FUNC_ringbuf_reserve_dynptr);
}

static bool kernel_defines(const char *name, uint32_t kind)
{
    struct btf *btf = btf__load_vmlinux_btf();
    bool found = btf && btf__find_by_name_kind(btf, name, kind) > 0;
    btf__free(btf);
    return found;
}

/* The newest thing that we need. Sleepable uprobes are one release older. */
static bool has_scoped_iterators(void)
{
    return kernel_defines("bpf_iter_task_type", BTF_KIND_ENUM);
}

/* A return probe changes a return address on the stack. Unless the kernel changes it on the shadow stack too,
 * the return kills a process that has one. Linux has had shadow stacks since 6.6, and the function that does
 * so since 6.11. No such function is known for arm64. */
static bool shadow_stacks_allow_return_probes(void)
{
    enum {
        MAP_SHADOW_STACK_CALL = 453
    };
    /* The flags are invalid, which the call notices only if the kernel and the processor have
     * shadow stacks. */
    bool has_shadow_stacks = syscall(MAP_SHADOW_STACK_CALL, 0, 0, ~0U) < 0 && errno == EINVAL;
    return !has_shadow_stacks || kernel_defines("shstk_update_last_frame", BTF_KIND_FUNC);
}

/* For a child process. It writes to a watched word, and a timer kills it if that write never finishes. */
static bool survives_watchpoint(void)
{
    static volatile uint64_t word;
    static const struct bpf_insn nothing[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                              {.code = BPF_JMP | BPF_EXIT}};
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type = HW_BREAKPOINT_W,
                                   .bp_addr = (uintptr_t)&word,
                                   .bp_len = 1,
                                   .sample_period = 1,
                                   .exclude_kernel = true};
    int event = perf_event_open(attr, 0);
    if (event < 0)
        return false;
    ioctl(event, PERF_EVENT_IOC_SET_BPF,
          bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, NULL, "GPL", nothing, COUNT_OF(nothing), NULL));
    struct itimerval cpu_time_limit = {.it_value.tv_usec = 200 * MILLISECOND / MICROSECOND};
    setitimer(ITIMER_PROF, &cpu_time_limit, NULL);
    word = 1;
    return true;
}

/* For a child that tries something out. It needs this one signal, which `run` has blocked, and must not die
 * of another that is sent to the process group. */
static void receive_only(int number, void (*handler)(int))
{
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, number);
    signal(number, handler);
    sigprocmask(SIG_SETMASK, &others, NULL);
}

/* Until Linux 6.6 and its backports, arm64 repeats an instruction for ever if its watchpoint has
 * a program. */
static bool has_watchpoints(void)
{
    pid_t child = fork();
    if (child == 0) {
        receive_only(SIGPROF, SIG_DFL);
        _exit(survives_watchpoint() ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* What becomes of the system call of return probes, when a program makes it by itself. */
enum call_outcome {
    CALL_OTHER_OUTCOME,
    CALL_RAISES_SIGILL, /* so the kernel has the call */
    CALL_IS_FILTERED,
};

static void exit_for_sigill(int number)
{
    (void)number;
    _exit(CALL_RAISES_SIGILL);
}

/* The call then fails with EDOM, which nothing else would give it. */
static void filter_return_probe_call(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCH_URETPROBE_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules});
}

static enum call_outcome try_return_probe_call(bool has_filter)
{
    pid_t child = fork();
    if (child == 0) {
        receive_only(SIGILL, exit_for_sigill);
        if (has_filter)
            filter_return_probe_call();
        bool is_filtered = syscall(ARCH_URETPROBE_CALL) < 0 && errno == EDOM;
        _exit(is_filtered ? CALL_IS_FILTERED : CALL_OTHER_OUTCOME);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        return CALL_OTHER_OUTCOME;
    return WEXITSTATUS(status);
}

/* From Linux 6.11 a return probe makes a system call, which is illegal from anywhere else. Until 6.14 and
 * its backports, a seccomp filter that does not know the call kills the target. */
static bool seccomp_spares_return_probes(void)
{
    bool kernel_has_call =
        ARCH_URETPROBE_CALL && try_return_probe_call(/*has_filter=*/false) == CALL_RAISES_SIGILL;
    return !kernel_has_call || try_return_probe_call(/*has_filter=*/true) != CALL_IS_FILTERED;
}

/* Probing a fast path saves a return probe there and costs a trap on the other paths. Under page-table
 * isolation a trap is worth five return probes. */
static bool has_cheap_traps(void)
{
    char *state = file_read("/sys/devices/system/cpu/vulnerabilities/meltdown", HW_PAGE, NULL);
    bool is_isolated = state && strstr(state, "PTI");
    free(state);
    return !is_isolated || feature_is_forced(feature_info(FEATURE_CHEAP_TRAPS)->name);
}

static const struct {
    struct feature_info info;
    bool (*is_present)(void);
} features[FEATURE_COUNT] = {
    [FEATURE_PRIVILEGES] =
        {
            .info.name = "privileges",
            .info.remedy = "run as root (sudo), or with CAP_SYS_PTRACE and either CAP_SYS_ADMIN or all of "
                           "CAP_BPF, CAP_PERFMON and CAP_CHECKPOINT_RESTORE; a container must be privileged",
            .info.is_basic = true,
            .is_present = has_privileges,
        },
    [FEATURE_BTF] =
        {
            .info.name = "BTF",
            .info.remedy =
                "use a kernel built with CONFIG_DEBUG_INFO_BTF, as distributions' are, and mount /sys",
            .info.is_basic = true,
            .is_present = has_btf,
        },
    [FEATURE_UPROBES] =
        {
            .info.name = "uprobes",
            .info.remedy = "use a kernel built with CONFIG_UPROBE_EVENTS",
            .info.is_basic = true,
            .is_present = has_uprobes,
        },
    [FEATURE_BPF] =
        {
            .info.name = "BPF",
            .info.remedy = "use Linux 5.10 or later, and allow the bpf system call: leave seccomp or a user "
                           "namespace, or lift kernel lockdown",
            .is_present = has_bpf,
        },
    [FEATURE_TRACEFS] =
        {
            .info.name = "tracefs",
            .info.remedy = "mount it (mount -t tracefs none /sys/kernel/tracing), or add CAP_SYS_ADMIN for a "
                           "mount of our own",
            .is_present = has_tracefs,
        },
    [FEATURE_PERF_EVENTS] =
        {
            .info.name = "perf events",
            .info.remedy = "add CAP_SYS_ADMIN or set kernel.perf_event_paranoid to 2, and let "
                           "perf_event_open through seccomp",
            .is_present = has_perf_events,
        },
    [FEATURE_DYNAMIC_POINTERS] =
        {
            .info.name = "BPF dynamic pointers",
            .info.remedy = "tracing is weaker without them; Linux 6.1 has them",
            .info.is_optional = true,
            .is_present = has_dynamic_pointers,
        },
    [FEATURE_SCOPED_ITERATORS] =
        {
            .info.name = "per-process task iterators",
            .info.remedy = "tracing is weaker without them; Linux 6.1 has them",
            .info.is_optional = true,
            .is_present = has_scoped_iterators,
        },
    [FEATURE_WATCHPOINTS] =
        {
            .info.name = "hardware watchpoints",
            .info.remedy = "only --guard needs them; a virtual machine must pass the debug registers "
                           "through, and arm64 needs Linux 6.6 or a backport",
            .info.is_optional = true,
            .is_present = has_watchpoints,
        },
    [FEATURE_RETURN_PROBES] =
        {
            .info.name = "return probes under seccomp",
            .info.remedy = "a slower kind of probe is used in their place; Linux 6.14 has the fix",
            .info.is_optional = true,
            .is_present = seccomp_spares_return_probes,
        },
    [FEATURE_SHADOW_STACK_PROBES] =
        {
            .info.name = "return probes under shadow stacks",
            .info.remedy = "a slower kind of probe is used in their place; Linux 6.11 has the fix for x86-64",
            .info.is_optional = true,
            .is_present = shadow_stacks_allow_return_probes,
        },
    [FEATURE_CHEAP_TRAPS] =
        {
            .info.name = "cheap traps",
            .info.remedy = "this processor needs page-table isolation, so full tracing is slower",
            .info.is_optional = true,
            .is_present = has_cheap_traps,
        },
};

const struct feature_info *feature_info(enum feature feature)
{
    assert(feature < FEATURE_COUNT);
    return &features[feature].info;
}

/* Only a success is remembered, because a trial may have failed for want of a descriptor. */
bool features_have(enum feature feature)
{
    static bool is_known_present[FEATURE_COUNT];
    if (!is_known_present[feature])
        is_known_present[feature] = !features_is_ruled_out(feature) && features[feature].is_present();
    return is_known_present[feature];
}

bool features_is_ruled_out(enum feature feature)
{
    return feature_is_disabled(feature_info(feature)->name);
}

bool features_allow_pauses(void)
{
    return features_have(FEATURE_DYNAMIC_POINTERS) && features_have(FEATURE_SCOPED_ITERATORS);
}

/* Logs the first feature that is needed and missing. Returns whether there is one. */
static bool report_missing(bool only_basics)
{
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        const struct feature_info *info = feature_info(feature);
        if (info->is_optional || (only_basics && !info->is_basic))
            continue;
        if (!features_have(feature)) {
            log_error("cannot trace without %s: %s. " COMMANDS_WITHOUT_BPF, info->name, info->remedy);
            if (feature == FEATURE_PRIVILEGES)
                caller_note_refusal();
            return true;
        }
    }
    return false;
}

bool features_require_basics(void)
{
    return !report_missing(/*only_basics=*/true);
}

/* Whether the limit on locked memory explains an EPERM. Before Linux 5.11, BPF's memory counts against it.
 * libbpf lifts the limit there, but may not be allowed to. */
static bool is_locked_memory_limited(void)
{
    struct rlimit limit;
    bool has_limit = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    if (!has_limit || !has_privileges())
        return false;
    /* If a small map and a small program fit, then BPF as such is allowed. */
    if (libbpf_probe_bpf_map_type(BPF_MAP_TYPE_ARRAY, NULL) <= 0 || !has_bpf_helper(BPF_FUNC_ktime_get_ns))
        return false;
    /* This helper came with Linux 5.11 too. */
    return !has_bpf_helper(BPF_FUNC_get_current_task_btf);
}

void features_explain_failure(const char *operation, int error)
{
    if (error == EMFILE || error == ENFILE || descriptor_shortages())
        log_error("cannot %s: the limit of %" PRIu64 " open files is too low; raise `ulimit -n`", operation,
                  descriptor_limit());
    else if (error == EPERM && is_locked_memory_limited())
        log_error("cannot %s: before Linux 5.11 they count against the limit on locked memory; raise `ulimit "
                  "-l` to unlimited",
                  operation);
    else if (!report_missing(/*only_basics=*/false))
        log_error("cannot %s: %s; `heapwarden doctor` checks this host, and HEAPWARDEN_DEBUG=1 shows more",
                  operation, strerror(error));
}
