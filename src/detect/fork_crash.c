/* fork-crash: a child dies inside a runtime whose threads or initializer the fork left behind. */
#include <string.h>

#include "base/text.h"
#include "detect/detector.h"
#include "detect/wait_graph.h"

/* Past the frames of a crash handler, to the code that faulted. */
static uint32_t find_crash_site(const struct catalog *catalog, uint32_t stack)
{
    uint32_t signal = stack_find_role(catalog, stack, FRAME_SIGNAL);
    return stack_skip_runtime(catalog, signal ? signal : stack);
}

static const struct initializer *find_unfinished(const struct catalog *catalog,
                                                 const struct fork_scene *scene, uint32_t module)
{
    vec_each(initializer, &scene->initializers) {
        uint32_t owner = initializer->kind == INIT_CONSTRUCTOR
                             ? initializer->module
                             : stack_frame(catalog, stack_skip_runtime(catalog, initializer->stack))->module;
        if (initializer->tid != scene->forker && owner == module)
            return initializer;
    }
    return NULL;
}

bool detect_fork_crash(struct analysis *analysis, const struct process *process, const struct event *event)
{
    struct catalog *catalog = analysis->catalog;
    const struct fork_scene *scene = process->origin;
    uint32_t site = find_crash_site(catalog, event->stack), module = stack_frame(catalog, site)->module;
    /* The program and the interpreter start threads and do everything else too: a crash there proves nothing.
     */
    if (!scene || !module || !(event->flags & CRASH_FATAL) ||
        stack_module_flags(catalog, site) & (MODULE_PROGRAM | MODULE_INTERPRETER))
        return false;
    const struct thread_view *worker = scene_find_worker(scene, module);
    const struct initializer *initializer = find_unfinished(catalog, scene, module);
    struct finding *finding =
        worker || initializer ? finding_begin_at(analysis, process, FINDING_FORK_CRASH, site) : NULL;
    if (!finding)
        return worker || initializer;

    const char *runtime = catalog_module_name(catalog, module);
    finding->library = catalog_module_path(catalog, module);
    finding->message = must_format("a forked child died of %s in %s, whose %s stayed behind in process %u",
                                   text_signal(event->crash.signal).text, runtime,
                                   worker ? "threads" : "running initializer", scene->parent);
    finding_set_stack(finding, STACK_MAIN, event->stack, "The child died");
    finding_set_stack(finding, STACK_FORK, scene->stack, "It was forked");
    if (worker) {
        finding_set_stack(finding, STACK_SPAWN, worker->spawn_stack, "The parent started those threads");
        finding_set_stack(finding, STACK_OWNER, worker->stack, "At the fork, thread %u was", worker->tid);
    } else {
        finding_set_stack(finding, STACK_INIT, initializer->stack, "Thread %u entered the initializer",
                          initializer->tid);
    }
    finding->hint =
        must_format("Fork before %s is first used, or start workers afresh (in Python, the `spawn` or "
                    "`forkserver` start method).",
                    runtime);
    finding_publish(analysis, finding);
    return true;
}
