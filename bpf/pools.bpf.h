/* The functions of the pools that a user has declared, and mmap, mremap and munmap, which are followed in
 * the same way.
 *
 * A pool's function may throw, which a return probe would not survive. So each of its exits has a plain
 * probe. A thread keeps up to two such calls, in `pool_calls`: an outer one and one that is nested in it. */
#pragma once

#include "send.bpf.h"

#define MAP_FAILED (~0ULL)

/* Leaves out a free of NULL, and a mapping that cannot be written, whose size read_size() gives as 0. */
static __always_inline bool is_wanted_pool_call(const struct entry *entry)
{
    if (entry->site.role == HW_ROLE_POOL_FREE && !entry->pointer)
        return false;
    return !(entry->site.flags & HW_SITE_MAPPING) || entry->size;
}

static __always_inline void push_pool_call(struct thread *thread, const struct entry *entry)
{
    struct pool_call *outer = &thread->pool_calls[0];
    struct pool_call *inner = &thread->pool_calls[1];
    bool is_nested = outer->sp > entry->sp;
    struct pool_call *call = is_nested ? inner : outer;
    if (!is_nested)
        inner->sp = 0;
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
    /* A realloc's block is released at the entry, as with malloc. That of mremap is released at the exit. */
    bool is_realloc = role == HW_ROLE_POOL_REALLOC && !(entry->site.flags & HW_SITE_MAPPING);
    bool releases = role == HW_ROLE_POOL_FREE || (is_realloc && entry->pointer);
    if (role != HW_ROLE_POOL_FREE)
        push_pool_call(hit->thread, entry);
    struct hw_record *record = begin_entry_record(hit, releases ? HW_POOL_FREE : HW_STACK);
    /* Such a function is given the place where the pointer is kept. */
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

/* Gives 0 if it cannot be read. */
static __always_inline __u64 read_word(struct thread *thread, __u64 address)
{
    if (hw_read_memory(&thread->scratch[0], sizeof(thread->scratch[0]), address))
        return 0;
    return thread->scratch[0];
}

/* Handles an exit of the call that was entered with the stack pointer `sp`. Without `has_result`, the exit is
 * a jump to another function, whose result we will not see. It is global, so that the verifier goes through
 * it once. */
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
    call->sp = 0;
    thread->pool_calls[1].sp = 0;
    bool is_mapping = call->flags & HW_SITE_MAPPING;
    bool is_resize = call->role == HW_ROLE_POOL_REALLOC && call->pointer;
    if (!has_result) {
        send_pool_record(&hit, call, HW_POOL_UNSEEN, 0, 0);
        return 0;
    }
    if (call->role == HW_ROLE_DEVICE_REQUEST) {
        /* One that stores its result returns a status. */
        if (call->flags & HW_SITE_RESULT_IN_MEMORY)
            result = (__u32)result ? 0 : read_word(thread, call->pointer);
        send_pool_record(&hit, call, HW_DEVICE_RESULT, result, 0);
        return 0;
    }
    if (call->flags & HW_SITE_RESULT_IN_MEMORY)
        result = read_word(thread, call->pointer);
    if (!result || result == MAP_FAILED) {
        /* A plain realloc that fails keeps its block, unless it was asked for size 0. */
        bool is_plain = !(call->flags & (HW_SITE_MAPPING | HW_SITE_RESULT_IN_MEMORY));
        if (is_resize && call->size && is_plain)
            send_pool_record(&hit, call, HW_POOL_UNDONE, call->pointer, 0);
        return 0;
    }
    if (is_resize && is_mapping)
        send_pool_record(&hit, call, HW_POOL_FREE, call->pointer, 0);
    send_pool_record(&hit, call, HW_POOL_ALLOC, result, call->size);
    return 0;
}
