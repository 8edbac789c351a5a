/* device-out-of-memory: a framework was refused a device's memory.
 *
 * Programs catch that error on purpose, to find the largest batch that fits. So a refusal waits in the
 * process until its outcome is known. It is an error if the process fails, and a warning if the process goes
 * on or ends well. A process that neither goes on nor ends gets the warning after a while, and the error as
 * well if it fails later. */
#include <sys/wait.h>

#include "detect/detector.h"
#include "detect/refusal_cause.h"

/* A process that still allocates so long after a refusal has got over it. */
#define RECOVERY_TIME (10 * SECOND)

static const struct device *device_of(const struct process *process, const struct event *request)
{
    return devices_find(&process->devices, request->device_refusal.name);
}

/* The outermost Python frame, which is in the script; or the whole stack if it has none. */
static uint32_t start_of_program(const struct catalog *catalog, uint32_t stack)
{
    uint32_t outermost = stack;
    for (; stack; stack = stack_caller(catalog, stack))
        if (stack_frame(catalog, stack)->roles & FRAME_PYTHON)
            outermost = stack;
    return outermost;
}

/* Which line happens to be refused is chance, so that is no part of the identity. */
static uint64_t identity_of(const struct analysis *analysis, const struct device_refusal *refusal,
                            bool is_fatal)
{
    uint32_t place = start_of_program(analysis->catalog, refusal->request.stack);
    if (refusal->cause == REFUSAL_GROWTH) {
        place = stack_find_role(analysis->catalog, refusal->fastest_growing.stack, FRAME_PYTHON);
        if (!place)
            place = refusal->fastest_growing.stack;
    }
    uint64_t identity = hash_combine(analysis_identity_of_stack(analysis, place), refusal->cause);
    return hash_combine(identity, is_fatal);
}

static void report(struct analysis *analysis, const struct process *process, bool is_fatal)
{
    const struct device_refusal *refusal = &process->refusal;
    struct finding *finding = finding_begin(analysis, process, FINDING_DEVICE_OUT_OF_MEMORY,
                                            identity_of(analysis, refusal, is_fatal));
    if (!finding)
        return;
    const struct event *request = &refusal->request;
    finding->is_error = is_fatal;
    finding->tid = request->tid;
    finding->time = request->time;
    finding->size = request->device_refusal.size;
    finding->has_size = true;
    finding->allocator = request->device_refusal.allocator;
    finding->stacks[STACK_MAIN].stack = request->stack;
    if (refusal->lines.count)
        finding->stacks[STACK_ALLOC].stack = refusal->lines.items[0].stack;

    struct device_refusal *facts = &finding->facts.device_refusal;
    *facts = *refusal;
    facts->lines = (device_line_vec){0};
    vec_append(&facts->lines, &refusal->lines);
    finding_publish(analysis, finding, FACTS_DEVICE_REFUSAL);
}

static void warn_once(struct analysis *analysis, struct process *process)
{
    if (!process->is_refusal_reported)
        report(analysis, process, /*is_fatal=*/false);
    process->is_refusal_reported = true;
}

static void close_refusal(struct process *process)
{
    vec_free(&process->refusal.lines);
    process->has_refusal = false;
    process->is_refusal_reported = false;
}

static bool has_failed(const struct event *exit)
{
    int status = (int)exit->exit.status;
    if (WIFSIGNALED(status))
        return !signal_asks_to_end((uint32_t)WTERMSIG(status));
    return WEXITSTATUS(status) != 0;
}

/* A handler may allocate as the program fails, to save its work. So only the line that was refused shows at
 * once that the program goes on. */
static bool has_recovered(const struct event *request, const struct event *event)
{
    bool is_pool_allocation = event->type == EVENT_DEVICE_ALLOC && !(event->flags & DEVICE_OF_DRIVER);
    bool is_much_later = event->time >= request->time + RECOVERY_TIME;
    return is_pool_allocation && (is_much_later || event->stack == request->stack);
}

void detect_outcome_of_refusal(struct analysis *analysis, struct process *process, const struct event *event)
{
    assert(process->has_refusal);
    const struct event *request = &process->refusal.request;
    if (event->type == EVENT_EXIT && has_failed(event)) {
        report(analysis, process, /*is_fatal=*/true);
        close_refusal(process);
        return;
    }
    bool has_waited = event->time >= request->time + DEVICE_REFUSAL_PATIENCE;
    bool leaves_model = event->type == EVENT_EXIT || event->type == EVENT_DETACH || event->type == EVENT_EXEC;
    bool is_over = leaves_model || event->type == EVENT_DEVICE_REFUSAL || has_recovered(request, event);
    if (is_over || has_waited)
        warn_once(analysis, process);
    if (is_over)
        close_refusal(process);
}

void detect_device_refusal(struct analysis *analysis, struct process *process, const struct event *request)
{
    assert(!process->has_refusal);
    const struct device *device = device_of(process, request);
    if (!device)
        return;
    process->refusal = refusal_examine(analysis->catalog, device, request);
    process->has_refusal = true;
}

u32_vec device_refusal_stacks_to_group(const struct process *process, const struct event *request)
{
    const struct device *device = device_of(process, request);
    return device ? refusal_stacks_to_group(device) : (u32_vec){0};
}
