/* The words for what a fork does wrong, short of a hang: fork-crash, fork-in-init and cuda-after-fork. */
#include "output/words/names.h"
#include "output/words/wording.h"

/* For a thread of the parent that the child does not have. */
static void set_titles_of_absent_thread(const struct wording *wording, uint32_t tid)
{
    set_title(wording, STACK_INIT, "Thread %u entered the initializer", tid);
    set_title(wording, STACK_OWNER, "At the fork, thread %u was", tid);
}

void word_fork_crash(const struct wording *wording)
{
    const struct fork_crash_facts *facts = &wording->finding->facts.fork_crash;
    const char *library = catalog_module_name(wording->catalog, wording->finding->library);
    add_message(wording, "a forked child died of %s in %s, whose %s stayed behind in process %u",
                text_signal(facts->signal).text, library,
                facts->is_worker ? "threads" : "running initializer", facts->parent);
    add_hint(wording,
             "Fork before %s is first used, or start workers afresh (in Python, the `spawn` or "
             "`forkserver` start method).",
             library);
    set_title(wording, STACK_MAIN, "The child died");
    set_title(wording, STACK_FORK, "It was forked");
    set_title(wording, STACK_SPAWN, "The parent started those threads");
    set_titles_of_absent_thread(wording, facts->absent_tid);
}

void word_fork_in_init(const struct wording *wording)
{
    const struct fork_in_init_facts *facts = &wording->finding->facts.fork_in_init;
    char *initializer = initializer_phrase(wording->catalog, &facts->initializer);
    const char *forker = culprit_of(wording, STACK_MAIN);
    if (facts->is_on_forking_thread) {
        add_message(wording, "%s forks inside %s", forker, initializer);
        add_hint(wording, "A fork handler that waits for another thread hangs if that thread needs this "
                          "initializer. Run it before other threads start, or use posix_spawn.");
    } else {
        add_message(wording, "%s forks while thread %u runs %s", forker, facts->initializer.tid, initializer);
        add_hint(wording,
                 "The child gets the initializer half done, with no thread to finish it. Fork before "
                 "it starts or after it ends, or use posix_spawn.");
    }
    free(initializer);
    set_title(wording, STACK_MAIN, "Forked");
    set_titles_of_absent_thread(wording, facts->initializer.tid);
}

/* The code that called CUDA in one of the finding's stacks, as opposed to CUDA's own. */
static const char *caller_of_cuda(const struct wording *wording, enum stack_role role)
{
    struct catalog *catalog = wording->catalog;
    return stack_culprit(catalog, stack_skip_role(catalog, wording->finding->stacks[role].stack, FRAME_CUDA));
}

void word_cuda_after_fork(const struct wording *wording)
{
    uint32_t parent = wording->finding->facts.cuda_after_fork.initializing_pid;
    add_message(wording, "%s uses CUDA in a forked child", caller_of_cuda(wording, STACK_MAIN));
    if (wording->finding->stacks[STACK_INIT].stack)
        add_message(wording, ", after %s initialized it in process %u", caller_of_cuda(wording, STACK_INIT),
                    parent);
    else
        add_message(wording, " of process %u, which had initialized it before tracing began", parent);
    add_hint(wording,
             "CUDA does not survive a fork, and even counting devices initializes it. Fork first, or "
             "start workers afresh (in Python, the `spawn` start method).");
    set_title(wording, STACK_MAIN, "The child called CUDA");
    set_title(wording, STACK_FORK, "It was forked");
    set_title(wording, STACK_INIT, "The parent initialized CUDA");
}
