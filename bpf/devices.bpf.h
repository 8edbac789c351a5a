/* The calls that tell of a device's memory, other than its driver's allocations and frees, which are heap
 * calls. BPF only passes their arguments on, and src/allocators/devices.h says what they mean.
 *
 * A framework throws when it is refused memory, so a result is taken by plain probes on the exits, as for a
 * declared pool. */
#pragma once

#include "pools.bpf.h"

/* Sends the arguments of the call at whose entry the site is. With a `stack_hash`, userspace must know that
 * stack already. It is global, so that the verifier goes through it once. */
__noinline int send_device_call(thread_handle given_thread, process_handle given_process, __u64 site_id,
                                __u64 stack_hash)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process)
        return 0;
    const struct entry *entry = &thread->entry;
    struct hw_record *record = begin_block_record(&(struct hit){thread, process}, HW_DEVICE_CALL, site_id,
                                                  entry->pointer, entry->size);
    record->stack_hash = stack_hash;
    if (stack_hash)
        record->epoch = entry->epoch;
    /* Userspace may look for what holds the memory, before an exception lets go of it. */
    if (stack_hash && entry->site.role == HW_ROLE_DEVICE_REFUSAL)
        pause_if_possible(record);

    /* The thread's frames follow its record. */
    struct hw_device_call *call = (struct hw_device_call *)thread->frames;
    arch_copy_arguments(call->arguments, thread->registers);
    bool stores_result = stack_hash && entry->site.flags & HW_SITE_RESULT_IN_MEMORY;
    if (stores_result)
        hw_read_memory(call->properties, sizeof(call->properties), call->arguments[2]);
    send_rare_bytes(given_thread, given_process, sizeof(*record) + sizeof(*call));
    return 0;
}

/* Returns whether the thread's record now holds a stack that userspace does not know yet. */
static __always_inline bool enter_device_call(struct hit *hit, const struct entry *entry)
{
    if (entry->site.role == HW_ROLE_DEVICE_REQUEST)
        push_pool_call(hit->thread, entry);
    begin_entry_record(hit, HW_STACK);
    return !is_known(hit->thread->walk.hash);
}

/* A pool reports a free as a block with a negative size, and nobody asks where a block was freed. */
static __always_inline bool is_device_call_without_stack(const struct hw_site *site,
                                                         const struct thread *thread)
{
    if (site->role == HW_ROLE_DEVICE_NOTE)
        return true;
    return site->role == HW_ROLE_DEVICE_CALL && (__s64)arch_kept_register(thread->registers, site->size) < 0;
}

static __always_inline void note_device_call(struct hit *hit, const struct hw_site *site, __u16 id)
{
    struct thread *thread = hit->thread;
    thread->entry.pointer = arch_kept_register(thread->registers, site->pointer);
    thread->entry.size = arch_kept_register(thread->registers, site->size);
    send_device_call(HANDLE(thread), HANDLE(hit->process), id, 0);
}
