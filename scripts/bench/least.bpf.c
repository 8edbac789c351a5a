/* What no tracer with stacks can do without: for each call one read of the stack and one record. It does not
 * unwind. */
#include "least.bpf.h"

static __u64 stack[128];

static __always_inline __u64 take_stack(const struct pt_regs *registers)
{
    bpf_probe_read_user(stack, sizeof(stack), (const void *)registers->sp);
    return stack[0];
}
