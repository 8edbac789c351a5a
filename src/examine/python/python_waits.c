#include "examine/python/python_waits.h"

#include "base/text.h"
#include "examine/python/python_holdings.h"
#include "model/origin.h"

/* The object whose lock it is stands in a register, or was saved from one on the way down. */
#define STACK_WORDS_SEARCHED 128
#define BUFFERED_FILE_WORDS 24
#define THREAD_STATE_WORDS 48
#define THREAD_HANDLE_WORDS 10
#define MUTEX_LOCKED_AND_AWAITED 3
#define MAX_CANDIDATES 8

struct python_lock {
    uint64_t object;
    uint64_t owner; /* a thread pointer, if the lock records one */
};

static struct catalog *catalog_of(const struct snapshot *snapshot)
{
    return snapshot->process->examiner->catalog;
}

/* The innermost. */
static bool stands_in(const struct snapshot *snapshot, const struct seen_thread *thread, const char *file,
                      const char *function)
{
    uint32_t stack = stack_find_role(catalog_of(snapshot), thread->view.stack, FRAME_PYTHON);
    return stack &&
           python_frame_is(catalog_of(snapshot), stack_frame_id(catalog_of(snapshot), stack), file, function);
}

static uint64_t header_size(const struct snapshot *snapshot)
{
    return python_object_header(python_version(&snapshot->process->python));
}

/* From 3.13 a thread sleeps on a semaphore of its own, which has the address of the mutex or the event before
 * it. 0 if it does not. */
static uint64_t parked_at(struct snapshot *snapshot, const struct seen_thread *thread)
{
    bool is_on_own_stack =
        thread->view.address - thread->raw->registers[processor->sp] < 8 * STACK_WORDS_SEARCHED;
    return is_on_own_stack ? target_word(&snapshot->memory, thread->view.address - 8) : 0;
}

/* Each keeps its owner behind the pointer to the lock, but for a Lock, which has none. */
static struct python_lock match_object(struct snapshot *snapshot, uint64_t object, uint64_t lock)
{
    struct target *memory = &snapshot->memory;
    uint64_t first = object + header_size(snapshot), fields[BUFFERED_FILE_WORDS];
    if (object % 16 || !target_read(memory, first, fields, 2 * sizeof(*fields)))
        return (struct python_lock){0};
    if (fields[0] == lock || first == lock) {
        const char *type = snapshot_type_of(snapshot, object);
        if (!strcmp(type, "_thread.lock") || !strcmp(type, "_thread.RLock"))
            return (struct python_lock){object, strcmp(type, "_thread.lock") != 0 ? fields[1] : 0};
    }
    for (size_t i = 0;
         i + 1 < BUFFERED_FILE_WORDS && (i || target_read(memory, first, fields, sizeof(fields))); i++)
        if (fields[i] == lock && text_starts_with(snapshot_type_of(snapshot, object), "_io.Buffered"))
            return (struct python_lock){object, fields[i + 1]};
    return (struct python_lock){0};
}

static struct python_lock find_lock(struct snapshot *snapshot, const struct seen_thread *thread)
{
    uint64_t mutex = parked_at(snapshot, thread), lock = mutex ? mutex : thread->view.address,
             sp = thread->raw->registers[processor->sp];
    if (mutex && (uint8_t)target_u32(&snapshot->memory, mutex) != MUTEX_LOCKED_AND_AWAITED)
        return (struct python_lock){0};
    struct python_lock found = match_object(
        snapshot, mutex ? mutex - header_size(snapshot) : map_get(&snapshot->lock_objects, lock), lock);
    for (size_t i = 0; !found.object && i < (size_t)processor->saved + STACK_WORDS_SEARCHED; i++)
        found = match_object(snapshot,
                             i < processor->saved
                                 ? thread->raw->registers[processor->first_saved + i]
                                 : target_word(&snapshot->memory, sp + 8 * (i - processor->saved)),
                             lock);
    map_put(&snapshot->lock_objects, lock)->value = found.object;
    return found;
}

