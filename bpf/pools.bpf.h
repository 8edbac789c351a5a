/* The functions of declared pools, and mmap, mremap and munmap. They may throw, so their exits have plain
 * probes. */
#pragma once

#include "send.bpf.h"

#define MAP_FAILED (~0ULL)

/* A mapping that cannot be written has a size of 0 here. */
static __always_inline bool is_wanted_pool_call(const struct entry *entry)
{
    if (entry->site.role == HW_ROLE_POOL_FREE && !entry->pointer)
        return false;
    return !(entry->site.flags & HW_SITE_MAPPING) || entry->size;
}

static __always_inline void push_pool_call(struct thread *thread, const struct entry *entry)
{
    struct pool_call *call = &thread->pool_calls[0];
    if (call->sp > entry->sp)
        call++;
    else
        call[1].sp = 0;
    call->sp = entry->sp;
    call->stack_hash = thread->walk.hash;
    call->pointer = entry->pointer;
    call->size = entry->size;
    call->epoch = entry->epoch;
    call->site = entry->site_id;
    call->role = entry->site.role;
    call->flags = entry->site.flags;
}

/* Returns whether the thread's record now holds something to send with its stack. */
static __always_inline bool enter_pool_call(struct hit *hit, const struct entry *entry)
{
    __u8 role = entry->site.role;
    bool releases = role == HW_ROLE_POOL_FREE || (role == HW_ROLE_POOL_REALLOC && entry->pointer &&
                                                  !(entry->site.flags & HW_SITE_MAPPING));
    if (role != HW_ROLE_POOL_FREE)
        push_pool_call(hit->thread, entry);
    struct hw_record *record = begin_entry_record(hit, releases ? HW_POOL_FREE : HW_STACK);
    if (releases && entry->site.flags & HW_SITE_RESULT_IN_MEMORY)
        hw_read_memory(&record->block.address, sizeof(record->block.address), entry->pointer);
    return releases || !is_known(hit->thread->walk.hash);
}

static __always_inline void send_pool_record(const struct hit *hit, const struct pool_call *call,
                                             enum hw_record_type type, __u64 address, __u64 size)
{
    struct hw_record *record = begin_block_record(hit, type, call->site, address, size);
    record->epoch = call->epoch;
    record->stack_hash = call->stack_hash;
    send_rare_record(hit);
}

/* A global function, so that the verifier goes through it once. */
__noinline int leave_pool_call(thread_handle given_thread, process_handle given_process, __u64 sp,
                               __u64 result, bool has_result)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process)
        return 0;
    struct hit hit = {thread, process};
    struct pool_call *call = thread->pool_calls[1].sp == sp ? &thread->pool_calls[1] : &thread->pool_calls[0];
    if (call->sp != sp)
        return 0;
    call->sp = thread->pool_calls[1].sp = 0;
    bool is_mapping = call->flags & HW_SITE_MAPPING,
         is_resize = call->role == HW_ROLE_POOL_REALLOC && call->pointer;
    if (!has_result) {
        send_pool_record(&hit, call, HW_POOL_UNSEEN, 0, 0);
        return 0;
    }
    if (call->flags & HW_SITE_RESULT_IN_MEMORY)
        result = hw_read_memory(thread->scratch, 8, call->pointer) ? 0 : thread->scratch[0];
    if (!result || result == MAP_FAILED) {
        if (is_resize && call->size && !(call->flags & (HW_SITE_MAPPING | HW_SITE_RESULT_IN_MEMORY)))
            send_pool_record(&hit, call, HW_POOL_UNDONE, call->pointer, 0);
        return 0;
    }
    if (is_resize && is_mapping)
        send_pool_record(&hit, call, HW_POOL_FREE, call->pointer, 0);
    send_pool_record(&hit, call, HW_POOL_ALLOC, result, call->size);
    return 0;
}
