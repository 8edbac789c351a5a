#include "examine/threads/waits.h"

#include <linux/futex.h>

#include "examine/threads/gil.h"
#include "examine/threads/library_locks.h"
#include "target/thread_layout.h"

/* Offsets from the futex of a lock to where glibc records the owner. They are part of its ABI. */
#define GLIBC_MUTEX_OWNER 8
#define GLIBC_STDIO_LOCK_OWNER 8
#define GLIBC_RWLOCK_WRITER 16 /* from the aligned word that its two futexes share */
/* The value on which a thread waits for a mutex of glibc's, and for most others that are made of one futex.
 */
#define LOCKED_WITH_WAITERS 2

/* musl has a mutex's type just before the futex. These bits of it are 0 for a normal mutex. */
#define MUSL_MUTEX_TYPE_BEFORE_FUTEX 4
#define MUSL_MUTEX_TYPE_MASK 15

/* From glibc 2.25, a condition variable counts its waiters in a word that has this bit while it is being
 * destroyed. The destroyer sleeps on that word, and the waiters on the two that follow it. */
#define GLIBC_CONDITION_IS_DESTROYED 4
#define GLIBC_CONDITION_WAITER_FUTEXES 2
#define MAX_CONDITION_WAITERS 256

static uint64_t futex_address(const struct seen_thread *thread)
{
    return syscall_argument(thread->raw->registers, FUTEX_WORD);
}

static int futex_command(const struct seen_thread *thread)
{
    return (int)syscall_argument(thread->raw->registers, FUTEX_OPERATION) & FUTEX_CMD_MASK;
}

static uint32_t futex_value(const struct seen_thread *thread)
{
    return (uint32_t)syscall_argument(thread->raw->registers, FUTEX_VALUE);
}

static uint64_t round_down_to_word(uint64_t address)
{
    return address - address % sizeof(uint64_t);
}

static bool waits_in_musl(const struct seen_thread *thread)
{
    assert(thread->frames.count > 0);
    const struct module_file *file = thread->frames.items[0].file;
    return file && file->binary->is_musl;
}

/* What the runtime's frames at the top of a waiter's stack say. */
struct wait_frames {
    uint32_t roles;                          /* of all of them together */
    const struct walked_frame *guard_caller; /* the frame that called __cxa_guard_acquire, or NULL */
};

static struct wait_frames read_wait_frames(const struct seen_thread *thread)
{
    struct wait_frames found = {0};
    for (size_t i = 0; i < thread->frames.count; i++) {
        const struct walked_frame *frame = &thread->frames.items[i];
        /* What lies beyond a signal handler or a once routine has no part in this wait. */
        if (!frame_is_runtime(frame) || frame->roles & (FRAME_SIGNAL | FRAME_ONCE_CALL))
            break;
        found.roles |= frame->roles;
        if (frame->roles & FRAME_GUARD && i + 1 < thread->frames.count)
            found.guard_caller = frame + 1;
    }
    return found;
}

/* For an owner that is no thread of this process. After a fork it may be a thread of the parent. */
static void set_absent_owner(const struct snapshot *snapshot, struct seen_thread *thread, uint32_t inner_tid)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    bool may_be_forker = fork->is_forked;
    thread->view.owner.tid = inner_tid;
    vec_each(absent, &fork->absent) {
        if (absent->inner_tid == inner_tid) {
            thread->view.owner.tid = absent->tid;
            may_be_forker = absent->may_be_forker;
        }
    }
    /* The thread that forked lives on as the child's first thread, and still holds what it held. */
    uint32_t first_thread = snapshot->memory.pid;
    if (may_be_forker && thread->view.tid != first_thread)
        thread->view.owner.tid = first_thread;
    else
        thread->view.flags |= WAIT_OWNER_GONE;
}

/* `inner_tid` has been read from a lock, so it is an id of the process's own PID namespace, or garbage. */
static void set_owner(const struct snapshot *snapshot, struct seen_thread *thread, uint32_t inner_tid)
{
    if (!inner_tid || inner_tid > FUTEX_TID_MASK)
        return;
    const struct seen_thread *owner = map_get_pointer(&snapshot->by_inner_tid, thread_id_key(inner_tid));
    if (owner)
        thread->view.owner.tid = owner->raw->tid;
    else
        set_absent_owner(snapshot, thread, inner_tid);
}

