/* Probed calls whose results are still to come.
 *
 * Each thread has a short stack of them: `slots` has their stack pointers and return addresses, and
 * `calls` the rest. A return is matched to its call by the stack pointer. So an exception or a longjmp
 * that skips a return does no harm: it only leaves an entry, which the next call that is higher on the
 * stack drops. */
#pragma once

#include "send.bpf.h"

/* Every index is masked with this, which shows the verifier that it is within bounds. */
#define PENDING_MASK (HW_MAX_PENDING - 1)

/* Means nothing if no call is pending. */
static __always_inline __u32 innermost_index(const struct thread *thread)
{
    return (thread->pending - 1) & PENDING_MASK;
}

static __always_inline void pop_call(struct thread *thread)
{
    thread->pending--;
    thread->slots[thread->pending & PENDING_MASK].sp = 0;
}

/* A call whose stack pointer is below `sp` has ended, though we have not seen it return. */
static __always_inline void drop_calls_below(struct thread *thread, __u64 sp)
{
    for (int i = 0; i < HW_MAX_PENDING && thread->pending; i++) {
        if (thread->slots[innermost_index(thread)].sp >= sp)
            return;
        pop_call(thread);
    }
}

static __always_inline struct call *innermost_call(struct thread *thread)
{
    return thread->pending ? &thread->calls[innermost_index(thread)] : NULL;
}

/* Drops the calls that are over. Returns whether the innermost one has jumped to this entry, which is then no
 * call of its own. */
static __always_inline bool continues_call(struct thread *thread, struct entry *entry)
{
    drop_calls_below(thread, entry->sp);
    if (!thread->pending)
        return false;
    __u32 top = innermost_index(thread);
    if (thread->slots[top].sp != entry->sp)
        return false;

    const struct call *call = &thread->calls[top];
    bool has_return_probe = hw_is_trampoline(entry->return_address);
    if (has_return_probe)
        entry->return_address = thread->slots[top].address;
    if (entry->return_address == thread->slots[top].address) {
        if (call->ip != entry->ip)
            return true;
        /* The same function and the same caller. Either a hook has led back to the entry that the call came
         * in by, or an exception has ended it and this is the next. A new call has no return probe yet, and a
         * realloc throws nothing. */
        if (has_return_probe || (call->role == HW_ROLE_REALLOC && call->pointer == entry->pointer))
            return true;
    }
    pop_call(thread);
    return false;
}

/* Makes room. Most likely an exception has ended that call. But one with a return probe cannot throw, so its
 * result will go unseen. */
static __always_inline void drop_outermost_call(const struct hit *hit)
{
    struct thread *thread = hit->thread;
    if (thread->calls[0].flags & HW_SITE_RETURN_PROBE)
        count_loss(hit->process);
    for (int i = 1; i < HW_MAX_PENDING; i++) {
        thread->slots[i - 1] = thread->slots[i];
        thread->calls[i - 1] = thread->calls[i];
    }
    thread->pending = HW_MAX_PENDING - 1;
}

/* Remembers a call until its result comes. The stack must have been walked. */
static __always_inline void push_call(const struct hit *hit, const struct entry *entry)
{
    struct thread *thread = hit->thread;
    if (thread->pending >= HW_MAX_PENDING)
        drop_outermost_call(hit);
    __u32 top = thread->pending++ & PENDING_MASK;
    thread->slots[top].sp = entry->sp;
    thread->slots[top].address = entry->return_address;
    struct call *call = &thread->calls[top];
    call->ip = entry->ip;
    call->stack_hash = thread->walk.hash;
    call->epoch = entry->epoch;
    call->pointer = entry->pointer;
    call->size = entry->size;
    call->inner_result = 0;
    call->inner_size = 0;
    call->site = entry->site_id;
    call->role = entry->site.role;
    call->flags = entry->site.flags;
    call->clears = entry->site.count != HW_NO_REGISTER;
    call->spare_rule = entry->site.spare_rule;
    call->logs_links = entry->site.logs_links;
    /* An inner call may be the one to report the block, without having been given its alignment. */
    bool inherits_flags = !entry->record_flags && top > 0;
    const struct call *outer = &thread->calls[(top - 1) & PENDING_MASK];
    call->record_flags = inherits_flags ? outer->record_flags : entry->record_flags;
}

/* Starts the record of a call's result, which names the stack that the call was entered with. */
static __always_inline struct hw_record *begin_call_record(const struct hit *hit, const struct call *call,
                                                           enum hw_record_type type)
{
    struct hw_record *record = begin_record(hit, type);
    record->site = call->site;
    record->epoch = call->epoch;
    record->flags = call->record_flags;
    record->stack_hash = call->stack_hash;
    return record;
}

/* The same for a call that has allocated. Under --guard, userspace may want to watch the block before the
 * program can touch it. */
static __always_inline void begin_result(const struct hit *hit, const struct call *call,
                                         enum hw_record_type type, __u64 address)
{
    struct hw_record *record = begin_call_record(hit, call, type);
    record->block.address = address;
    record->block.size = call->size;
    if (has_guards && bpf_map_lookup_elem(&guarded, &call->stack_hash))
        pause_if_possible(record);
}
