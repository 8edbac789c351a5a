/* What no tracer with stacks can do without: for each call one read of the stack and one record. It does not
 * unwind, and knows neither the time nor the thread. */
#include "least.bpf.h"

static __u64 stack[128];

static __always_inline void take_stack(const struct pt_regs *registers)
{
    bpf_probe_read_user(stack, sizeof(stack), (const void *)registers->sp);
}

static __always_inline __u64 stack_key(void)
{
    return stack[0];
}
