#include "trace/hangs/earlier_forks.h"

#include "target/processes.h"
#include "trace/processes/image_update.h"

/* Address randomization would have put the first file elsewhere after an exec, even of the same program. */
static bool have_same_layout(const struct tracee *one, const struct tracee *other)
{
    const loaded_vec *parts = &one->examined.image.parts;
    const loaded_vec *other_parts = &other->examined.image.parts;
    if (!parts->count || !other_parts->count)
        return false;
    return parts->items[0].file == other_parts->items[0].file &&
           parts->items[0].start == other_parts->items[0].start;
}

/* Returns those of the parent's threads among which the child's absent ones may be. */
static hw_thread_vec list_parents_threads(struct tracer *tracer, struct tracee *parent,
                                          const struct tracee *child)
{
    hw_thread_vec threads = {0};
    if (parent->pid)
        tracee_update_image(tracer, parent, parent->pid, 0);
    if (have_same_layout(parent, child))
        threads = kernel_list_threads(tracer->kernel, parent->pid);
    /* A lone thread is the one that forked. */
    if (threads.count == 1)
        threads.count = 0;
    return threads;
}

static void snapshot_parent(struct tracer *tracer, struct tracee *child)
{
    if (!child->examined.fork.is_forked)
        return;
    struct process_status status = {0};
    process_read_status(child->pid, &status);
    struct tracee *parent = tracee_new(tracer, status.parent);
    parent->is_silent = true;
    hw_thread_vec threads = list_parents_threads(tracer, parent, child);
    struct snapshot snapshot = tracee_snapshot(tracer, parent, &threads);
    vec_free(&child->examined.fork.absent);
    child->examined.fork.absent = snapshot_remember(&snapshot, 0);
    snapshot_emit(&snapshot,
                  (struct event){.snapshot.kind = SNAPSHOT_AT_PARENT, .pid = child->pid, .tid = child->pid});
    snapshot_free(&snapshot);
    vec_free(&threads);
    tracee_free(tracer, parent);
}

static const struct activity earlier_forks_activity = {
    .id = ACTIVITY_EARLIER_FORKS,
    .announced = snapshot_parent,
};

void earlier_forks_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &earlier_forks_activity);
}
