/* Probed calls in progress. They are matched by stack pointer, so an exception or a longjmp that skips a
 * return only leaves an entry that the next shallower call drops. */
#pragma once

#include "send.bpf.h"

#define PENDING_MASK (HW_MAX_PENDING - 1)

static __always_inline void pop_call(struct thread *thread)
{
    thread->pending--;
    thread->slots[thread->pending & PENDING_MASK].sp = 0;
}

static __always_inline void drop_calls_below(struct thread *thread, __u64 sp)
{
    for (int i = 0; i < HW_MAX_PENDING && thread->pending; i++) {
        if (thread->slots[(thread->pending - 1) & PENDING_MASK].sp >= sp)
            return;
        pop_call(thread);
    }
}

static __always_inline struct call *innermost_call(struct thread *thread)
{
    return thread->pending ? &thread->calls[(thread->pending - 1) & PENDING_MASK] : NULL;
}

/* Drops the calls that are over. Returns whether the innermost one has jumped to this entry. */
static __always_inline bool continues_call(struct thread *thread, struct entry *entry)
{
    drop_calls_below(thread, entry->sp);
    if (!thread->pending)
        return false;
    __u32 top = (thread->pending - 1) & PENDING_MASK;
    if (thread->slots[top].sp != entry->sp)
        return false;
    /* A hook may lead back to the very entry that the call came in by. A new call from the same place has a
     * return address that no probe has replaced yet, and after an exception it is no realloc's. */
    const struct call *call = &thread->calls[top];
    bool is_replaced = hw_is_trampoline(entry->return_address);
    if (is_replaced)
        entry->return_address = thread->slots[top].address;
    if (entry->return_address == thread->slots[top].address &&
        (call->ip != entry->ip || is_replaced ||
         (call->role == HW_ROLE_REALLOC && call->pointer == entry->pointer)))
        return true;
    pop_call(thread);
    return false;
}

/* After the walk. */
static __always_inline void push_call(const struct hit *hit, const struct entry *entry)
{
    struct thread *thread = hit->thread;
    if (thread->pending >= HW_MAX_PENDING) {
        /* The outermost gives way: most likely an exception ended it. If it is an allocation that cannot
         * throw, its result will go unseen. */
        if (thread->calls[0].flags & HW_SITE_RETURN_PROBE)
            count_loss(hit->process);
        for (int i = 1; i < HW_MAX_PENDING; i++) {
            thread->slots[i - 1] = thread->slots[i];
            thread->calls[i - 1] = thread->calls[i];
        }
        thread->pending = HW_MAX_PENDING - 1;
    }
    __u32 top = thread->pending++ & PENDING_MASK;
    thread->slots[top].sp = entry->sp;
    thread->slots[top].address = entry->return_address;
    struct call *call = &thread->calls[top];
    call->ip = entry->ip;
    call->stack_hash = thread->walk.hash;
    call->epoch = entry->epoch;
    call->pointer = entry->pointer;
    call->size = entry->size;
    call->inner_result = call->inner_size = 0;
    call->site = entry->site_id;
    call->role = entry->site.role;
    call->flags = entry->site.flags;
    call->clears = entry->site.count != HW_NO_REGISTER;
    /* An inner call may be the one to report the block, without having been given its alignment. */
    call->record_flags = entry->record_flags || !top ? entry->record_flags
                                                     : thread->calls[(top - 1) & PENDING_MASK].record_flags;
}

/* The record of a call's result names the stack that the call was entered with. */
static __always_inline void begin_result(const struct hit *hit, const struct call *call,
                                         enum hw_record_type type, __u64 address)
{
    struct hw_record *record = begin_block_record(hit, type, call->site, address, call->size);
    record->epoch = call->epoch;
    record->flags = call->record_flags;
    record->stack_hash = call->stack_hash;
    if (has_guards && type == HW_ALLOC && bpf_map_lookup_elem(&guarded, &call->stack_hash))
        pause_if_possible(record);
}
