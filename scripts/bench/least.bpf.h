/* The probes of the least tracers, which differ only in what they do with the stack. Each call makes one
 * record, with its time and thread. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 16 << 20);
} ring SEC(".maps");

/* The stack of the call that is under way. */
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, __u64);
} calls SEC(".maps");

/* Returns a key for it. */
static __always_inline __u64 take_stack(const struct pt_regs *registers);

static __always_inline __u64 *current_call(void)
{
    return bpf_task_storage_get(&calls, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline int send(__u64 address, __u64 stack)
{
    __u64 record[] = {address, stack, bpf_ktime_get_ns(), bpf_get_current_task_btf()->pid};
    bpf_ringbuf_output(&ring, record, sizeof(record), BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("uprobe")
int on_malloc(struct pt_regs *registers)
{
    __u64 *call = current_call();
    if (call)
        *call = take_stack(registers);
    return 0;
}

SEC("uretprobe")
int on_result(struct pt_regs *registers)
{
    const __u64 *call = current_call();
    return call && send(registers->ax, *call);
}

SEC("uprobe")
int on_free(struct pt_regs *registers)
{
    return registers->di && send(registers->di, take_stack(registers));
}
