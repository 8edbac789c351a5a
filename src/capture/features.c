#include "capture/features.h"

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
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "capture/perf_event.h"
#include "capture/tracefs.h"
#include "records.h"

static bool is_listed(const char *list, const char *name)
{
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && !strncmp(list, name, length))
            return true;
    }
    return false;
}

static bool has_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, data))
        return false;
    uint64_t held = (uint64_t)data[1].effective << 32 | data[0].effective;
    uint64_t in_place_of_admin = 1ULL << CAP_BPF | 1ULL << CAP_PERFMON | 1ULL << CAP_CHECKPOINT_RESTORE;
    return held & 1U << CAP_SYS_PTRACE &&
           (held & 1U << CAP_SYS_ADMIN || (held & in_place_of_admin) == in_place_of_admin);
}

static bool has_btf(void)
{
    return !access("/sys/kernel/btf/vmlinux", R_OK);
}

static bool has_uprobes(void)
{
    return !access("/sys/bus/event_source/devices/uprobe/type", R_OK);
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

static bool has_dynamic_records(void)
{
    return libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, BPF_FUNC_ringbuf_reserve_dynptr, NULL) > 0;
}

/* The newest thing that we need. Sleepable uprobes are one release older. */
static bool has_scoped_iterators(void)
{
    struct btf *btf = btf__load_vmlinux_btf();
    bool found = btf && btf__find_by_name_kind(btf, "bpf_iter_task_type", BTF_KIND_ENUM) > 0;
    btf__free(btf);
    return found;
}

static bool has_watchpoints(void)
{
    static uint64_t word;
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type = HW_BREAKPOINT_W,
                                   .bp_addr = (uintptr_t)&word,
                                   .bp_len = 1,
                                   .exclude_kernel = true};
    int fd = perf_event_open(attr, 0);
    file_close(fd);
    return fd >= 0;
}

static void exit_as_caught(int number)
{
    _exit(number);
}

/* From Linux 6.11 a return probe makes a system call, which is illegal from anywhere else. Until 6.14 and
 * its backports, a seccomp filter that does not know the call kills the target. */
static bool seccomp_spares_return_probes(void)
{
    enum {
        URETPROBE_CALL = 335,
        AFFECTED = 100
    };
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, URETPROBE_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    int status[2] = {0};
    for (int is_filtered = 0; is_filtered < 2; is_filtered++) {
        pid_t child = fork();
        if (!child) {
            signal(SIGILL, exit_as_caught);
            if (is_filtered && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules});
            _exit(syscall(URETPROBE_CALL) < 0 && errno == EDOM ? AFFECTED : 0);
        }
        if (child > 0)
            waitpid(child, &status[is_filtered], 0);
    }
    return WEXITSTATUS(status[0]) != SIGILL || WEXITSTATUS(status[1]) != AFFECTED;
}

/* Probing a fast path saves a return probe there and costs a trap on the other paths. Under page-table
 * isolation a trap is worth five return probes. */
static bool has_cheap_traps(void)
{
    char *state = file_read("/sys/devices/system/cpu/vulnerabilities/meltdown", HW_PAGE, NULL);
    bool is_isolated = state && strstr(state, "PTI");
    free(state);
    return !is_isolated || is_listed(getenv("HEAPWARDEN_WITH"), FEATURE_CHEAP_TRAPS);
}

const struct feature features[] = {
    {"privileges",
     "run as root (sudo), or with CAP_SYS_PTRACE and either CAP_SYS_ADMIN or all of CAP_BPF, CAP_PERFMON and "
     "CAP_CHECKPOINT_RESTORE; a container must be privileged",
     has_privileges, true, false},
    {"BTF", "use a kernel built with CONFIG_DEBUG_INFO_BTF, as distributions' are, and mount /sys", has_btf,
     true, false},
    {"uprobes", "use a kernel built with CONFIG_UPROBE_EVENTS", has_uprobes, true, false},
    {"BPF", "allow the bpf system call: leave seccomp or a user namespace, or lift kernel lockdown", has_bpf,
     false, false},
    {"tracefs",
     "mount it (mount -t tracefs none /sys/kernel/tracing), or add CAP_SYS_ADMIN for a mount of our own",
     has_tracefs, false, false},
    {FEATURE_PERF_EVENTS,
     "add CAP_SYS_ADMIN or set kernel.perf_event_paranoid to 2, and let perf_event_open through seccomp",
     has_perf_events, false, false},
    {"BPF dynamic pointers", "use Linux 6.1 or later", has_dynamic_records, false, false},
    {FEATURE_SCOPED_ITERATORS, "use Linux 6.1 or later", has_scoped_iterators, false, false},
    {"hardware watchpoints",
     "only --guard needs them; a virtual machine must pass the debug registers through", has_watchpoints,
     false, true},
    {FEATURE_RETURN_PROBES, "a slower kind of probe is used in their place; Linux 6.14 has the fix",
     seccomp_spares_return_probes, false, true},
    {FEATURE_CHEAP_TRAPS, "this processor needs page-table isolation, so full tracing is slower",
     has_cheap_traps, false, true},
    {0},
};

bool feature_is_disabled(const char *name)
{
    return is_listed(getenv("HEAPWARDEN_WITHOUT"), name);
}

bool feature_is_present(const struct feature *feature)
{
    return !feature_is_disabled(feature->name) && feature->is_present();
}

bool features_have(const char *name)
{
    const struct feature *feature = features;
    while (feature->name && strcmp(feature->name, name) != 0)
        feature++;
    return feature->name && feature_is_present(feature);
}

static bool report_missing(bool only_basics)
{
    for (const struct feature *feature = features; feature->name; feature++) {
        if ((feature->is_basic || !only_basics) && !feature->is_optional && !feature_is_present(feature)) {
            log_error("cannot trace without %s: %s", feature->name, feature->remedy);
            return true;
        }
    }
    return false;
}

bool features_require_basics(void)
{
    return !report_missing(true);
}

void features_explain_failure(const char *operation, int error)
{
    if (error == EMFILE || error == ENFILE || descriptor_shortages())
        log_error("cannot %s: the limit of %" PRIu64 " open files is too low; raise `ulimit -n`", operation,
                  descriptor_limit());
    else if (!report_missing(false))
        log_error("cannot %s: %s; `heapwarden doctor` checks this host, and HEAPWARDEN_DEBUG=1 shows more",
                  operation, strerror(error));
}
