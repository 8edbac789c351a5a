#include "probe/fault_events.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/map.h"
#include "probe/perf_event.h"

#define MAX_ROUNDS 8

static const struct perf_event_attr every_fault = {.type = PERF_TYPE_SOFTWARE,
                                                   .config = PERF_COUNT_SW_PAGE_FAULTS,
                                                   .sample_period = 1,
                                                   .sample_type = PERF_SAMPLE_ADDR};

static bool open_event(const struct kernel *kernel, uint32_t tid, fd_vec *events)
{
    struct perf_event_attr inherited = every_fault;
    inherited.inherit = true;
    int event = perf_event_open(inherited, tid);
    if (event < 0)
        return errno == ESRCH;
    vec_push(events, event);
    return !ioctl(event, PERF_EVENT_IOC_SET_BPF, kernel->fault_program);
}

/* A thread that is started meanwhile may get two events, and then has each fault sampled twice at worst. */
bool fault_events_open(const struct kernel *kernel, uint32_t pid, fd_vec *events)
{
    struct map covered = {0};
    bool ok = true;
    for (size_t round = 0, before = SIZE_MAX; ok && round < MAX_ROUNDS && covered.count != before; round++) {
        hw_thread_vec threads = kernel_list_threads(kernel, pid);
        before = covered.count;
        vec_each(thread, &threads)
            ok = ok && (map_put(&covered, thread->tid)->value++ || open_event(kernel, thread->tid, events));
        vec_free(&threads);
    }
    map_free(&covered);
    return ok;
}

bool fault_events_open_on_cpus(const struct kernel *kernel, const char *cgroup, fd_vec *events)
{
    int scope = cgroup ? open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    bool ok = true;
    for (int cpu = 0; ok && cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
        int event = perf_event_open_on_cpu(every_fault, cpu, scope);
        /* Where perf belongs to a version 1 hierarchy, only the program keeps to the scope. */
        if (event < 0 && scope >= 0)
            event = perf_event_open_on_cpu(every_fault, cpu, -1);
        ok = event < 0 ? errno == ENODEV : !ioctl(event, PERF_EVENT_IOC_SET_BPF, kernel->fault_program);
        if (event >= 0)
            vec_push(events, event);
    }
    file_close(scope);
    return ok;
}

uint64_t fault_events_count(const fd_vec *events)
{
    uint64_t sum = 0, count;
    vec_each(event, events)
        sum += read(*event, &count, sizeof(count)) == sizeof(count) ? count : 0;
    return sum;
}

void fault_events_enable(const fd_vec *events, bool is_enabled)
{
    vec_each(event, events)
        ioctl(*event, is_enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}