/* Returns the id that a mutex records, or 0. A normal mutex of musl's records none. */
static uint32_t read_mutex_owner(struct target *memory, const struct seen_thread *thread)
{
    uint64_t futex = thread->view.address;
    /* With priority inheritance the kernel requires the id to be in the futex itself. */
    if (futex_command(thread) == FUTEX_LOCK_PI)
        return target_u32(memory, futex) & FUTEX_TID_MASK;
    if (!waits_in_musl(thread))
        return target_u32(memory, futex + GLIBC_MUTEX_OWNER);
    uint32_t type = target_u32(memory, futex - MUSL_MUTEX_TYPE_BEFORE_FUTEX) & MUSL_MUTEX_TYPE_MASK;
    return type ? target_u32(memory, futex) & FUTEX_TID_MASK : 0;
}

static void explain_mutex(struct snapshot *snapshot, struct seen_thread *thread)
{
    const struct loaded_module *module = image_module_at(&snapshot->process->image, thread->view.address);
    bool is_in_loader = module && module->file->binary->flags & MODULE_LOADER;
    thread->view.wait = is_in_loader ? WAIT_LOADER : WAIT_MUTEX;
    set_owner(snapshot, thread, read_mutex_owner(&snapshot->memory, thread));
}

/* Only glibc records an owner, and only if that is a writer. */
static void explain_rwlock(struct snapshot *snapshot, struct seen_thread *thread)
{
    thread->view.wait = WAIT_RWLOCK;
    if (waits_in_musl(thread))
        return;
    uint64_t writer_at = round_down_to_word(thread->view.address) + GLIBC_RWLOCK_WRITER;
    set_owner(snapshot, thread, target_u32(&snapshot->memory, writer_at));
}

/* Returns the once word of the thread's innermost once function, or 0 if that is not known. */
static uint64_t awaited_once_word(const struct seen_thread *thread)
{
    vec_each(frame, &thread->frames)
        if (frame->roles & FRAME_ONCE)
            return frame->once;
    return 0;
}

static void explain_once(const struct snapshot *snapshot, struct seen_thread *thread)
{
    thread->view.wait = WAIT_ONCE;
    /* Mostly the futex is the once word. But in libc++ all waiters share one condition variable. */
    uint64_t once_word = awaited_once_word(thread);
    if (once_word)
        thread->view.address = once_word;
    vec_each(other, &snapshot->threads)
        vec_each(frame, &other->frames)
            if (frame->roles & FRAME_ONCE_CALL && frame->once == thread->view.address)
                thread->view.owner.tid = other->raw->tid;
}

static bool is_in_any_call(const struct seen_thread *thread, const struct module_file *file,
                           const u64_vec *return_offsets)
{
    vec_each(frame, &thread->frames)
        if (frame->file == file && u64_vec_contains(return_offsets, frame->offset))
            return true;
    return false;
}

/* `caller` is the function whose static variable the guard protects. The owner is inside one of the calls
 * that this function makes to initialize it. If several threads are, none is named. */
static void explain_static_guard(const struct snapshot *snapshot, struct seen_thread *thread,
                                 const struct walked_frame *caller)
{
    thread->view.wait = WAIT_GUARD;
    if (!caller || !caller->file || caller->file->has_failed_parser)
        return;
    struct modules *modules = snapshot->process->examiner->modules;
    u64_vec calls = parser_guarded_calls(modules->parser, module_file_source(caller->file), caller->offset);
    modules_note_failure(modules, caller->file);
    size_t candidates = 0;
    uint32_t candidate = 0;
    vec_each(other, &snapshot->threads) {
        if (is_in_any_call(other, caller->file, &calls)) {
            candidates++;
            candidate = other->raw->tid;
        }
    }
    if (candidates == 1)
        thread->view.owner.tid = candidate;
    vec_free(&calls);
}

static bool was_interrupted_in_allocator(const struct seen_thread *thread)
{
    bool is_past_signal = false;
    vec_each(frame, &thread->frames) {
        if (frame->roles & FRAME_SIGNAL)
            is_past_signal = true;
        if (is_past_signal && frame->roles & FRAME_ALLOCATOR)
            return true;
    }
    return false;
}

