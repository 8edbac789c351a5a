/* traps OBJECT|- LIBRARY MALLOC_OFFSET FREE_OFFSET CMD...: runs CMD under probes on malloc, its return and
 * free. With `-` they do nothing; otherwise they run the three programs of OBJECT, whose ring is never read.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    static const char *const programs[] = {"on_malloc", "on_result", "on_free"};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    struct perf_event_attr attr = {.size = sizeof(attr)};
    if (count < 6 || !type || fscanf(type, "%u", &attr.type) != 1)
        return 2;
    struct bpf_object *object = strcmp(arguments[1], "-") ? bpf_object__open(arguments[1]) : NULL;
    if (strcmp(arguments[1], "-") && (!object || bpf_object__load(object)))
        return 1;
    attr.uprobe_path = (uintptr_t)arguments[2];
    /* Without a program, the return probe alone makes malloc's entry trap. */
    for (int i = !object; i < 3; i++) {
        attr.config = i == 1; /* bit 0 asks for a return probe */
        attr.probe_offset = strtoull(arguments[i < 2 ? 3 : 4], NULL, 0);
        int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
        if (event < 0 ||
            (object && ioctl(event, PERF_EVENT_IOC_SET_BPF,
                             bpf_program__fd(bpf_object__find_program_by_name(object, programs[i])))))
            return 1;
    }
    execvp(arguments[5], arguments + 5);
    return 1;
}
