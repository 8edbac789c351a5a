/* fork-in-init: a threaded process forks while a one-time initializer runs. */
#include "base/text.h"
#include "detect/detector.h"

/* An exception from a constructor ends a dlopen unseen, and no word in memory tells. */
static bool is_running(const struct catalog *catalog, const struct thread_view *view,
                       const struct initializer *initializer)
{
    if (initializer->kind != INIT_CONSTRUCTOR)
        return true;
    return initializer->module &&
           (view->wait == WAIT_NOTHING || stack_find_role(catalog, view->stack, FRAME_DLOPEN));
}

/* For what began before the probes were there. */
static bool find_on_stack(const struct catalog *catalog, const struct thread_view *view,
                          struct initializer *found)
{
    uint32_t once = stack_find_role(catalog, view->stack, FRAME_ONCE_CALL);
    uint32_t load = stack_find_role(catalog, view->stack, FRAME_DLOPEN),
             own = stack_skip_runtime(catalog, view->stack);
    *found =
        (struct initializer){.word = view->running_once, .tid = view->tid, .stack = once, .kind = INIT_ONCE};
    if (once)
        return true;
    if (!load || stack_find_role(catalog, own, FRAME_DLOPEN) != load)
        return false;
    *found = (struct initializer){.tid = view->tid, .stack = load, .kind = INIT_CONSTRUCTOR};
    for (; own != load; own = stack_caller(catalog, own))
        if (!(stack_module_flags(catalog, own) & MODULE_RUNTIME))
            found->module = stack_frame(catalog, own)->module;
    return true;
}

static void report(struct analysis *analysis, const struct process *process, const struct fork_scene *scene,
                   const struct thread_view *view, const struct initializer *initializer)
{
    struct catalog *catalog = analysis->catalog;
    uint64_t identity = hash_combine(stack_fingerprint(catalog, scene->stack, FINGERPRINT_FRAMES),
                                     stack_fingerprint(catalog, initializer->stack, 1));
    struct finding *finding = finding_begin(analysis, process, FINDING_FORK_IN_INIT, identity);
    if (!finding)
        return;
    char *what = initializer_describe(analysis, process, initializer);
    const char *forker = stack_culprit(catalog, scene->stack);
    finding->address = initializer->kind == INIT_CONSTRUCTOR ? 0 : initializer->word;
    finding_set_stack(finding, STACK_MAIN, scene->stack, "Forked");
    finding_set_stack(finding, STACK_INIT, initializer->stack, "Thread %u entered the initializer",
                      initializer->tid);
    if (initializer->tid == scene->forker) {
        finding->message = must_format("%s forks inside %s", forker, what);
        finding->hint =
            must_copy("A fork handler that waits for another thread hangs if that thread needs this "
                      "initializer. Run it before other threads start, or use posix_spawn.");
    } else {
        finding->message = must_format("%s forks while thread %u runs %s", forker, initializer->tid, what);
        finding_set_stack(finding, STACK_OWNER, view->stack, "At the fork, thread %u was", initializer->tid);
        finding->hint =
            must_copy("The child gets the initializer half done, with no thread to finish it. Fork "
                      "before it starts or after it ends, or use posix_spawn.");
    }
    finding_publish(analysis, finding);
    free(what);
}

/* Of a snapshot that came late, only the stack of the fork itself is sure. */
static void check_forker_alone(struct analysis *analysis, const struct process *process,
                               const struct fork_scene *scene)
{
    struct thread_view forker = {.tid = scene->forker, .stack = scene->stack, .wait = WAIT_IO};
    struct initializer chosen = {0};
    vec_each(initializer, &process->initializers)
        if (initializer->tid == forker.tid && initializer->kind == INIT_GUARD)
            chosen = *initializer;
    if (chosen.tid || find_on_stack(analysis->catalog, &forker, &chosen))
        report(analysis, process, scene, &forker, &chosen);
}

void detect_fork_in_init(struct analysis *analysis, struct process *process, const struct event *event)
{
    const struct fork_scene *scene = process_thread(process, event->tid)->fork;
    if (!scene || scene->has_snapshot)
        return;
    if (event->flags & SNAPSHOT_LATE) {
        check_forker_alone(analysis, process, scene);
        return;
    }
    /* Initializers nest. One for each thread says enough. */
    vec_each(view, &process->snapshot) {
        struct initializer chosen = {0};
        vec_each(initializer, &process->initializers)
            if (initializer->tid == view->tid && is_running(analysis->catalog, view, initializer))
                chosen = *initializer;
        if (chosen.tid || (view->wait != WAIT_NOTHING || view->tid == scene->forker
                               ? find_on_stack(analysis->catalog, view, &chosen)
                               : false))
            report(analysis, process, scene, view, &chosen);
    }
}
