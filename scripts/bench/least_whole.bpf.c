/* The reads without which a deep stack of Python's cannot be told from the last one. It unwinds nothing, and
 * neither reads Python's frames nor looks at a block. */
#include "least.bpf.h"

#define READS_TO_PYTHON_FRAME 3 /* the thread's slot, its state, and in 3.12 a struct on the C stack */

/* About what 64 frames span. */
static __u64 stack[1024];

static __always_inline __u64 take_stack(const struct pt_regs *registers)
{
    __u64 size = bpf_get_current_task_btf()->mm->start_stack - registers->sp, word = 0;
    bpf_probe_read_user(stack, size < sizeof(stack) ? size : sizeof(stack), (const void *)registers->sp);
    for (int i = 0; i < READS_TO_PYTHON_FRAME; i++)
        bpf_probe_read_user(&word, sizeof(word), (const void *)registers->sp);
    return stack[0];
}
