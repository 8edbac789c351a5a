#include "examine/threads/waits.h"

#include <linux/futex.h>

#include "target/thread_layout.h"

/* glibc's layouts, which are ABI. */
#define MUTEX_OWNER 8
#define RWLOCK_WRITER_FROM_FUTEXES 16
#define STDIO_LOCK_OWNER 8
#define LOCKED_WITH_WAITERS 2
/* musl names the owner in the lock word, except for the normal type. */
#define MUSL_MUTEX_TYPE_MASK 15

static bool is_musl(const struct seen_thread *thread)
{
    return thread->frames.items[0].file && thread->frames.items[0].file->binary->is_musl;
}

/* The roles of the runtime's frames at the top of the stack, and the first frame beyond them. */
static uint32_t roles_of_wait(const struct seen_thread *thread, const struct walked_frame **caller)
{
    uint32_t roles = 0;
    *caller = NULL;
    vec_each(frame, &thread->frames) {
        if (!frame_is_runtime(frame) || frame->roles & (FRAME_SIGNAL | FRAME_ONCE_CALL))
            break;
        roles |= frame->roles;
        if (frame->roles & FRAME_GUARD && frame + 1 < thread->frames.items + thread->frames.count)
            *caller = frame + 1;
    }
    return roles;
}

/* A lock names its owner by the id that the owner itself knows. After a fork that may be a thread of the
 * parent. */
static void set_owner(const struct snapshot *snapshot, struct seen_thread *thread, uint32_t inner_tid)
{
    const struct fork_remains *fork = &snapshot->process->fork;
    if (!inner_tid || inner_tid > FUTEX_TID_MASK)
        return;
    const struct seen_thread *owner = map_get_pointer(&snapshot->by_inner_tid, inner_tid + 1ULL);
    if (owner) {
        thread->view.owner.tid = owner->raw->tid;
        return;
    }
    thread->view.owner.tid = inner_tid;
    bool may_be_forker = fork->is_forked;
    vec_each(absent, &fork->absent) {
        if (absent->inner_tid == inner_tid) {
            thread->view.owner.tid = absent->tid;
            may_be_forker = absent->may_be_forker;
        }
    }
    /* What the forking thread held, the child's first thread holds now. */
    if (may_be_forker && thread->view.tid != snapshot->memory.pid)
        thread->view.owner.tid = snapshot->memory.pid;
    else
        thread->view.flags |= WAIT_OWNER_GONE;
}

static void explain_mutex(struct snapshot *snapshot, struct seen_thread *thread, int operation)
{
    uint64_t word = thread->view.address;
    const struct loaded_module *module = image_module_at(&snapshot->process->image, word);
    thread->view.wait = module && module->file->binary->flags & MODULE_LOADER ? WAIT_LOADER : WAIT_MUTEX;
    if (operation == FUTEX_LOCK_PI ||
        (is_musl(thread) && target_u32(&snapshot->memory, word - 4) & MUSL_MUTEX_TYPE_MASK))
        set_owner(snapshot, thread, target_u32(&snapshot->memory, word) & FUTEX_TID_MASK);
    else if (!is_musl(thread))
        set_owner(snapshot, thread, target_u32(&snapshot->memory, word + MUTEX_OWNER));
}

static void explain_once(const struct snapshot *snapshot, struct seen_thread *thread)
{
    thread->view.wait = WAIT_ONCE;
    /* libc++'s waiters share one condition. */
    vec_each(frame, &thread->frames) {
        if (frame->roles & FRAME_ONCE) {
            thread->view.address = frame->once ? frame->once : thread->view.address;
            break;
        }
    }
    vec_each(other, &snapshot->threads)
        vec_each(frame, &other->frames)
            if (frame->once == thread->view.address && frame->roles & FRAME_ONCE_CALL)
                thread->view.owner.tid = other->raw->tid;
}

/* The owner is the thread that stands in the code between the waiter's acquire and the release. */
static void explain_guard(const struct snapshot *snapshot, struct seen_thread *thread,
                          const struct walked_frame *caller)
{
    thread->view.wait = WAIT_GUARD;
    if (!caller || !caller->file || caller->file->has_failed_parser)
        return;
    struct modules *modules = snapshot->process->examiner->modules;
    u64_vec calls = parser_guarded_calls(modules->parser, module_file_source(caller->file), caller->offset);
    modules_note_failure(modules, caller->file);
    size_t candidates = 0;
    vec_each(other, &snapshot->threads) {
        vec_each(frame, &other->frames) {
            if (frame->file == caller->file && u64_vec_contains(&calls, frame->offset)) {
                thread->view.owner.tid = candidates++ ? 0 : other->raw->tid;
                break;
            }
        }
    }
    vec_free(&calls);
}

static bool was_interrupted_in_allocator(const struct seen_thread *thread)
{
    bool is_past_signal = false;
    vec_each(frame, &thread->frames) {
        is_past_signal |= frame->roles & FRAME_SIGNAL;
        if (is_past_signal && frame->roles & FRAME_ALLOCATOR)
            return true;
    }
    return false;
}

/* A stream's lock names its owner. An arena's does not, but only a signal keeps a thread inside one. */
static void explain_libc_lock(struct snapshot *snapshot, struct seen_thread *thread, uint32_t roles)
{
    uint64_t stream_owner = target_word(&snapshot->memory, thread->view.address + STDIO_LOCK_OWNER);
    thread->view.wait = WAIT_LIBC_LOCK;
    vec_each(other, &snapshot->threads)
        if (other->control_block == stream_owner ||
            (roles & (FRAME_ALLOCATOR | FRAME_FORK) && was_interrupted_in_allocator(other)))
            thread->view.owner.tid = other->raw->tid;
}