static const struct seen_thread *thread_with_block(const struct snapshot *snapshot, uint64_t control_block)
{
    const struct seen_thread *thread =
        map_get_pointer(&snapshot->by_control_block, control_block / HW_PAGE + 1);
    return thread && thread->control_block == control_block ? thread : NULL;
}

/* From 3.13 the event lies in a handle that names the thread. Before, that thread's state has a weak
 * reference to the lock. */
static void explain_join(struct snapshot *snapshot, struct seen_thread *thread)
{
    struct target *memory = &snapshot->memory;
    uint64_t event = parked_at(snapshot, thread), lock = event ? 0 : find_lock(snapshot, thread).object;
    const struct seen_thread *joined = NULL;
    for (uint64_t i = 1; event && !joined && i <= THREAD_HANDLE_WORDS; i++)
        joined = thread_with_block(snapshot, target_word(memory, event / 8 * 8 - 8 * i));
    if (lock && !snapshot->threads_by_lock.count)
        vec_each(other, &snapshot->threads)
            for (uint64_t i = 0; other->python_state && i < THREAD_STATE_WORDS; i++) {
                uint64_t word = target_word(memory, other->python_state + 8 * i);
                if (text_starts_with(snapshot_type_of(snapshot, word), "weakref"))
                    map_put(&snapshot->threads_by_lock, target_word(memory, word + header_size(snapshot)) | 1)
                        ->pointer = other;
            }
    joined = lock ? map_get_pointer(&snapshot->threads_by_lock, lock | 1) : joined;
    thread->view.wait = joined ? WAIT_JOIN : WAIT_CONDITION;
    thread->view.owner.tid = joined ? joined->view.tid : 0;
}

static bool holds(const struct held_locks *held, uint64_t key)
{
    for (size_t i = 0; i < held->count; i++)
        if (held->keys[i] == key)
            return true;
    return false;
}

static void set_absent_owner(struct seen_thread *thread, uint32_t tid)
{
    thread->view.owner.tid = tid;
    thread->view.flags |= WAIT_OWNER_GONE;
}

/* acquire() leaves no trace, so any thread that runs the program's own code may have called it. */
static bool add_candidates(struct snapshot *snapshot, struct seen_thread *thread)
{
    vec_each(other, &snapshot->threads)
        if (other != thread && other->python_state && other->view.address != thread->view.address &&
            thread->links.count < MAX_CANDIDATES && stack_own_frame(catalog_of(snapshot), other->view.stack))
            seen_thread_link(thread, (struct thread_id){other->view.tid, 0}, 0, 0);
    bool has_own = thread->links.count;
    vec_each(absent, &snapshot->process->fork.absent)
        if (absent->runs_python && absent->control_block != snapshot->threads.items[0].control_block &&
            thread->links.count < MAX_CANDIDATES)
            seen_thread_link(thread, (struct thread_id){absent->tid, 0}, 0, LINK_OF_PARENT);
    thread->view.flags |= WAIT_OWNER_UNSURE;
    return has_own;
}

/* A child's new thread may have got the control block of one that the fork left behind. */
static void set_recorded_owner(struct snapshot *snapshot, struct seen_thread *thread, struct python_lock lock)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    const struct seen_thread *owner = thread_with_block(snapshot, lock.owner);
    const struct absent_thread *absent = NULL;
    vec_each(other, &fork->absent)
        absent = other->control_block == lock.owner ? other : absent;
    snapshot_find_holdings(snapshot);
    bool may_be_heir = owner && owner->view.tid != snapshot->memory.pid &&
                       (absent || (fork->is_forked && !fork->is_seen)) &&
                       map_get_pointer(&snapshot->holders, lock.object) != owner;
    bool is_helper = owner && !stack_own_frame(catalog_of(snapshot), owner->view.stack);
    if (!owner || (may_be_heir && absent && holds(&absent->held, lock.object) && fork->is_seen)) {
        set_absent_owner(thread, absent ? absent->tid : 0);
    } else if (may_be_heir && absent && is_helper) {
        set_absent_owner(thread, absent->tid);
        /* Unless it is idle, the helper may have taken it itself. */
        thread->view.flags |= stands_in(snapshot, owner, "/threading.py", "wait") ? 0 : WAIT_OWNER_UNSURE;
    } else if (may_be_heir) {
        add_candidates(snapshot, thread);
    } else {
        thread->view.owner.tid = owner->view.tid;
    }
}

