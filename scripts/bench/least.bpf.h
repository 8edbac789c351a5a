/* The probes of both least tracers, which differ only in what they do with the stack. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 16 << 20);
} ring SEC(".maps");

static __always_inline void take_stack(const struct pt_regs *registers);
static __always_inline __u64 stack_key(void);

static __always_inline int send(__u64 address)
{
    __u64 record[] = {address, stack_key()};
    bpf_ringbuf_output(&ring, record, sizeof(record), BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("uprobe")
int on_malloc(struct pt_regs *registers)
{
    take_stack(registers);
    return 0;
}

SEC("uretprobe")
int on_result(struct pt_regs *registers)
{
    return send(registers->ax);
}

SEC("uprobe")
int on_free(struct pt_regs *registers)
{
    take_stack(registers);
    return send(registers->di);
}
