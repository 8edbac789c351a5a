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

/* The event goes into the list even if the program cannot be attached, so that the caller closes it. */
static bool add_event(const struct kernel *kernel, int event, fd_vec *events)
{
    vec_push(events, event);
    return ioctl(event, PERF_EVENT_IOC_SET_BPF, kernel->fault_program) == 0;
}

static bool open_on_thread(const struct kernel *kernel, uint32_t tid, fd_vec *events)
{
    struct perf_event_attr inherited = every_fault;
    inherited.inherit = true;
    int event = perf_event_open(inherited, tid);
    if (event < 0)
        return errno == ESRCH; /* a thread that has ended needs none */
    return add_event(kernel, event, events);
}

static bool open_on_new_threads(const struct kernel *kernel, uint32_t pid, struct map *threads_done,
                                fd_vec *events)
{
    hw_thread_vec threads = kernel_list_threads(kernel, pid);
    bool ok = true;
    for (size_t i = 0; ok && i < threads.count; i++) {
        uint32_t tid = threads.items[i].tid;
        if (map_get(threads_done, tid))
            continue;
        map_put(threads_done, tid)->value = true;
        ok = open_on_thread(kernel, tid, events);
    }
    vec_free(&threads);
    return ok;
}

/* Threads may start meanwhile, so this goes on until a round finds no new one. Such a thread may inherit an
 * event and get its own too. It then has each fault sampled twice at worst. */
bool fault_events_open(const struct kernel *kernel, uint32_t pid, fd_vec *events)
{
    struct map threads_done = {0};
    bool ok = true;
    for (int round = 0; ok && round < MAX_ROUNDS; round++) {
        size_t threads_before = threads_done.count;
        ok = open_on_new_threads(kernel, pid, &threads_done, events);
        if (threads_done.count == threads_before)
            break;
    }
    map_free(&threads_done);
    return ok;
}

/* `scope` is a cgroup's directory, or -1. */
static bool open_on_cpu(const struct kernel *kernel, int cpu, int scope, fd_vec *events)
{
    int event = perf_event_open_on_cpu(every_fault, cpu, scope);
    /* Where perf belongs to a version 1 hierarchy, only the program keeps to the scope. */
    if (event < 0 && scope >= 0)
        event = perf_event_open_on_cpu(every_fault, cpu, -1);
    if (event < 0)
        return errno == ENODEV; /* the CPU is offline */
    return add_event(kernel, event, events);
}

bool fault_events_open_on_cpus(const struct kernel *kernel, const char *cgroup, fd_vec *events)
{
    int scope = cgroup ? open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    long cpus = sysconf(_SC_NPROCESSORS_CONF);
    bool ok = true;
    for (int cpu = 0; ok && cpu < cpus; cpu++)
        ok = open_on_cpu(kernel, cpu, scope, events);
    file_close(scope);
    return ok;
}

uint64_t fault_events_count(const fd_vec *events)
{
    uint64_t sum = 0;
    vec_each(event, events) {
        uint64_t count;
        if (read(*event, &count, sizeof(count)) == sizeof(count))
            sum += count;
    }
    return sum;
}

void fault_events_enable(const fd_vec *events, bool is_enabled)
{
    vec_each(event, events)
        ioctl(*event, is_enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}
