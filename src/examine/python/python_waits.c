#include "examine/python/python_waits.h"

#include "examine/python/python_holdings.h"
#include "examine/python/python_locks.h"
#include "model/origin.h"

#define THREADING_FILE "/threading.py"
#define MAX_CANDIDATES 8

static struct catalog *catalog_of(const struct snapshot *snapshot)
{
    return snapshot->process->examiner->catalog;
}

/* Whether the top frame of a stack is that function of the threading module. NULL matches any of them. */
static bool starts_in_threading(struct catalog *catalog, uint32_t stack, const char *function)
{
    return stack && python_frame_is(catalog, stack_frame_id(catalog, stack), THREADING_FILE, function);
}

/* The same for a thread's innermost Python frame. */
static bool stands_in_threading(const struct snapshot *snapshot, const struct seen_thread *thread,
                                const char *function)
{
    struct catalog *catalog = catalog_of(snapshot);
    return starts_in_threading(catalog, stack_find_role(catalog, thread->view.stack, FRAME_PYTHON), function);
}

/* Whether any of its frames is the program's, and not the standard library's or a package's. */
static bool runs_own_code(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    return stack_from_own_code(catalog_of(snapshot), thread->view.stack) != 0;
}

static bool holds(const struct held_locks *held, uint64_t key)
{
    for (size_t i = 0; i < held->count; i++)
        if (held->keys[i] == key)
            return true;
    return false;
}

/* Returns the thread whose frames show it to hold the lock, or NULL. */
static const struct seen_thread *holder_of(struct snapshot *snapshot, uint64_t key)
{
    snapshot_find_holdings(snapshot);
    return map_get_pointer(&snapshot->holders, key);
}

/* For an owner that this process does not have. `tid` is 0 if it is not even known which thread that was. */
static void set_absent_owner(struct seen_thread *thread, uint32_t tid)
{
    thread->view.owner.tid = tid;
    thread->view.flags |= WAIT_OWNER_GONE;
}

static void add_candidate(struct seen_thread *thread, uint32_t tid, uint16_t flags)
{
    if (thread->links.count < MAX_CANDIDATES)
        seen_thread_link(thread, (struct thread_id){.tid = tid}, 0, flags);
}

/* acquire() leaves no trace, so any thread that runs the program's own code may have called it, and so may a
 * thread of the parent before a fork. Returns whether there is a candidate in this process. */
static bool add_all_candidates(struct snapshot *snapshot, struct seen_thread *thread)
{
    thread->view.flags |= WAIT_OWNER_UNSURE;
    vec_each(other, &snapshot->threads) {
        if (thread->links.count >= MAX_CANDIDATES)
            break;
        bool waits_for_same_lock = other->view.address == thread->view.address;
        if (other->python_state && !waits_for_same_lock && runs_own_code(snapshot, other))
            add_candidate(thread, other->view.tid, 0);
    }
    bool has_local_candidate = thread->links.count > 0;
    vec_each(absent, &snapshot->process->fork.absent) {
        /* The thread that forked lives on as the first thread, with the same control block. */
        bool is_forker = absent->control_block == snapshot->threads.items[0].control_block;
        if (absent->runs_python && !is_forker)
            add_candidate(thread, absent->tid, LINK_OF_PARENT);
    }
    return has_local_candidate;
}

/* Locks that record their owner. */

/* Returns the parent's thread that had this control block at the fork, or NULL. */
static const struct absent_thread *find_absent_thread(const struct fork_remains *fork, uint64_t control_block)
{
    const struct absent_thread *found = NULL;
    vec_each(absent, &fork->absent)
        if (absent->control_block == control_block)
            found = absent;
    return found;
}

/* After a fork, glibc gives the stacks and control blocks of the parent's other threads to the child's new
 * ones. A lock that one of those held then names a thread that never took it. */
static bool may_be_named_by_mistake(struct snapshot *snapshot, const struct seen_thread *named,
                                    struct python_lock lock)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    bool is_first_thread = named->view.tid == snapshot->memory.pid;
    if (is_first_thread || holder_of(snapshot, lock.object) == named)
        return false;
    bool is_after_unseen_fork = fork->is_forked && !fork->is_seen;
    return is_after_unseen_fork || find_absent_thread(fork, lock.owner);
}

static void explain_recorded_owner(struct snapshot *snapshot, struct seen_thread *thread,
                                   struct python_lock lock)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    const struct seen_thread *named = snapshot_find_control_block(snapshot, lock.owner);
    const struct absent_thread *absent = find_absent_thread(fork, lock.owner);
    if (!named) {
        set_absent_owner(thread, absent ? absent->tid : 0);
    } else if (!may_be_named_by_mistake(snapshot, named, lock)) {
        thread->view.owner.tid = named->view.tid;
    } else if (absent && fork->is_seen && holds(&absent->held, lock.object)) {
        set_absent_owner(thread, absent->tid);
    } else if (absent && !runs_own_code(snapshot, named)) {
        /* A library's background thread is unlikely to have taken the lock, and an idle one has not. */
        set_absent_owner(thread, absent->tid);
        if (!stands_in_threading(snapshot, named, "wait"))
            thread->view.flags |= WAIT_OWNER_UNSURE;
    } else {
        add_all_candidates(snapshot, thread);
    }
}

/* Locks that record no owner. */

/* Returns the parent's thread whose frames showed it to hold the lock at the fork, or NULL. */
static const struct absent_thread *find_absent_holder(const struct fork_remains *fork, uint64_t key)
{
    vec_each(absent, &fork->absent)
        if (holds(&absent->held, key))
            return absent;
    return NULL;
}

