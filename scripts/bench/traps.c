/* traps OBJECT|- LIBRARY FREE_OFFSET OFFSET[,OFFSET...] CMD...: runs CMD under probes on free, and on the
 * functions that allocate and their returns. With `-` they do nothing; otherwise they run the three programs
 * of OBJECT, and another process looks at each record.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct perf_event_attr attr = {.size = sizeof(attr)};
static struct bpf_object *object;

static void probe(const char *offset, bool is_return, const char *program)
{
    attr.config = is_return;
    attr.probe_offset = strtoull(offset, NULL, 0);
    int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    if (event < 0 || (object && ioctl(event, PERF_EVENT_IOC_SET_BPF,
                                      bpf_program__fd(bpf_object__find_program_by_name(object, program)))))
        exit(1);
}

static int look_at(void *sum, void *record, size_t size)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        *(uint64_t *)sum += ((const uint64_t *)record)[i];
    return 0;
}

/* A ring that nobody reads is soon full, and then drops records much faster than it would take them. The
 * reader is a grandchild, so that CMD cannot wait for it. */
static void start_reader(void)
{
    struct pollfd command = {.fd = (int)syscall(SYS_pidfd_open, getpid(), 0), .events = POLLIN};
    uint64_t sum = 0;
    if (fork()) {
        wait(NULL);
        return;
    }
    if (fork())
        _exit(0);
    struct ring_buffer *ring =
        ring_buffer__new(bpf_object__find_map_fd_by_name(object, "ring"), look_at, &sum, NULL);
    while (ring && command.fd >= 0 && !poll(&command, 1, 1))
        ring_buffer__consume(ring);
    _exit(0);
}

int main(int count, char **arguments)
{
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    if (count < 6 || !type || fscanf(type, "%u", &attr.type) != 1)
        return 2;
    if (strcmp(arguments[1], "-") && (!(object = bpf_object__open(arguments[1])) || bpf_object__load(object)))
        return 1;
    if (object)
        start_reader();
    attr.uprobe_path = (uintptr_t)arguments[2];
    probe(arguments[3], false, "on_free");
    for (const char *offset; (offset = strsep(&arguments[4], ","));) {
        /* Without a program, the return probe alone makes the entry trap. */
        if (object)
            probe(offset, false, "on_malloc");
        probe(offset, true, "on_result");
    }
    execvp(arguments[5], arguments + 5);
    return 1;
}
