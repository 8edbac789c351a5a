#include "probe/signal_log.h"

#include <bpf/bpf.h>

#include "probe/kernel.h"
#include "probe/skeleton.h"

struct signal_log signal_log_start(const struct kernel *kernel, uint32_t command_pid)
{
    uint32_t only_key = 0;
    bpf_map_update_elem(bpf_map__fd(kernel->object->maps.signal_log_command), &only_key, &command_pid,
                        BPF_ANY);
    return (struct signal_log){.queue = bpf_map__fd(kernel->object->maps.signal_log),
                               .stopped_processes = &kernel->control->stopped_processes};
}

bool signal_log_next(const struct signal_log *log, struct hw_sent_signal *entry)
{
    return bpf_map_lookup_and_delete_elem(log->queue, NULL, entry) == 0;
}