/* Whether the way in which the thread waits shows that it wants mutual exclusion, and not a signal. */
static bool waits_as_for_lock(struct snapshot *snapshot, const struct seen_thread *thread)
{
    if (thread->view.wait == WAIT_IMPORT)
        return true;
    /* The threading module uses its own locks as locks. But Thread.run() may be calling an acquire() that the
     * program gave it as the target. */
    if (stands_in_threading(snapshot, thread, NULL) && !stands_in_threading(snapshot, thread, "run"))
        return true;
    return python_is_entering(snapshot, thread);
}

/* For a lock that no thread is seen to hold. */
static void explain_unseen_holder(struct snapshot *snapshot, struct seen_thread *thread)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    bool is_used_as_lock = waits_as_for_lock(snapshot, thread);
    bool may_be_held_in_parent =
        fork->is_forked && (fork->absent.count || (is_used_as_lock && !fork->is_seen));
    if (!is_used_as_lock && !may_be_held_in_parent) {
        thread->view.wait = WAIT_SEMAPHORE;
        return;
    }
    bool has_local_candidate = add_all_candidates(snapshot, thread);
    bool may_be_released_by_handler = !is_used_as_lock && fork->awaits_signals;
    if (may_be_held_in_parent && !has_local_candidate && !may_be_released_by_handler)
        thread->view.flags |= WAIT_OWNER_GONE;
}

/* For a lock that `holder` is inside a `with` for. */
static void explain_seen_holder(struct snapshot *snapshot, struct seen_thread *thread,
                                const struct seen_thread *holder)
{
    /* A thread may hold a Lock and then acquire() it on purpose, to sleep until another releases it. A second
     * `with` is no such thing. */
    bool may_be_on_purpose = holder == thread && !python_is_entering(snapshot, thread);
    if (!holder->is_in_condition && !may_be_on_purpose) {
        thread->view.owner.tid = holder->view.tid;
    } else if (holder != thread) {
        /* It waits on a Condition, and has released this lock if that is the Condition's. */
        thread->view.flags |= WAIT_OWNER_UNSURE;
        add_candidate(thread, holder->view.tid, 0);
    } else {
        add_all_candidates(snapshot, thread);
    }
}

static void explain_unrecorded_owner(struct snapshot *snapshot, struct seen_thread *thread, uint64_t key)
{
    const struct seen_thread *holder = holder_of(snapshot, key);
    const struct absent_thread *absent = find_absent_holder(&snapshot->process->fork, key);
    if (holder)
        explain_seen_holder(snapshot, thread, holder);
    else if (absent)
        set_absent_owner(thread, absent->tid);
    else
        explain_unseen_holder(snapshot, thread);
}

/* The kinds of wait. */

static void explain_lock(struct snapshot *snapshot, struct seen_thread *thread)
{
    struct python_lock lock = python_find_awaited_lock(snapshot, thread);
    if (!lock.object)
        return;
    thread->view.address = lock.object;
    thread->view.wait = WAIT_PYTHON_LOCK;
    if (lock.owner) {
        explain_recorded_owner(snapshot, thread, lock);
        return;
    }
    uint64_t module = python_awaited_module(snapshot, thread);
    if (module)
        thread->view.wait = WAIT_IMPORT;
    explain_unrecorded_owner(snapshot, thread, module ? module : lock.object);
}

static bool is_joining(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    return stands_in_threading(snapshot, thread, "_wait_for_tstate_lock") ||
           stands_in_threading(snapshot, thread, "join") ||
           stands_in_threading(snapshot, thread, "_shutdown");
}

/* If the joined thread is not found, it counts as a wait that has no owner. */
static void explain_join(struct snapshot *snapshot, struct seen_thread *thread)
{
    const struct seen_thread *joined = python_find_joined_thread(snapshot, thread);
    thread->view.wait = joined ? WAIT_JOIN : WAIT_CONDITION;
    thread->view.owner.tid = joined ? joined->view.tid : 0;
}

/* Whether the thread waits on a Condition for code outside the threading module. That module's Event and
 * Barrier wait on Conditions of their own, whose locks are none of the program's. */
static bool is_in_programs_condition(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    struct catalog *catalog = catalog_of(snapshot);
    /* Go outwards through the module's frames, to the one that was called from outside. */
    uint32_t previous = 0;
    uint32_t stack = stack_find_role(catalog, thread->view.stack, FRAME_PYTHON);
    while (starts_in_threading(catalog, stack, NULL)) {
        if (starts_in_threading(catalog, previous, "wait") &&
            !starts_in_threading(catalog, stack, "wait_for"))
            return false;
        previous = stack;
        stack = stack_find_role(catalog, stack_caller(catalog, stack), FRAME_PYTHON);
    }
    return starts_in_threading(catalog, previous, "wait") ||
           starts_in_threading(catalog, previous, "wait_for");
}

void snapshot_explain_python_waits(struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads)
        thread->is_in_condition = thread->python_state && is_in_programs_condition(snapshot, thread);
    vec_each(thread, &snapshot->threads) {
        /* A semaphore that processes share is multiprocessing's, and none of the interpreter's locks. */
        bool is_private_semaphore =
            thread->view.wait == WAIT_SEMAPHORE && !(thread->view.flags & WAIT_OTHER_PROCESS);
        if (!thread->python_state || !is_private_semaphore)
            continue;
        if (stands_in_threading(snapshot, thread, "wait"))
            thread->view.wait = WAIT_CONDITION;
        else if (is_joining(snapshot, thread))
            explain_join(snapshot, thread);
        else
            explain_lock(snapshot, thread);
    }
}
