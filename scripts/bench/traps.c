/* traps LIBRARY MALLOC_OFFSET FREE_OFFSET CMD...: runs CMD under probes that do nothing, which is the least
 * that any uprobe tracer can cost. */
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    struct perf_event_attr attr = {.size = sizeof(attr), .uprobe_path = (uintptr_t)arguments[1]};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    if (count < 5 || !type || fscanf(type, "%u", &attr.type) != 1)
        return 2;
    for (int is_malloc = 0; is_malloc < 2; is_malloc++) {
        attr.config = is_malloc; /* bit 0 asks for a return probe */
        attr.probe_offset = strtoull(arguments[3 - is_malloc], NULL, 0);
        if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0)
            return 1;
    }
    execv(arguments[4], arguments + 4);
    return 1;
}
