/* Pausing a thread. It waits inside the probe for a bounded time, so its parent sees no stop, and it goes
 * on by itself if the tracer is stopped or dead, or if it is killed. */
#pragma once

#include "state.bpf.h"

#define MAX_LOOPS (1 << 23)
#define WAIT_ROUNDS 16
/* Other threads often crash on the same damage while an abort is being examined. */
#define ABORTS_WAIT_AFTER_KILL 250000000

struct waiter {
    struct thread *thread;
};

static __always_inline bool is_released(const struct thread *thread)
{
    if (!*(volatile __u32 *)&control.enabled)
        return true;
    if (thread->wait_reason == WAIT_FOR_ROOM)
        return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 4;
    return *(volatile __u32 *)&control.resumes[thread->ticket % HW_TICKETS].ticket == thread->ticket;
}

static long wait_a_moment(__u32 index, struct waiter *waiter)
{
    struct thread *thread = waiter->thread;
    __u64 now = bpf_ktime_get_ns();
    struct task_struct *task = current_task();
    if (!thread->is_killed && is_being_killed(task)) {
        thread->is_killed = true;
        thread->wait_deadline = thread->record.type == HW_CRASH ? now + ABORTS_WAIT_AFTER_KILL : 0;
    }
    if (is_released(thread) ||
        (now > thread->wait_deadline && (thread->is_killed || now > *(volatile __u64 *)&control.busy_until)))
        return 1;
    /* This helper may sleep, which lets the tracer have the CPU and RCU grace periods end. Once the thread is
     * killed it never does. */
    bpf_copy_from_user_task(thread->scratch, 1, (void *)thread->last_hit_ip, task, 0);
    return 0;
}

static __always_inline void settle_pause(struct thread *thread)
{
    /* It runs no more code, so nothing is missed. But its memory may go, which the tracer must know. */
    if (thread->is_killed) {
        if (thread->wait_reason == WAIT_FOR_RESUME)
            control.resumes[thread->ticket % HW_TICKETS].ticket = thread->ticket;
        return;
    }
    struct hw_process *process = bpf_map_lookup_elem(&processes, &thread->pid);
    bool released = is_released(thread);
    if (!released) {
        control.pauses_suspended = 1;
        __sync_fetch_and_add(&control.pauses_missed, 1);
    }
    if (!process || thread->wait_reason != WAIT_FOR_RESUME)
        return;
    __u32 epoch = released ? control.resumes[thread->ticket % HW_TICKETS].epoch : new_epoch();
    if (epoch)
        process->epoch = epoch;
    if (released)
        process->python = control.resumes[thread->ticket % HW_TICKETS].python;
    else
        __sync_fetch_and_add(&process->lost, 1);
}

/* Runs after on_entry at every site. Its frames must stay under 64 bytes: the kernel would give larger
 * ones a per-CPU stack, which another thread could use while this one sleeps. */
SEC("uprobe.s")
int wait_if_asked(struct pt_regs *registers)
{
    if (!control.waiters)
        return 0;
    struct waiter waiter = {thread_of(current_task(), false)};
    struct thread *thread = waiter.thread;
    if (!thread || thread->wait_reason == WAIT_NONE)
        return 0;
    waiter.thread = thread;
    thread->wait_deadline = bpf_ktime_get_ns() + pause_limit_ns;
    for (int round = 0; round < WAIT_ROUNDS; round++)
        bpf_loop(MAX_LOOPS, wait_a_moment, &waiter, 0);
    settle_pause(thread);
    thread->wait_reason = WAIT_NONE;
    __sync_fetch_and_add(&control.waiters, -1);
    return 0;
}
