/* The functions of kernel.h that read the ring buffer and resume paused threads. */
#include <errno.h>
#include <poll.h>
#include <signal.h>

#include "probe/kernel.h"
#include "probe/skeleton.h"

#define MAX_RECORDS_IN_DRAIN 65536

static void free_parts(byte_vec *parts)
{
    vec_free(parts);
    free(parts);
}

/* An old kernel sends a long record in parts. This joins them, and hands the record on with the last. */
static void take_part(struct kernel *kernel, const struct hw_part *part)
{
    struct map_entry *entry = map_put(&kernel->unfinished_records, part->thread);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(byte_vec));
    byte_vec *parts = entry->pointer;
    /* The thread's previous record may have lost its last part. */
    if (part->type == HW_FIRST_PART)
        parts->count = 0;
    bytes_append(parts, part + 1, part->size);
    if (part->type != HW_LAST_PART)
        return;
    map_remove(&kernel->unfinished_records, part->thread);
    kernel->handle(kernel->handler_context, (const struct hw_record *)parts->items, parts->count);
    free_parts(parts);
}

/* libbpf calls this for each record, for as long as the targets write more. Only an error makes it stop. */
static int take_record(void *context, void *data, size_t size)
{
    struct kernel *kernel = context;
    const struct hw_record *record = data;
    if (record->type >= HW_FIRST_PART)
        take_part(kernel, data);
    else
        kernel->handle(kernel->handler_context, record, size);
    kernel->drain_budget--;
    return kernel->drain_budget ? 0 : -EAGAIN;
}

bool kernel_ring_open(struct kernel *kernel)
{
    kernel->ring = ring_buffer__new(bpf_map__fd(kernel->object->maps.ring), take_record, kernel, NULL);
    return kernel->ring != NULL;
}

void kernel_ring_close(struct kernel *kernel)
{
    ring_buffer__free(kernel->ring);
    map_each(entry, &kernel->unfinished_records)
        free_parts(entry->pointer);
    map_free(&kernel->unfinished_records);
}

size_t kernel_drain(struct kernel *kernel)
{
    if (!kernel->ring)
        return 0;
    kernel->drain_budget = MAX_RECORDS_IN_DRAIN;
    ring_buffer__consume(kernel->ring);
    /* BPF suspends pauses when one times out. Once we have caught up, they are worth trying again. The flag
     * is read first, so as not to take its cache line from the targets at every drain. */
    bool has_caught_up = kernel->drain_budget > 0;
    if (has_caught_up && kernel->control->pauses_suspended)
        kernel->control->pauses_suspended = false;
    return MAX_RECORDS_IN_DRAIN - kernel->drain_budget;
}

bool kernel_wait(struct kernel *kernel, int other_fd, uint64_t timeout)
{
    /* The ring's own descriptor would be ready whenever it holds anything. The epoll set is ready only
     * after a wakeup. */
    int ring_fd = kernel->ring ? ring_buffer__epoll_fd(kernel->ring) : -1;
    struct pollfd fds[] = {{.fd = other_fd, .events = POLLIN}, {.fd = ring_fd, .events = POLLIN}};
    struct timespec limit = {.tv_sec = (time_t)(timeout / SECOND), .tv_nsec = (long)(timeout % SECOND)};
    kernel->control->reader_asleep = timeout > 0;
    ppoll(fds, COUNT_OF(fds), &limit, NULL);
    kernel->control->reader_asleep = false;
    return fds[0].revents != 0;
}

/* A paused thread has put a ticket into its record, and waits for that number to appear in this slot. */
static struct hw_resume *resume_slot(const struct kernel *kernel, const struct hw_record *record)
{
    return &kernel->control->resumes[record->ticket % HW_TICKETS];
}

void kernel_resume(struct kernel *kernel, const struct hw_record *record, uint32_t epoch, uint32_t python)
{
    if (!record->ticket || kernel_is_resumed(kernel, record))
        return;
    struct hw_resume *resume = resume_slot(kernel, record);
    resume->epoch = epoch;
    resume->python = python;
    __atomic_store_n(&resume->ticket, record->ticket, __ATOMIC_RELEASE);
    if (record->type == HW_MAPPING_CALL && record->flags & HW_STOPPED) {
        kill((pid_t)record->pid, SIGCONT);
        __atomic_fetch_sub(&kernel->control->stopped_processes, 1, __ATOMIC_RELEASE);
    }
}

bool kernel_is_resumed(const struct kernel *kernel, const struct hw_record *record)
{
    return record->ticket && resume_slot(kernel, record)->ticket == record->ticket;
}

bool kernel_is_paused(const struct kernel *kernel, const struct hw_record *record)
{
    if (!record->ticket || !kernel->control->enabled || kernel_is_resumed(kernel, record))
        return false;
    return clock_now() < record->time + PAUSE_LIMIT;
}

void kernel_stay_paused(struct kernel *kernel)
{
    kernel->control->busy_until = clock_now() + PAUSE_LIMIT;
}
