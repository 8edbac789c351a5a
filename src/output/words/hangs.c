/* The words for deadlock, fork-deadlock and possible-hang. Beside its message, each has a *chain*: a sentence
 * for each blocked thread, which says where it is and what it waits for. */
#include <assert.h>

#include "model/thread_details.h"
#include "output/words/names.h"
#include "output/words/thread_label.h"
#include "output/words/wording.h"

/* The thread that the finding is about. */
static const struct thread_view *first_waiter(const struct wording *wording)
{
    assert(wording->finding->blocked.count);
    return &wording->finding->blocked.items[0];
}

static const char *place_of_first_waiter(const struct wording *wording)
{
    return stack_culprit(wording->catalog, first_waiter(wording)->stack);
}

static bool is_proven(const struct wording *wording)
{
    return wording->finding->kind != FINDING_POSSIBLE_HANG;
}

/* Adds "SUBJECT, in PLACE, waits for ..." to the chain. */
static void add_wait_to_chain(const struct wording *wording, const struct thread_view *thread,
                              const char *subject, const char *place)
{
    const struct finding *finding = wording->finding;
    char *wait =
        wait_phrase(wording->catalog, thread, &finding->links, finding_lock_variable(finding, thread));
    vec_push(&wording->words->chain, must_format("%s, in %s, %s.", subject, place, wait));
    free(wait);
}

/* Where a thread is, with the difference between a fork and a handler that it runs. From malloc. */
static char *place_of_thread(struct catalog *catalog, uint32_t stack)
{
    const char *culprit = stack_culprit(catalog, stack);
    uint32_t fork_frame = stack_find_role(catalog, stack, FRAME_FORK);
    if (!fork_frame)
        return must_copy(culprit);
    /* Code outside the runtime that fork() has called can only be a handler. */
    bool is_in_handler = stack_skip_runtime(catalog, stack) != stack_skip_runtime(catalog, fork_frame);
    return must_format(is_in_handler ? "the fork handler %s" : "the fork by %s", culprit);
}

/* For blocked threads that are all of one process. */
static void add_chain_of_threads(const struct wording *wording)
{
    vec_each(thread, &wording->finding->blocked) {
        char *subject = must_format("Thread %s", thread_label(wording->catalog, thread));
        char *place = place_of_thread(wording->catalog, thread->stack);
        add_wait_to_chain(wording, thread, subject, place);
        free(subject);
        free(place);
    }
}

/* For blocked threads of several processes. A main thread stands for its process. */
static void add_chain_of_processes(const struct wording *wording)
{
    vec_each(thread, &wording->finding->blocked) {
        char *subject =
            thread->tid == thread->pid
                ? must_format("Process %u", thread->pid)
                : must_format("Thread %s of process %u", thread_label(wording->catalog, thread), thread->pid);
        add_wait_to_chain(wording, thread, subject, stack_culprit(wording->catalog, thread->stack));
        free(subject);
    }
}

/* Says why a hang within one process is only possible, if it is. */
static void add_doubt(const struct wording *wording)
{
    if (is_proven(wording))
        return;
    if (first_waiter(wording)->flags & WAIT_OWNER_UNSURE)
        add_message(wording, "; this is no proof, because its holder is not certain");
    else if (first_waiter(wording)->wait == WAIT_FUTEX &&
             wording->finding->facts.type == FACTS_THREAD_DEADLOCK)
        add_message(wording, "; this is no proof, because that futex is of no kind of lock that is known");
    else
        add_message(wording, "; this is no proof, because a signal handler could end the wait");
}

void word_hung_fork(const struct wording *wording)
{
    const struct hung_fork_facts *facts = &wording->finding->facts.hung_fork;
    set_title(wording, STACK_MAIN, "Forked");
    add_message(wording, "the fork by %s does not return", culprit_of(wording, STACK_MAIN));
    if (facts->is_in_initializer) {
        char *initializer = initializer_phrase(wording->catalog, &facts->initializer);
        add_message(wording, ", and it is inside %s", initializer);
        vec_push(&wording->words->chain,
                 must_format("Thread %u forks inside %s.", wording->finding->tid, initializer));
        free(initializer);
    }
    add_chain_of_threads(wording);

    if (facts->is_in_signal_handler)
        add_hint(wording,
                 "fork takes the allocator's locks, and the code that the signal interrupted may hold "
                 "one. In a signal handler use _Fork or vfork, which take none.");
    else if (facts->is_in_initializer)
        add_hint(wording,
                 "Run this initializer once before other threads start (for CUDA: call cudaSetDevice "
                 "first), or make the fork handler wait for no thread that needs it.");
    else
        add_hint(wording,
                 "A fork handler runs for every fork in the process, other libraries' too, so it must "
                 "not wait for what the caller of fork holds. posix_spawn runs no handlers.");
}

