/* cuda-after-fork: a child uses CUDA that its parent had initialized. */
#include "detect/detector.h"

void detect_cuda_after_fork(struct analysis *analysis, struct process *process, const struct event *event)
{
    struct cuda_use *use = &process->cuda;
    if (!use->pid || use->pid == process->pid || use->is_reported)
        return;
    /* Without a driver nothing was initialized, and a child may well ask again whether there is a GPU. */
    if (event->flags & CUDA_ONLY_QUERY && !(process->space->module_flags & MODULE_CUDA_DRIVER))
        return;
    use->is_reported = true;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_CUDA_AFTER_FORK, event->stack);
    if (!finding)
        return;

    struct catalog *catalog = analysis->catalog;
    const char *culprit = stack_culprit(catalog, stack_skip_role(catalog, event->stack, FRAME_CUDA));
    if (use->stack)
        finding->message =
            must_format("%s uses CUDA in a forked child, after %s initialized it in process %u", culprit,
                        stack_culprit(catalog, stack_skip_role(catalog, use->stack, FRAME_CUDA)), use->pid);
    else
        finding->message =
            must_format("%s uses CUDA in a forked child of process %u, which had initialized it "
                        "before tracing began",
                        culprit, use->pid);
    finding_set_stack(finding, STACK_MAIN, event->stack, "The child called CUDA");
    finding_set_stack(finding, STACK_FORK, use->fork_stack, "It was forked");
    finding_set_stack(finding, STACK_INIT, use->stack, "The parent initialized CUDA");
    finding->hint = must_copy("CUDA does not survive a fork, and even counting devices initializes it. Fork "
                              "first, or start workers afresh (in Python, the `spawn` start method).");
    finding_publish(analysis, finding);
}
