/* Notes the signals that are sent to `run` or to its command. A process cannot tell whether a signal was sent
 * to it alone or to its whole group, and `run` must know that to pass on only what its command has missed.
 *
 * The log goes on after tracing has been switched off, since `run` may outlast --duration. */
#pragma once

#include "out_of_memory.bpf.h"
#include "signals.h"

/* Its one value is the command's PID, or 0 while nothing is to be logged. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} signal_log_command SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, HW_SIGNAL_LOG_ENTRIES);
    __uint(value_size, sizeof(struct hw_sent_signal));
} signal_log SEC(".maps");

SEC("tp_btf/signal_generate")
int BPF_PROG(log_signal, int number, void *info, struct task_struct *receiver)
{
    __u32 zero = 0;
    const __u32 *command_pid = bpf_map_lookup_elem(&signal_log_command, &zero);
    if (!command_pid || !*command_pid)
        return 0;
    __u32 receiver_pid = visible_pid(receiver);
    if (receiver_pid != *command_pid && receiver_pid != tracer_pid)
        return 0;

    bool is_from_kernel = (__u64)info == SENT_BY_KERNEL;
    struct hw_sent_signal sent = {.time = bpf_ktime_get_ns(),
                                  .sender = is_from_kernel ? 0 : visible_pid(current_task()),
                                  .number = number,
                                  .is_for_command = receiver_pid == *command_pid};
    /* The signals of these two are never passed on, and some programs send themselves a great many. */
    if (sent.sender == *command_pid || sent.sender == tracer_pid)
        return 0;
    bpf_map_push_elem(&signal_log, &sent, BPF_EXIST);
    return 0;
}