/* The user's own function is named as the holder, not the library call that it happened to be in. */
static const char *name_lock_holder(const struct wording *wording)
{
    uint32_t stack = wording->finding->stacks[STACK_OWNER].stack;
    uint32_t own = stack_from_own_code(wording->catalog, stack);
    return stack_culprit(wording->catalog, own ? own : stack);
}

static void add_inherited_lock(const struct wording *wording, const struct hung_child_facts *facts)
{
    const struct thread_view *waiter = first_waiter(wording);
    if (facts->absent_tid)
        add_message(wording, "on a lock that %s held", name_lock_holder(wording));
    else if (waiter->flags & WAIT_OWNER_UNSURE)
        add_message(wording, "on a lock that most likely was held");
    else
        add_message(wording, "on a lock that was held");
    add_message(wording, " in process %u at the fork", facts->parent);

    add_hint(wording, "A child gets every lock as it was, without the thread that would release it. ");
    if (waiter->wait == WAIT_PYTHON_LOCK || waiter->wait == WAIT_IMPORT)
        add_hint(wording, "Use the `spawn` or `forkserver` start method, or give the child a new lock with "
                          "os.register_at_fork().");
    else
        add_hint(wording,
                 "Take the lock in a pthread_atfork handler, fork before threads start, or exec at once.");
}

static void add_absent_workers(const struct wording *wording, const struct hung_child_facts *facts)
{
    add_hint(wording, "A child has only the thread that forked. ");
    if (facts->wait == CHILD_WAITS_FOR_POOL) {
        const char *library = catalog_module_name(wording->catalog, wording->finding->library);
        add_message(wording, "waiting for threads of %s", library);
        add_hint(wording, "Fork before %s starts its pool", library);
    } else {
        add_message(wording, "after it has signalled a thread");
        add_hint(wording, "Start that thread again in the child");
    }
    add_message(wording, " that stayed behind in process %u", facts->parent);
    add_hint(wording, ", or start workers afresh (in Python, the `spawn` or `forkserver` start method).");
}

/* Ends the chain with where the parent's threads were. */
static void add_parents_threads(const struct wording *wording, const struct hung_child_facts *facts)
{
    string_vec *chain = &wording->words->chain;
    const char *was = facts->was_parent_seen_at_fork ? "was" : "was later";
    if (facts->absent_tid)
        vec_push(chain, must_format("The fork did not copy thread %u, which %s in %s.", facts->absent_tid,
                                    was, culprit_of(wording, STACK_OWNER)));
    vec_each(candidate, &facts->candidates) {
        struct origin origin = stack_origin(wording->catalog, candidate->stack);
        vec_push(chain, must_format("A candidate, the parent's thread %u, %s at %s.", candidate->tid, was,
                                    origin_describe(wording->catalog, &origin)));
    }
}

void word_hung_child(const struct wording *wording)
{
    const struct hung_child_facts *facts = &wording->finding->facts.hung_child;
    add_message(wording, "a forked child %s in %s, ", is_proven(wording) ? "hangs" : "stands still",
                place_of_first_waiter(wording));
    if (facts->wait == CHILD_WAITS_FOR_LOCK)
        add_inherited_lock(wording, facts);
    else
        add_absent_workers(wording, facts);
    add_doubt(wording);
    add_chain_of_threads(wording);
    add_parents_threads(wording, facts);

    if (facts->was_fork_seen)
        set_title(wording, STACK_MAIN, "Process %u forked", facts->parent);
    else
        set_title(wording, STACK_MAIN, "The fork was not seen. The child hangs");
    set_title(wording, STACK_OWNER, "%s the fork, the parent's thread %u was",
              facts->was_parent_seen_at_fork ? "At" : "After", facts->absent_tid);
    set_title(wording, STACK_SPAWN, "That thread was started");
}

