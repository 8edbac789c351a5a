/* Pauses: making a thread wait inside a probe until userspace has dealt with its record.
 *
 * Userspace needs a thread to stand still while it probes a library that has just been loaded, or reads the
 * heap at an abort or an exit. A signal would be visible to its parent, and ptrace would come too late. So
 * each probe runs two programs, and the second one waits:
 *
 *     on_entry        puts a ticket (a serial number) into the record, and sends that
 *     wait_if_asked   polls control.resumes until that ticket appears there
 *     userspace       handles the record, and writes the ticket into control.resumes
 *
 * The same wait slows a thread that is filling the ring. It has no ticket then, and goes on once the ring has
 * drained.
 *
 * A wait always ends. The thread goes on when it is killed, when the tracer has gone, or after
 * pause_limit_ns. After such a timeout no thread pauses until the tracer reads the ring again.
 *
 * BPF has no call that sleeps until an event, so the wait is a loop that offers the CPU to others in each
 * round. It costs CPU time for as long as it lasts. For that reason only max_paused_threads may hold a ticket
 * at once: see may_pause_another() in send.bpf.h. */
#pragma once

#include "send.bpf.h"

/* bpf_loop() allows no more rounds than this, so it is called several times. */
#define MAX_ROUNDS_PER_LOOP (1 << 23)
#define LOOPS_PER_WAIT 16
/* Other threads often crash on the same damage while an abort is being examined. */
#define ABORT_WAIT_AFTER_KILL_NS 250000000

/* bpf_loop() wants its context on the stack. */
struct waiter {
    struct thread *thread;
};

static __always_inline struct hw_resume *resume_slot(const struct thread *thread)
{
    return &control.resumes[thread->ticket % HW_TICKETS];
}

static __always_inline bool is_released(const struct thread *thread)
{
    if (!*(volatile __u32 *)&control.enabled)
        return true;
    if (thread->wait_reason == WAIT_FOR_ROOM)
        return bytes_in_ring() < ring_size / 4;
    return *(volatile __u32 *)&resume_slot(thread)->ticket == thread->ticket;
}

/* A tracer that is at a long task extends every wait, except that of a thread that has been killed. */
static __always_inline bool has_timed_out(const struct thread *thread, __u64 now)
{
    if (now <= thread->wait_deadline)
        return false;
    return thread->is_killed || now > *(volatile __u64 *)&control.busy_until;
}

/* One round of the wait. Returns 1 to end it. */
static long wait_a_moment(__u32 index, struct waiter *waiter)
{
    struct thread *thread = waiter->thread;
    __u64 now = bpf_ktime_get_ns();
    struct task_struct *task = current_task();
    if (!thread->is_killed && is_being_killed(task)) {
        thread->is_killed = true;
        thread->wait_deadline = thread->record.type == HW_CRASH ? now + ABORT_WAIT_AFTER_KILL_NS : 0;
    }
    if (is_released(thread) || has_timed_out(thread, now))
        return 1;
    /* The byte is of no interest. This helper may reschedule, which lets the tracer have the CPU and RCU
     * grace periods end. Once the thread is killed it never does. */
    bpf_copy_from_user_task(thread->scratch, 1, (void *)thread->last_hit_ip, task, 0);
    return 0;
}

/* Applies what userspace has answered, or notes that it has not answered. */
static __always_inline void finish_wait(struct thread *thread)
{
    struct hw_resume *resume = resume_slot(thread);
    /* A killed thread runs no more code, so nothing is missed. But its memory may go. Userspace learns that
     * by finding the ticket already returned. */
    if (thread->is_killed) {
        if (thread->wait_reason == WAIT_FOR_RESUME)
            resume->ticket = thread->ticket;
        return;
    }
    struct hw_process *process = bpf_map_lookup_elem(&processes, &thread->pid);
    bool is_answered = is_released(thread);
    if (!is_answered) {
        control.pauses_suspended = 1;
        __sync_fetch_and_add(&control.pauses_missed, 1);
    }
    if (!process || thread->wait_reason != WAIT_FOR_RESUME)
        return;
    if (is_answered) {
        __u32 epoch = resume->epoch;
        if (epoch)
            process->epoch = epoch;
        process->python = resume->python;
    } else {
        /* The code may have changed without userspace having seen it. */
        process->epoch = new_epoch();
        __sync_fetch_and_add(&process->lost, 1);
    }
}

/* Runs after on_entry at every site. Its frames must stay under 64 bytes: the kernel would give larger
 * ones a per-CPU stack, which another thread could use while this one sleeps. */
SEC("uprobe.s")
int wait_if_asked(struct pt_regs *registers)
{
    if (!control.waiters)
        return 0;
    struct waiter waiter = {thread_of(current_task(), /*may_create=*/false)};
    struct thread *thread = waiter.thread;
    if (!thread || thread->wait_reason == WAIT_NONE)
        return 0;
    /* Stored again, now that the verifier knows it not to be NULL. */
    waiter.thread = thread;
    thread->wait_deadline = bpf_ktime_get_ns() + pause_limit_ns;
    for (int loop = 0; loop < LOOPS_PER_WAIT; loop++)
        bpf_loop(MAX_ROUNDS_PER_LOOP, wait_a_moment, &waiter, 0);
    finish_wait(thread);
    stop_waiting(thread);
    return 0;
}
