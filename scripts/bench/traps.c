/* traps LIBRARY FREE_OFFSET MALLOC_OFFSET CMD...: runs CMD under probes that have no program, on free and on
 * malloc's return. That is the least that any tracer with uprobes costs. */
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void probe(struct perf_event_attr attr, const char *offset, bool is_return)
{
    attr.config = is_return;
    attr.probe_offset = strtoull(offset, NULL, 0);
    if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0)
        exit(1);
}

int main(int count, char **arguments)
{
    struct perf_event_attr attr = {.size = sizeof(attr)};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    if (count < 5 || !type || fscanf(type, "%u", &attr.type) != 1)
        return 2;
    attr.uprobe_path = (uintptr_t)arguments[1];
    probe(attr, arguments[2], /*is_return=*/false);
    /* A return probe makes the entry trap too. */
    probe(attr, arguments[3], /*is_return=*/true);
    execvp(arguments[4], arguments + 4);
    return 1;
}
