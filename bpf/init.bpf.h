/* The cold probes: fork, one-time initializers, the loader, exec and abort. */
#pragma once

#include "calls.bpf.h"

#define SIGABRT 6

static __always_inline void fill_crash(struct hw_crash *crash, const struct thread *thread,
                                       const struct pt_regs *registers)
{
    count_if_failed(bpf_probe_read_kernel(crash->registers, sizeof(crash->registers), registers));
    struct task_struct *task = bpf_get_current_task_btf();
    const struct hw_fault *fault = bpf_task_storage_get(&faults, task, NULL, 0);
    crash->thread_pointer = arch_thread_pointer(task);
    if (fault)
        crash->fault = *fault;
    else
        __builtin_memset(&crash->fault, 0, sizeof(crash->fault));
    if (thread) {
        crash->last_call = thread->last_call;
        __builtin_memcpy(crash->slots, thread->slots, sizeof(crash->slots));
    } else {
        __builtin_memset(&crash->last_call, 0, sizeof(crash->last_call));
        __builtin_memset(crash->slots, 0, sizeof(crash->slots));
    }
}

/* The thread waits while userspace reads its stack and the heap. */
static __always_inline void send_last_moment(struct hit *hit, const struct pt_regs *registers,
                                             enum hw_record_type type, __u64 value)
{
    struct thread *thread = hit->thread;
    struct hw_record *record = begin_record(hit, type, 0, 0, value);
    if (type == HW_CRASH)
        ask_to_pause(record);
    else
        pause_if_possible(record);
    fill_crash((struct hw_crash *)thread->frames, thread, registers);
    send_bytes(hit, sizeof(struct hw_record) + sizeof(struct hw_crash));
}

/* Without a pause, code may run before it is probed, and addresses may have changed their meaning. */
static __always_inline void pause_for_new_code(struct hit *hit, struct hw_record *record)
{
    ask_to_pause(record);
    if (!record->ticket) {
        hit->process->epoch = new_epoch();
        __sync_fetch_and_add(&hit->process->lost, 1);
    }
}

/* Returns whether the thread's record now holds something to send with its stack. */
static __always_inline bool enter_cold_call(struct hit *hit, const struct entry *entry, bool jumped)
{
    struct hw_process *process = hit->process;
    struct hw_record *record = begin_entry_record(hit, HW_INIT_BEGIN);
    __u8 role = entry->site.role;

    switch (role) {
    case HW_ROLE_LOADER:
        record->type = HW_LOADER;
        pause_for_new_code(hit, record);
        return true;
    case HW_ROLE_FORK:
        record->type = HW_FORK_BEGIN;
        if (bpf_get_current_task_btf()->signal->live.counter > 1) {
            record->flags = HW_THREADED;
            ask_to_pause(record);
        }
        return true;
    case HW_ROLE_SPAWN:
        record->type = HW_SPAWN;
        return true;
    case HW_ROLE_CUDA_QUERY:
    case HW_ROLE_CUDA_USE:
        if (process->calls_seen & (1U << role))
            return false;
        process->calls_seen |= 1U << role;
        record->type = HW_CUDA_CALL;
        return true;
    case HW_ROLE_ONCE_BEGIN:
        return true;
    case HW_ROLE_DLOPEN:
    case HW_ROLE_GUARD_ACQUIRE:
        if (!jumped)
            push_call(hit, entry);
        record->type = role == HW_ROLE_DLOPEN ? HW_INIT_BEGIN : HW_STACK;
        record->address = entry->sp; /* a dlopen has no word of its own */
        /* A file that was rewritten must lose its probes before it is mapped again. */
        if (role == HW_ROLE_DLOPEN)
            pause_if_possible(record);
        return true;
    case HW_ROLE_EXECVE:
        record->type = HW_EXECVE;
        record->size = bpf_get_current_task_btf()->ptrace != 0;
        ask_to_pause(record);
        break;
    case HW_ROLE_FORK_EXIT:
        record->type = HW_FORK_END;
        break;
    default:
        record->type = HW_INIT_END;
    }
    send_record(hit);
    return false;
}

/* Only the thread that wins a guard gets a nonzero result. */
static __always_inline void leave_cold_call(struct hit *hit, const struct call *call, __u64 sp, __u64 result)
{
    bool is_load = call->role == HW_ROLE_DLOPEN;
    if (is_load || (__u32)result)
        send_result(hit, call, is_load ? HW_INIT_END : HW_INIT_BEGIN, is_load ? sp : call->pointer);
}
