/* A pause for the places where a program cannot sleep: a tracepoint, or any probe on an old kernel.
 *
 * The thread polls for its ticket as in pause.bpf.h, but never gives up its CPU. The tracer can answer only
 * from another CPU, and nothing else runs on this one meanwhile. So the wait is brief, and it is kept for the
 * rare moments at which going on could get the process killed. */
#pragma once

#include "send.bpf.h"

#define SHORT_PAUSE_LIMIT_NS 200000000
/* Three nested loops of so many rounds outlast the limit. Each is a global function, so the verifier goes
 * through it only once. */
#define SHORT_PAUSE_ROUNDS 200

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} short_pauses SEC(".maps");

static __always_inline __u16 new_short_ticket(void)
{
    /* Old kernels have no atomic addition that returns a value. Two threads that get the same ticket are
     * merely resumed together. */
    const __u16 top_bit = 0x8000;
    return OLD_KERNEL ? ++control.last_ticket | top_bit : new_ticket();
}

static __always_inline bool is_ticket_returned(__u64 ticket)
{
    return *(volatile __u32 *)&control.resumes[ticket % HW_TICKETS].ticket == ticket;
}

/* This and the next return whether the wait is over. */
__noinline int poll_ticket(__u64 ticket, __u64 deadline)
{
#pragma nounroll
    for (int round = 0; round < SHORT_PAUSE_ROUNDS; round++)
        if (bpf_ktime_get_ns() > deadline)
            return true;
    return is_ticket_returned(ticket) || !*(volatile __u32 *)&control.enabled;
}

__noinline int poll_ticket_often(__u64 ticket, __u64 deadline)
{
#pragma nounroll
    for (int round = 0; round < SHORT_PAUSE_ROUNDS; round++)
        if (poll_ticket(ticket, deadline))
            return true;
    return false;
}

/* Returns whether userspace has answered. */
__noinline int wait_without_sleeping(__u64 ticket)
{
    __u64 deadline = bpf_ktime_get_ns() + SHORT_PAUSE_LIMIT_NS;
    struct hw_short_pause pause = {deadline, ticket, bpf_get_smp_processor_id()};
    /* If this fails, the tracer may still be given another CPU by the scheduler. */
    bpf_ringbuf_output(&short_pauses, &pause, sizeof(pause), BPF_RB_FORCE_WAKEUP);
#pragma nounroll
    for (int round = 0; round < SHORT_PAUSE_ROUNDS; round++)
        if (poll_ticket_often(ticket, deadline))
            break;
    if (is_ticket_returned(ticket) || !control.enabled)
        return true;
    /* Userspace learns that the thread has gone on by finding the ticket returned already. */
    control.resumes[ticket % HW_TICKETS].ticket = ticket;
    control.pauses_suspended = 1;
    return false;
}

/* Sends `size` bytes that start with a record, and waits. Returns whether userspace has dealt with them. */
static __always_inline bool send_with_short_pause(struct hw_process *process, void *bytes, __u32 size)
{
    struct hw_record *record = bytes;
    __u16 ticket = control.pauses_suspended ? 0 : new_short_ticket();
    record->ticket = ticket;
    if (bpf_ringbuf_output(&ring, bytes, size, BPF_RB_FORCE_WAKEUP)) {
        count_loss(process);
        return false;
    }
    return ticket && wait_without_sleeping(ticket);
}
