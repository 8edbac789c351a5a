#include "trace/hangs/gil_samples.h"

#include "examine/python/python_runtime.h"
#include "examine/threads/gil.h"
#include "examine/threads/seen_threads.h"
#include "target/thread_times.h"

/* Returns NULL if no thread has that state. */
static const struct hw_thread *find_holder(const struct tracee *tracee, struct target *memory,
                                           const hw_thread_vec *threads, uint64_t state)
{
    vec_each(thread, threads)
        if (python_thread_state(&tracee->examined, memory, thread->thread_pointer) == state)
            return thread;
    return NULL;
}

/* A session that nobody has started because of a hang must not take a slow machine, or the cost of its own
 * probes, for one. */
static uint64_t excused_time(const struct tracer *tracer, const struct hw_thread *holder)
{
    if (!tracer_has_ring(tracer))
        return 0;
    struct thread_times times = thread_times_read(holder->pid, holder->tid);
    return times.queued + times.in_kernel;
}

struct gil_sample gil_sample_take(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                                  const struct gil_sample *previous)
{
    struct gil_sample sample = {0};
    if (!tracee->examined.python.setting || threads->count < 2)
        return sample;
    struct target memory = tracee_target(tracer, tracee, threads->items[0].tid);
    /* A waiter that was there before has not gone away, even if this listing has missed it. */
    struct gil gil = previous->address ? gil_read(&memory, previous->address) : (struct gil){0};
    if (gil.switches != previous->switches)
        gil = (struct gil){0};
    for (size_t i = 0; i < threads->count && !gil.address; i++)
        gil = gil_awaited_by(&memory, &threads->items[i]);
    const struct hw_thread *holder = gil.address ? find_holder(tracee, &memory, threads, gil.holder) : NULL;
    if (holder && !thread_is_stopped(holder))
        sample = (struct gil_sample){.address = gil.address,
                                     .switches = gil.switches,
                                     .holder = holder->tid,
                                     .excused = excused_time(tracer, holder)};
    target_close(&memory);
    return sample;
}
