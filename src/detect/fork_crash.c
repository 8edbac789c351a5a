/* fork-crash: a forked child dies inside a library that had threads in the parent, or whose initializer
 * another thread was running at the fork. The child has the library's state, but not those threads. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* The stack from the code that faulted: past the frames of a crash handler and of the C runtime. */
static uint32_t find_crash_site(const struct catalog *catalog, uint32_t stack)
{
    uint32_t signal_frame = stack_find_role(catalog, stack, FRAME_SIGNAL);
    return stack_skip_runtime(catalog, signal_frame ? signal_frame : stack);
}

static uint32_t module_of_initializer(const struct catalog *catalog, const struct initializer *initializer)
{
    if (initializer->kind == INIT_CONSTRUCTOR)
        return initializer->module;
    return calling_module(catalog, initializer->stack);
}

/* An initializer of the library that the child will never finish, or NULL. */
static const struct initializer *find_unfinished_initializer(const struct catalog *catalog,
                                                             const struct fork_state *fork, uint32_t library)
{
    vec_each(initializer, &fork->initializers)
        if (initializer->tid != fork->forker && module_of_initializer(catalog, initializer) == library)
            return initializer;
    return NULL;
}

bool detect_fork_crash(struct analysis *analysis, const struct process *process, const struct event *crash)
{
    const struct catalog *catalog = analysis->catalog;
    const struct fork_state *fork = process->birth_fork;
    if (!fork || !(crash->flags & CRASH_FATAL))
        return false;
    uint32_t site = find_crash_site(catalog, crash->stack);
    uint32_t library = stack_frame(catalog, site)->module;
    if (!library || is_general_code(catalog, site))
        return false;
    const struct thread_view *worker = parent_worker_of(fork, library);
    const struct initializer *initializer = find_unfinished_initializer(catalog, fork, library);
    if (!worker && !initializer)
        return false;

    struct finding *finding = finding_begin_at(analysis, process, FINDING_FORK_CRASH, site);
    if (!finding)
        return true;
    struct fork_crash_facts *facts = &finding->facts.fork_crash;
    facts->parent = fork->parent;
    facts->signal = crash->crash.signal;
    finding->library = library;
    finding->stacks[STACK_MAIN].stack = crash->stack;
    finding->stacks[STACK_FORK].stack = fork->stack;
    if (worker) {
        facts->is_worker = true;
        facts->absent_tid = worker->tid;
        finding->stacks[STACK_SPAWN].stack = worker->spawn_stack;
        finding->stacks[STACK_OWNER].stack = worker->stack;
    } else {
        facts->absent_tid = initializer->tid;
        finding->stacks[STACK_INIT].stack = initializer->stack;
    }
    finding_publish(analysis, finding, FACTS_FORK_CRASH);
    return true;
}