/* Returns a thread of the cycle that waits for a task in a full pool's queue, or NULL. */
static const struct thread_view *find_wait_for_full_pool(const struct finding *finding)
{
    for (size_t i = 0; i < MIN(finding->facts.thread_deadlock.cycle_length, finding->blocked.count); i++)
        if (finding->blocked.items[i].wait == WAIT_FULL_POOL)
            return &finding->blocked.items[i];
    return NULL;
}

static void word_full_pool(const struct wording *wording, const struct thread_view *waiter)
{
    add_message(
        wording,
        "%s runs in a thread pool and waits for a task that is still queued, but no worker is left to "
        "run that: each one waits likewise",
        stack_culprit_function(wording->catalog, waiter->stack));
    add_hint(wording,
             "A pool's task must not wait for another task of the same pool. Call the inner function "
             "directly, or give it a pool of its own. More workers only make the hang rarer.");
    set_title(wording, STACK_MAIN, "Waiting");
    add_chain_of_threads(wording);
}

void word_thread_deadlock(const struct wording *wording)
{
    const struct thread_view *pool_waiter = find_wait_for_full_pool(wording->finding);
    if (pool_waiter) {
        word_full_pool(wording, pool_waiter);
        return;
    }
    size_t cycle_length = wording->finding->facts.thread_deadlock.cycle_length;
    const char *place = place_of_first_waiter(wording);
    if (cycle_length == 0)
        add_message(wording, "%s waits for a lock, and no thread is left that could release it", place);
    else if (cycle_length == 1)
        add_message(wording, "a thread waits for itself in %s", place);
    else
        add_message(wording, "%zu threads wait for each other, one of them in %s", cycle_length, place);
    add_doubt(wording);
    add_hint(wording,
             "Take locks in one order everywhere, and hold none while waiting for a thread or running "
             "code that may need it. A one-time initializer counts as a lock.");
    set_title(wording, STACK_MAIN, "Waiting");
    add_chain_of_threads(wording);
}

void word_destroyed_condition(const struct wording *wording)
{
    const struct thread_view *destroyer = first_waiter(wording);
    bool is_at_exit = stack_find_role(wording->catalog, destroyer->stack, FRAME_EXIT) != 0;
    add_message(wording, "%s hangs%s, because it destroys a condition variable on which ",
                place_of_first_waiter(wording), is_at_exit ? " at exit" : "");
    if (destroyer->links > 1)
        add_message(wording, "%u threads still wait", destroyer->links);
    else
        add_message(wording, "a thread still waits");
    add_hint(wording,
             "Tell the waiting threads to stop, wake them and join them before the condition is destroyed.");
    if (is_at_exit)
        add_hint(wording, " If they are meant to run until the process ends, make the object with new and "
                          "never delete it.");
    set_title(wording, STACK_MAIN, "Waiting");
    add_chain_of_threads(wording);
}

void word_gil_starvation(const struct wording *wording)
{
    const struct event *held =
        thread_detail(first_waiter(wording), &wording->finding->links, DETAIL_GIL_HELD);
    assert(held);
    add_message(
        wording,
        "%s has kept Python's global interpreter lock for %.1f s in a single call, so the threads that "
        "want it cannot run; this is no proof, because the call may yet return",
        place_of_first_waiter(wording), (double)held->detail.number / SECOND);
    add_hint(wording,
             "Python changes threads only between its own instructions. Look for a regular expression "
             "that backtracks, or a built-in function on a huge input, and move it to another process. "
             "An extension should release the lock around long work and around any wait.");
    set_title(wording, STACK_MAIN, "Holding the lock");
    add_chain_of_threads(wording);
}

static void word_inherited_descriptor(const struct wording *wording, uint32_t inheriting_pid)
{
    const char *inherited = first_waiter(wording)->wait == WAIT_FILE_LOCK ? "the lock" : "the other end";
    add_message(wording, "%s waits for good, because a fork gave %s to process %u, which cannot go on either",
                place_of_first_waiter(wording), inherited, inheriting_pid);
    add_hint(
        wording,
        "A child gets every descriptor that its parent has. Close those that it does not need "
        "right after the fork, or start it with exec and O_CLOEXEC (in Python: subprocess, or `spawn`).");
    if (wording->finding->stacks[STACK_FORK].stack) {
        set_title(wording, STACK_MAIN, "Process %u got it from the fork", inheriting_pid);
        set_title(wording, STACK_FORK, "Forked");
    }
}

