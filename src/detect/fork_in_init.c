/* fork-in-init: a threaded process forks while a one-time initializer is running.
 *
 * The probes say which initializers have begun. One that began before the probes were there shows only in its
 * thread's stack. Initializers nest, and one for each thread is reported. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* An exception from a constructor ends a dlopen without passing our probes. So a constructor that is on
 * record counts only if the thread's stack agrees, or if the thread is running and has no stack to go by. */
static bool is_still_running(const struct catalog *catalog, const struct thread_view *thread,
                             const struct initializer *initializer)
{
    if (initializer->kind != INIT_CONSTRUCTOR)
        return true;
    if (!initializer->module)
        return false;
    return thread->wait == WAIT_NOTHING || stack_find_role(catalog, thread->stack, FRAME_DLOPEN);
}

/* The library whose constructors the dlopen at `load` is running: the outermost one that it has called. */
static uint32_t find_constructed_module(const struct catalog *catalog, uint32_t stack, uint32_t load)
{
    uint32_t module = 0;
    for (uint32_t at = stack; at != load; at = stack_caller(catalog, at))
        if (!(stack_module_flags(catalog, at) & MODULE_RUNTIME))
            module = stack_frame(catalog, at)->module;
    return module;
}

/* Returns whether the thread's stack shows a once routine or a constructor, and then fills in `found`. */
static bool find_on_stack(const struct catalog *catalog, const struct thread_view *thread,
                          struct initializer *found)
{
    uint32_t once = stack_find_role(catalog, thread->stack, FRAME_ONCE_CALL);
    if (once) {
        *found = (struct initializer){
            .kind = INIT_ONCE, .word = thread->running_once, .tid = thread->tid, .stack = once};
        return true;
    }
    /* A dlopen is running constructors only if it has called code outside the runtime. */
    uint32_t load = stack_find_role(catalog, thread->stack, FRAME_DLOPEN);
    uint32_t outside_runtime = stack_skip_runtime(catalog, thread->stack);
    if (!load || stack_find_role(catalog, outside_runtime, FRAME_DLOPEN) != load)
        return false;
    *found = (struct initializer){.kind = INIT_CONSTRUCTOR,
                                  .tid = thread->tid,
                                  .stack = load,
                                  .module = find_constructed_module(catalog, outside_runtime, load)};
    return true;
}

static void report_fork_in_init(struct analysis *analysis, const struct process *process,
                                const struct fork_state *fork, const struct thread_view *thread,
                                const struct initializer *initializer)
{
    uint64_t identity = hash_combine(analysis_identity_of_stack(analysis, fork->stack),
                                     stack_fingerprint(analysis->catalog, initializer->stack, 1));
    struct finding *finding = finding_begin(analysis, process, FINDING_FORK_IN_INIT, identity);
    if (!finding)
        return;
    struct fork_in_init_facts *facts = &finding->facts.fork_in_init;
    facts->initializer = initializer_facts_of(analysis->catalog, process, initializer);
    facts->is_on_forking_thread = initializer->tid == fork->forker;
    if (initializer->kind != INIT_CONSTRUCTOR)
        finding->address = initializer->word;
    finding->stacks[STACK_MAIN].stack = fork->stack;
    finding->stacks[STACK_INIT].stack = initializer->stack;
    if (!facts->is_on_forking_thread)
        finding->stacks[STACK_OWNER].stack = thread->stack;
    finding_publish(analysis, finding, FACTS_FORK_IN_INIT);
}

/* If the fork could not be paused, the snapshot came later, and only the stack of the fork itself is certain.
 * A static local's initializer does not show in a stack, so that one is still taken from the probes. */
static void check_forking_thread_alone(struct analysis *analysis, const struct process *process,
                                       const struct fork_state *fork)
{
    struct thread_view forker = {.tid = fork->forker, .stack = fork->stack};
    struct initializer found = {0};
    vec_each(initializer, &process->initializers)
        if (initializer->tid == forker.tid && initializer->kind == INIT_GUARD)
            found = *initializer;
    if (found.tid || find_on_stack(analysis->catalog, &forker, &found))
        report_fork_in_init(analysis, process, fork, &forker, &found);
}

static void check_thread(struct analysis *analysis, const struct process *process,
                         const struct fork_state *fork, const struct thread_view *thread)
{
    struct initializer found = {0};
    vec_each(initializer, &process->initializers)
        if (initializer->tid == thread->tid && is_still_running(analysis->catalog, thread, initializer))
            found = *initializer;

    /* The stack of a thread that was running changed while it was read. The forking thread is paused. */
    bool is_stack_reliable = thread->wait != WAIT_NOTHING || thread->tid == fork->forker;
    if (found.tid || (is_stack_reliable && find_on_stack(analysis->catalog, thread, &found)))
        report_fork_in_init(analysis, process, fork, thread, &found);
}

void detect_fork_in_init(struct analysis *analysis, struct process *process, const struct event *snapshot)
{
    const struct fork_state *fork = process_thread(process, snapshot->tid)->fork;
    if (!fork || fork->has_snapshot)
        return;
    if (snapshot->flags & SNAPSHOT_LATE) {
        check_forking_thread_alone(analysis, process, fork);
        return;
    }
    vec_each(thread, &process->snapshot)
        check_thread(analysis, process, fork, thread);
}
