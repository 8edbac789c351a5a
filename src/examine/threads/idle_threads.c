#include "examine/threads/idle_threads.h"

#include "examine/stacks/unwind.h"

/* As the kernel's linux/sched.h has it. */
#define PF_EXITING 0x4

static bool may_change_heap(const struct target *memory, const struct hw_thread *thread)
{
    return thread->tid != memory->tid && !(thread->task_flags & PF_EXITING);
}

static bool is_sleeping(const struct hw_thread *thread)
{
    return thread->state & HW_TASK_INTERRUPTIBLE;
}

/* An allocator's inner functions may have no names, so any code that a signal has interrupted may be one. */
static bool may_be_in_allocator(struct examined_process *process, struct target *memory,
                                const struct hw_thread *thread)
{
    frame_vec frames = unwind_thread(process, memory, thread->registers, thread->slots);
    bool may_be = false;
    for (size_t i = 0; i < frames.count; i++) {
        bool is_under_handler = i > 0 && frames.items[i].is_interrupted;
        may_be |= is_under_handler || frame_is_allocator(&frames.items[i]);
    }
    vec_free(&frames);
    return may_be;
}

bool other_threads_are_idle(struct examined_process *process, struct target *memory,
                            const hw_thread_vec *threads)
{
    vec_each(thread, threads) {
        if (!may_change_heap(memory, thread))
            continue;
        if (!is_sleeping(thread) || may_be_in_allocator(process, memory, thread))
            return false;
    }
    return threads->count > 0;
}

bool other_threads_have_not_run(const struct target *memory, const hw_thread_vec *earlier)
{
    struct map switches_by_tid = {0}; /* plus one */
    hw_thread_vec threads = target_threads(memory);
    vec_each(thread, &threads)
        if (is_sleeping(thread))
            map_put(&switches_by_tid, thread->tid)->value = thread->switches + 1;
    /* Only a thread that has run can have started a new one. */
    bool has_run = false;
    vec_each(thread, earlier)
        if (may_change_heap(memory, thread))
            has_run |= map_get(&switches_by_tid, thread->tid) != thread->switches + 1;
    map_free(&switches_by_tid);
    vec_free(&threads);
    return !has_run;
}