static void word_wait_for_own_process(const struct wording *wording)
{
    add_message(wording,
                "%s waits for something that only its own process has, and no other thread can go on",
                place_of_first_waiter(wording));
    add_hint(wording,
             "Close your own copy of a pipe's other end before you read to the end, and open a locked "
             "file only once.");
}

static size_t count_waits_for_shared_locks(const struct wording *wording)
{
    size_t count = 0;
    vec_each(thread, &wording->finding->blocked)
        count += thread->wait == WAIT_SHARED_LOCK;
    return count;
}

static void word_shared_lock_cycle(const struct wording *wording)
{
    size_t count = wording->finding->blocked.count;
    const char *place = place_of_first_waiter(wording);
    if (count == 1)
        add_message(wording, "%s waits for a multiprocessing lock that it holds itself", place);
    else
        add_message(wording, "%zu %s wait for each other's multiprocessing locks, one of them in %s", count,
                    wording->finding->facts.process_cycle.has_only_main_threads ? "processes" : "threads",
                    place);
    add_hint(wording, "Take locks in one order in every process. Only an RLock may be taken twice.");
}

static void word_mutual_wait(const struct wording *wording, const struct process_cycle_facts *facts)
{
    add_message(wording, "%zu %s wait for each other, one of them in %s", wording->finding->blocked.count,
                facts->has_only_main_threads ? "processes" : "threads of several processes",
                place_of_first_waiter(wording));
    if (facts->has_full_pipe)
        add_hint(wording,
                 "Read a child's output, or empty its queue, before waiting for it to end (in Python: "
                 "communicate(), or get() before join()).");
    else
        add_hint(wording, "One of them must speak, or let go, before it waits for the other.");
}

void word_process_cycle(const struct wording *wording)
{
    const struct process_cycle_facts *facts = &wording->finding->facts.process_cycle;
    set_title(wording, STACK_MAIN, "Waiting");
    size_t shared_locks = count_waits_for_shared_locks(wording);
    if (shared_locks == wording->finding->blocked.count)
        word_shared_lock_cycle(wording);
    else if (facts->inheriting_pid)
        word_inherited_descriptor(wording, facts->inheriting_pid);
    else if (wording->finding->blocked.count == 1)
        word_wait_for_own_process(wording);
    else
        word_mutual_wait(wording, facts);
    if (facts->may_have_hidden_waker && shared_locks)
        add_message(wording,
                    "; this is no proof, because any process may release a lock that acquire() has taken");
    else if (facts->may_have_hidden_waker)
        add_message(wording, "; this is no proof, because another container, or a descriptor that is still "
                             "in a message, could end the wait");
    else if (!is_proven(wording))
        add_message(wording, "; this is no proof, because a signal handler or an alarm could end the wait");
    add_chain_of_processes(wording);
}

void word_dead_owner(const struct wording *wording)
{
    add_message(wording, "%s waits for a lock that processes share, and its holder, %u, has ended",
                place_of_first_waiter(wording), first_waiter(wording)->owner.tid);
    if (!is_proven(wording))
        add_message(wording, "; this is no proof, because that id may be one of another container");
    add_hint(wording, "Make a shared mutex robust with pthread_mutexattr_setrobust(), so that the next taker "
                      "hears of its holder's death.");
    set_title(wording, STACK_MAIN, "Waiting");
    add_chain_of_processes(wording);
}

void word_lost_worker(const struct wording *wording)
{
    const struct lost_worker_facts *facts = &wording->finding->facts.lost_worker;
    add_message(wording, "%s waits, ", place_of_first_waiter(wording));
    if (facts->child_pid)
        add_message(
            wording,
            "and its whole family of processes has come to a stand since the child %u (%s) was killed by %s",
            facts->child_pid, catalog_text(wording->catalog, facts->child_name),
            text_signal(wording->finding->signal).text);
    else
        add_message(wording, "for the result of a pool whose workers are all idle, as they are after one has "
                             "died with a task in hand");
    add_hint(wording,
             "A dead worker's task, and any lock that it held, are lost. Find out why it died: SIGKILL "
             "is often the kernel's, for lack of memory. concurrent.futures.ProcessPoolExecutor raises "
             "an error in this case.");
    set_title(wording, STACK_MAIN, "Waiting");
    add_chain_of_processes(wording);
}