/* One of libc's internal locks. That of a stream records its owner. That of a malloc arena does not, but a
 * thread holds it for long only if a signal handler has interrupted it. fork() takes the arenas'
 * locks too. */
static void explain_libc_lock(struct snapshot *snapshot, struct seen_thread *thread, uint32_t roles)
{
    uint64_t stream_owner = target_word(&snapshot->memory, thread->view.address + GLIBC_STDIO_LOCK_OWNER);
    bool may_be_arena_lock = roles & (FRAME_ALLOCATOR | FRAME_FORK);
    thread->view.wait = WAIT_LIBC_LOCK;
    vec_each(other, &snapshot->threads)
        if (other->control_block == stream_owner ||
            (may_be_arena_lock && was_interrupted_in_allocator(other)))
            thread->view.owner.tid = other->raw->tid;
}

/* Makes it a wait for the GIL, if its futex lies in one that another thread holds. */
static void explain_if_gil(struct snapshot *snapshot, struct seen_thread *thread)
{
    bool runs_python = snapshot->process->python.setting != 0;
    uint64_t holder = runs_python ? gil_awaited_by(&snapshot->memory, thread->raw).holder : 0;
    if (!holder)
        return;
    vec_each(other, &snapshot->threads) {
        if (other != thread && other->python_state == holder) {
            thread->view.wait = WAIT_GIL;
            thread->view.address = futex_address(thread);
            thread->view.owner.tid = other->raw->tid;
            /* The waiter only starts again when its time is up. */
            thread->view.flags &= ~WAIT_TIMED;
        }
    }
}

static void explain_condition(struct snapshot *snapshot, struct seen_thread *thread)
{
    thread->view.wait = WAIT_CONDITION;
    explain_if_gil(snapshot, thread);
}

static bool may_be_destroying_condition(const struct seen_thread *thread)
{
    bool is_plain_wait = thread->view.wait == WAIT_CONDITION && !(thread->view.flags & WAIT_TIMED);
    return is_plain_wait && futex_command(thread) == FUTEX_WAIT &&
           futex_value(thread) & GLIBC_CONDITION_IS_DESTROYED;
}

/* The owner is a waiter that has no timeout. Those that have one leave by themselves. */
static void explain_if_destroying_condition(struct snapshot *snapshot, struct seen_thread *thread)
{
    vec_each(other, &snapshot->threads) {
        uint64_t distance = other->view.address - thread->view.address;
        bool is_on_same_condition = other->view.wait == WAIT_CONDITION && distance > 0 &&
                                    distance <= GLIBC_CONDITION_WAITER_FUTEXES * sizeof(uint32_t);
        if (!is_on_same_condition || other->view.flags & WAIT_TIMED)
            continue;
        thread->view.wait = WAIT_CONDITION_DESTROY;
        if (!thread->view.owner.tid)
            thread->view.owner.tid = other->raw->tid;
        if (thread->links.count < MAX_CONDITION_WAITERS)
            seen_thread_link(thread, (struct thread_id){.tid = other->raw->tid}, 0, 0);
    }
}

/* Makes it a join, if the futex lies in another thread's control block. That block is smaller than a page, so
 * it starts in the futex's page or in the one before. */
static void explain_if_join(const struct snapshot *snapshot, struct seen_thread *thread)
{
    uint64_t futex = thread->view.address;
    uint64_t block_size = waits_in_musl(thread) ? MUSL_CONTROL_BLOCK_SIZE : GLIBC_CONTROL_BLOCK_SIZE;
    for (uint64_t pages_back = 0; pages_back <= 1; pages_back++) {
        const struct seen_thread *other =
            map_get_pointer(&snapshot->by_control_block, control_block_key(futex) - pages_back);
        if (other && other != thread && futex - other->control_block < block_size) {
            thread->view.wait = WAIT_JOIN;
            thread->view.owner.tid = other->raw->tid;
        }
    }
}

/* On its way out, a wait on a condition variable takes its mutex again, and glibc has no frame for that. */
static bool is_retaking_mutex(const struct seen_thread *thread, uint32_t roles)
{
    if (!(roles & FRAME_CONDITION) || waits_in_musl(thread))
        return false;
    return futex_command(thread) == FUTEX_WAIT && futex_value(thread) == LOCKED_WITH_WAITERS;
}

