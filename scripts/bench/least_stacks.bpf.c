/* The least that tells stacks apart: it follows frame pointers, which is the cheapest way to unwind, and
 * sends a stack only the first time. It keeps to one thread, and nothing stores what it sends. */
#include "least.bpf.h"

#define STACK_WORDS 256
#define DEPTH 32
#define SEEN_STACKS (1 << 19)

static __u64 stack[STACK_WORDS], frames[DEPTH], seen[SEEN_STACKS];

static __always_inline __u64 take_stack(const struct pt_regs *registers)
{
    __u64 sp = registers->sp, fp = registers->bp, sum = registers->ip;
    bpf_probe_read_user(stack, sizeof(stack), (const void *)sp);
    for (int i = 0; i < DEPTH && fp - sp < sizeof(stack); i++) {
        __u64 at = (fp - sp) / 8;
        frames[i] = stack[(at + 1) % STACK_WORDS];
        sum = (sum ^ frames[i]) * 0x9e3779b97f4a7c15ULL;
        fp = stack[at % STACK_WORDS];
    }
    __u64 *slot = &seen[(sum >> 40) % SEEN_STACKS];
    if (*slot != sum)
        bpf_ringbuf_output(&ring, frames, sizeof(frames), BPF_RB_NO_WAKEUP);
    *slot = sum;
    return sum;
}
