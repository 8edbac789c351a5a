/* Keeps each thread's log of links, which include/freed.h describes. Nothing is sent: userspace reads the log
 * only after the thread has crashed in its allocator. */
#pragma once

#include "spare.bpf.h"

/* Pair number `index` of the thread's log. */
static __always_inline __u64 *link_log_pair(struct hw_freed *tables, const struct thread *thread, __u64 index)
{
    const __u64 first = __builtin_offsetof(struct hw_freed, link_logs) / HW_WORD;
    const __u64 words = sizeof(struct hw_link_log) / HW_WORD;
    return freed_word(tables, first + words * (thread->tid % HW_LINK_LOGS) + 2 * index, 2);
}

static __always_inline struct hw_link_log_head *link_log_head(struct hw_freed *tables,
                                                              const struct thread *thread)
{
    return (struct hw_link_log_head *)link_log_pair(tables, thread, 0);
}

static __always_inline struct hw_logged_link *logged_link(struct hw_freed *tables,
                                                          const struct thread *thread, __u64 number)
{
    return (struct hw_logged_link *)link_log_pair(tables, thread, 1 + number % HW_LOGGED_LINKS);
}

/* Adds an entry. `block` is an address with any of the HW_LOGGED_ flags. */
__noinline int log_link(thread_handle given_thread, __u64 block, __u64 link)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_freed *tables = freed_tables();
    if (!tables || !thread)
        return 0;
    struct hw_link_log_head *head = link_log_head(tables, thread);
    __u64 owner = hw_link_log_owner(thread->pid, thread->tid);
    __u64 number = head->owner == owner ? head->count : 0;
    *head = (struct hw_link_log_head){.owner = owner, .count = number + 1};
    *logged_link(tables, thread, number) = (struct hw_logged_link){.block = block, .link = link};
    return 0;
}

/* Fills in the link of the thread's latest entry, if that is the free of this block. */
static __always_inline void log_link_of_last_free(struct hw_freed *tables, const struct thread *thread,
                                                  __u64 address, __u64 link)
{
    const struct hw_link_log_head *head = link_log_head(tables, thread);
    if (head->owner != hw_link_log_owner(thread->pid, thread->tid))
        return;
    struct hw_logged_link *latest = logged_link(tables, thread, head->count - 1);
    if (latest->block == (address | HW_LOGGED_FREE))
        *latest = (struct hw_logged_link){.block = latest->block | HW_LOGGED_SEEN, .link = link};
}