static bool may_be_woken_by_other_process(struct snapshot *snapshot, const struct seen_thread *thread)
{
    bool is_private = syscall_argument(thread->raw->registers, FUTEX_OPERATION) & FUTEX_PRIVATE_FLAG;
    /* A join's futex is never marked as private, because the kernel wakes it. */
    if (is_private || thread->view.wait == WAIT_JOIN)
        return false;
    if (!snapshot->areas.areas.count)
        snapshot->areas = target_areas(&snapshot->memory);
    const struct memory_area *area = area_list_find(&snapshot->areas, thread->view.address);
    return !area || area->is_shared;
}

static void explain_futex(struct snapshot *snapshot, struct seen_thread *thread)
{
    struct wait_frames frames = read_wait_frames(thread);
    uint32_t roles = frames.roles;
    thread->view.address = futex_address(thread);
    /* One kind of object may be built from another, so the outer kinds come first. */
    if (roles & FRAME_GUARD)
        explain_static_guard(snapshot, thread, frames.guard_caller);
    else if (roles & FRAME_ONCE)
        explain_once(snapshot, thread);
    else if (roles & FRAME_LOCK_LIBRARY)
        snapshot_explain_library_lock(snapshot, thread, roles);
    else if (roles & FRAME_MUTEX || futex_command(thread) == FUTEX_LOCK_PI ||
             is_retaking_mutex(thread, roles))
        explain_mutex(snapshot, thread);
    else if (roles & FRAME_CONDITION)
        explain_condition(snapshot, thread);
    else if (roles & FRAME_SEMAPHORE)
        thread->view.wait = WAIT_SEMAPHORE;
    else if (roles & FRAME_RWLOCK)
        explain_rwlock(snapshot, thread);
    else if (roles & FRAME_LIBC_LOCK)
        explain_libc_lock(snapshot, thread, roles);
    else
        explain_if_join(snapshot, thread);
    if (thread->view.wait == WAIT_FUTEX && futex_value(thread) == LOCKED_WITH_WAITERS)
        thread->view.flags |= WAIT_LIKE_LOCK;
    if (may_be_woken_by_other_process(snapshot, thread))
        thread->view.flags |= WAIT_OTHER_PROCESS;
}

/* Whether what was found for an earlier thread, with the same futex and the same stack, holds for
 * this one. */
static bool can_reuse_explanation(const struct seen_thread *earlier, const struct seen_thread *thread)
{
    /* For these, set_absent_owner() looks at who is waiting. */
    enum wait_kind wait = earlier->view.wait;
    if (wait == WAIT_MUTEX || wait == WAIT_RWLOCK || wait == WAIT_LOADER)
        return false;
    /* One futex may serve several once words. */
    if (earlier->view.address != futex_address(earlier))
        return false;
    return earlier->view.owner.tid != thread->view.tid;
}

/* Finding an owner may take a pass over all threads, and thousands may wait for the same thing. So the answer
 * is reused where that is possible. */
static void explain_or_reuse(struct snapshot *snapshot, struct seen_thread *thread)
{
    assert(thread->view.wait == WAIT_FUTEX && !thread->view.owner.tid);
    uint64_t key = hash_combine(futex_address(thread), thread->view.stack) | 1;
    struct map_entry *entry = map_put(&snapshot->explained, key);
    const struct seen_thread *earlier = entry->pointer;
    entry->pointer = thread;
    if (!earlier || !can_reuse_explanation(earlier, thread)) {
        explain_futex(snapshot, thread);
        return;
    }
    thread->view.wait = earlier->view.wait;
    thread->view.address = earlier->view.address;
    thread->view.owner = earlier->view.owner;
    thread->view.flags = earlier->view.flags;
}

void snapshot_explain_futexes(struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads) {
        if (thread->view.wait == WAIT_FUTEX)
            explain_or_reuse(snapshot, thread);
        /* On a busy machine, a thread that wants the GIL is often awake and waiting for a processor. */
        else if (thread->view.wait == WAIT_NOTHING)
            explain_if_gil(snapshot, thread);
    }
    vec_each(thread, &snapshot->threads)
        if (may_be_destroying_condition(thread))
            explain_if_destroying_condition(snapshot, thread);
}