/* A thread that wants the GIL waits on a condition inside it, in short timed waits. The GIL's head names
 * the holder. Where in a condition the futex lies has changed with glibc. */
static void explain_gil(struct snapshot *snapshot, struct seen_thread *thread)
{
    enum {
        HOLDER = 8,
        IS_LOCKED = 16,
        NEAREST = 64,
        FARTHEST = 72
    };
    for (uint64_t distance = NEAREST; distance <= FARTHEST; distance += 8) {
        uint64_t gil = (thread->view.address & ~7ULL) - distance,
                 holder = target_word(&snapshot->memory, gil + HOLDER);
        if (!holder || target_u32(&snapshot->memory, gil + IS_LOCKED) != 1)
            continue;
        vec_each(other, &snapshot->threads) {
            if (other != thread && python_thread_state(snapshot->process, &snapshot->memory,
                                                       other->raw->thread_pointer) == holder) {
                thread->view.wait = WAIT_GIL;
                thread->view.owner.tid = other->raw->tid;
                thread->view.flags &= ~WAIT_TIMED;
            }
        }
    }
}

/* A joiner waits on a word in the other thread's control block. */
static void explain_join(const struct snapshot *snapshot, struct seen_thread *thread)
{
    for (uint64_t pages_back = 0; pages_back < 2; pages_back++) {
        const struct seen_thread *other =
            map_get_pointer(&snapshot->by_control_block, thread->view.address / HW_PAGE + 1 - pages_back);
        if (other && other != thread &&
            thread->view.address - other->control_block <
                (is_musl(thread) ? MUSL_CONTROL_BLOCK_SIZE : GLIBC_CONTROL_BLOCK_SIZE)) {
            thread->view.wait = WAIT_JOIN;
            thread->view.owner.tid = other->raw->tid;
        }
    }
}

static bool may_be_shared(struct snapshot *snapshot, uint64_t address)
{
    if (!snapshot->areas.areas.count)
        snapshot->areas = target_areas(&snapshot->memory);
    const struct memory_area *area = area_list_find(&snapshot->areas, address);
    return !area || area->is_shared;
}

static void explain(struct snapshot *snapshot, struct seen_thread *thread)
{
    const __u64 *registers = thread->raw->registers;
    const struct walked_frame *guard_caller;
    uint32_t roles = roles_of_wait(thread, &guard_caller);
    int operation = (int)syscall_argument(registers, FUTEX_OPERATION) & FUTEX_CMD_MASK;
    /* On its way out, a condition wait takes its mutex again. */
    bool retakes_mutex = roles & FRAME_CONDITION && !is_musl(thread) && operation == FUTEX_WAIT &&
                         (uint32_t)syscall_argument(registers, FUTEX_VALUE) == LOCKED_WITH_WAITERS;

    thread->view.address = syscall_argument(registers, FUTEX_WORD);
    if (roles & FRAME_GUARD) {
        explain_guard(snapshot, thread, guard_caller);
    } else if (roles & FRAME_ONCE) {
        explain_once(snapshot, thread);
    } else if (roles & FRAME_MUTEX || operation == FUTEX_LOCK_PI || retakes_mutex) {
        explain_mutex(snapshot, thread, operation);
    } else if (roles & (FRAME_CONDITION | FRAME_SEMAPHORE)) {
        thread->view.wait = roles & FRAME_CONDITION ? WAIT_CONDITION : WAIT_SEMAPHORE;
        if (roles & FRAME_CONDITION && thread->view.flags & WAIT_TIMED && snapshot->process->python.setting)
            explain_gil(snapshot, thread);
    } else if (roles & FRAME_RWLOCK) {
        thread->view.wait = WAIT_RWLOCK;
        if (!is_musl(thread))
            set_owner(
                snapshot, thread,
                target_u32(&snapshot->memory, (thread->view.address & ~7ULL) + RWLOCK_WRITER_FROM_FUTEXES));
    } else if (roles & FRAME_LIBC_LOCK) {
        explain_libc_lock(snapshot, thread, roles);
    } else {
        explain_join(snapshot, thread);
    }
    if (!(syscall_argument(registers, FUTEX_OPERATION) & FUTEX_PRIVATE_FLAG) &&
        thread->view.wait != WAIT_JOIN && may_be_shared(snapshot, thread->view.address))
        thread->view.flags |= WAIT_OTHER_PROCESS;
}

/* Finding an owner may take a pass over all threads, and thousands may wait for the same thing. */
void snapshot_explain_futex(struct snapshot *snapshot, struct seen_thread *thread)
{
    struct map_entry *entry =
        map_put(&snapshot->explained,
                hash_combine(syscall_argument(thread->raw->registers, FUTEX_WORD), thread->view.stack) | 1);
    const struct seen_thread *earlier = entry->pointer;
    bool depends_on_thread =
        earlier && (earlier->view.wait == WAIT_MUTEX || earlier->view.wait == WAIT_RWLOCK ||
                    earlier->view.wait == WAIT_LOADER ||
                    earlier->view.address != syscall_argument(earlier->raw->registers, FUTEX_WORD) ||
                    earlier->view.owner.tid == thread->view.tid);
    entry->pointer = thread;
    if (!earlier || depends_on_thread) {
        explain(snapshot, thread);
        return;
    }
    thread->view.wait = earlier->view.wait;
    thread->view.address = earlier->view.address;
    thread->view.owner = earlier->view.owner;
    thread->view.flags = earlier->view.flags;
}
