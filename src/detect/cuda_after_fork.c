/* cuda-after-fork: a forked child uses CUDA after its parent has initialized it. The driver's state does not
 * survive a fork, so the call fails or hangs. */
#include "detect/detector.h"

/* Without a driver nothing was initialized, and a child may well ask again whether there is a GPU. */
static bool is_harmless_query(const struct process *process, const struct event *call)
{
    return call->flags & CUDA_ONLY_QUERY && !(process->space->module_flags & MODULE_CUDA_DRIVER);
}

void detect_cuda_after_fork(struct analysis *analysis, struct process *process, const struct event *call)
{
    struct cuda_use *first_use = &process->cuda;
    /* Where there is no device, a child gets the same error as its parent did, with or without the fork. */
    if (first_use->has_no_device || call->flags & CUDA_FOUND_NO_DEVICE)
        return;
    bool is_inherited = first_use->pid && first_use->pid != process->pid;
    if (!is_inherited || first_use->is_reported || is_harmless_query(process, call))
        return;
    first_use->is_reported = true;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_CUDA_AFTER_FORK, call->stack);
    if (!finding)
        return;
    finding->stacks[STACK_MAIN].stack = call->stack;
    finding->stacks[STACK_FORK].stack = first_use->fork_stack;
    finding->stacks[STACK_INIT].stack = first_use->stack;
    finding->facts.cuda_after_fork.initializing_pid = first_use->pid;
    finding_publish(analysis, finding, FACTS_CUDA_AFTER_FORK);
}