/* Returns whether the lock is known to serve as a lock, and not as a signal from another thread or a handler.
 */
static bool find_holder(struct snapshot *snapshot, struct seen_thread *thread, uint64_t key)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    snapshot_find_holdings(snapshot);
    const struct seen_thread *holder = map_get_pointer(&snapshot->holders, key);
    if (holder && !holder->is_in_condition && (holder != thread || python_is_entering(snapshot, thread))) {
        thread->view.owner.tid = holder->view.tid;
        return true;
    }
    vec_each(absent, &fork->absent) {
        if (holds(&absent->held, key) && !holder) {
            set_absent_owner(thread, absent->tid);
            return true;
        }
    }
    if (holder && holder != thread) {
        thread->view.flags |= WAIT_OWNER_UNSURE;
        seen_thread_link(thread, (struct thread_id){holder->view.tid, 0}, 0, 0);
        return true;
    }
    bool is_lock = holder || thread->view.wait == WAIT_IMPORT ||
                   (stands_in(snapshot, thread, "/threading.py", NULL) &&
                    !stands_in(snapshot, thread, "/threading.py", "run")) ||
                   python_is_entering(snapshot, thread);
    bool may_be_forks = fork->is_forked && (fork->absent.count || (is_lock && !fork->is_seen));
    if ((is_lock || may_be_forks) && !add_candidates(snapshot, thread) && may_be_forks && !holder &&
        (is_lock || !fork->awaits_signals))
        thread->view.flags |= WAIT_OWNER_GONE;
    return is_lock || may_be_forks;
}

static void explain(struct snapshot *snapshot, struct seen_thread *thread)
{
    if (stands_in(snapshot, thread, "/threading.py", "wait")) {
        thread->view.wait = WAIT_CONDITION;
        return;
    }
    if (stands_in(snapshot, thread, "/threading.py", "_wait_for_tstate_lock") ||
        stands_in(snapshot, thread, "/threading.py", "join") ||
        stands_in(snapshot, thread, "/threading.py", "_shutdown")) {
        explain_join(snapshot, thread);
        return;
    }
    struct python_lock lock = find_lock(snapshot, thread);
    uint64_t module = lock.object && !lock.owner ? python_awaited_module(snapshot, thread) : 0;
    if (!lock.object)
        return;
    thread->view.address = lock.object;
    thread->view.wait = module ? WAIT_IMPORT : WAIT_PYTHON_LOCK;
    if (lock.owner)
        set_recorded_owner(snapshot, thread, lock);
    else if (!find_holder(snapshot, thread, module ? module : lock.object))
        thread->view.wait = WAIT_SEMAPHORE;
}

/* Condition.wait() called by anything but the threading module, whose Event has a lock of its own. */
static bool is_in_users_condition(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    struct catalog *catalog = catalog_of(snapshot);
    uint32_t outermost = 0;
    for (uint32_t at = thread->view.stack;
         (at = stack_find_role(catalog, at, FRAME_PYTHON)) &&
         python_frame_is(catalog, stack_frame_id(catalog, at), "/threading.py", NULL);
         at = stack_caller(catalog, at)) {
        if (python_frame_is(catalog, stack_frame_id(catalog, outermost), "/threading.py", "wait") &&
            !python_frame_is(catalog, stack_frame_id(catalog, at), "/threading.py", "wait_for"))
            return false;
        outermost = at;
    }
    return python_frame_is(catalog, stack_frame_id(catalog, outermost), "/threading.py", "wait") ||
           python_frame_is(catalog, stack_frame_id(catalog, outermost), "/threading.py", "wait_for");
}

void snapshot_explain_python_waits(struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads)
        thread->is_in_condition = thread->python_state && is_in_users_condition(snapshot, thread);
    vec_each(thread, &snapshot->threads)
        if (thread->python_state && thread->view.wait == WAIT_SEMAPHORE &&
            !(thread->view.flags & WAIT_OTHER_PROCESS))
            explain(snapshot, thread);
}
