/* What no tracer with stacks can do without: for each call one read of the stack and one record. It does not
 * unwind, and knows neither the time nor the thread. */
#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 16 << 20);
} ring SEC(".maps");

static __u64 stack[128];

static __always_inline int send(__u64 address)
{
    __u64 record[] = {address, stack[0]};
    bpf_ringbuf_output(&ring, record, sizeof(record), BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("uprobe")
int on_malloc(struct pt_regs *registers)
{
    bpf_probe_read_user(stack, sizeof(stack), (const void *)registers->sp);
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
    bpf_probe_read_user(stack, sizeof(stack), (const void *)registers->sp);
    return send(registers->di);
}
