/* The cold probes: fork, one-time initializers, the loader, exec and abort. */
#pragma once

#include "calls.bpf.h"
#include "code_areas.bpf.h"
#include "crash_copy.bpf.h"

#define SIGABRT 6

_Static_assert(sizeof(struct hw_crash) <= HW_LAST_WALK_AT * sizeof(__u64), "it leaves the last walk alone");

/* A global function, so that the verifier goes through it once. */
__noinline int send_record_as_crash(thread_handle given_thread, process_handle given_process)
{
    struct thread *thread = THREAD_FROM(given_thread);
    return thread && send_crash(PROCESS_FROM(given_process, thread), &thread->record, thread);
}

/* The thread waits while userspace reads its stack and the heap. Where it cannot, they are copied. */
static __always_inline void send_last_moment(struct hit *hit, const struct pt_regs *registers,
                                             enum hw_record_type type, __u64 value)
{
    struct thread *thread = hit->thread;
    struct hw_record *record = begin_record(hit, type);
    if (type == HW_CRASH)
        record->crash.signal = value;
    else
        record->exit_call.exit_code = value;
    if (OLD_KERNEL && (type == HW_CRASH || (value && fault_of(current_task(), false)))) {
        send_record_as_crash(HANDLE(thread), HANDLE(hit->process));
        return;
    }
    if (type == HW_CRASH)
        ask_to_pause(record);
    else
        pause_if_possible(record);
    fill_crash((struct hw_crash *)thread->frames, thread, registers);
    send_rare_bytes(HANDLE(hit->thread), HANDLE(hit->process),
                    sizeof(struct hw_record) + sizeof(struct hw_crash));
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

/* Where no thread can wait, a list of the code goes ahead of the record. Its size is the length of that, or
 * HW_SAME_CODE. Cached rules stay good while code is only added, and only to a code epoch that no relative
 * shares. */
static __always_inline void note_new_code(struct hit *hit, struct hw_record *record)
{
    if (!OLD_KERNEL) {
        pause_for_new_code(hit, record);
        return;
    }
    struct task_struct *task = current_task();
    struct hw_process *process = hit->process;
    __u32 code_pages = BPF_CORE_READ(task, mm, exec_vm);
    record->new_code.area_count = HW_SAME_CODE;
    if (code_pages == process->code_pages)
        return;
    record->new_code.area_count = send_code_areas(record);
    if (code_pages < process->code_pages || !process->owns_epoch)
        process->epoch = new_epoch();
    process->owns_epoch = true;
    process->code_pages = code_pages;
}

/* Constructors make half of the calls of some programs, all under one dlopen. With a link register it is not
 * known where that keeps its return address. */
static __always_inline void keep_outer_frames(struct thread *thread, const struct entry *entry)
{
    if (HW_HAS_LINK_REGISTER || !hw_last_walk_open_call(&thread->last_walk, entry->sp, entry->return_address))
        return;
    thread->has_sent_outer_stack = false;
    thread->open_call_python_hash = thread->python_hash;
    thread->open_call_python_link = thread->last_python_walk.link;
}

/* Returns whether the thread's record now holds something to send with its stack. */
static __always_inline bool enter_cold_call(struct hit *hit, const struct entry *entry, bool jumped)
{
    struct hw_process *process = hit->process;
    struct hw_record *record = begin_entry_record(hit, HW_INIT_BEGIN);
    struct task_struct *task = current_task();
    __u8 role = entry->site.role;

    switch (role) {
    case HW_ROLE_LOADER:
        record->type = HW_LOADER;
        note_new_code(hit, record);
        return true;
    case HW_ROLE_FORK:
        record->type = HW_FORK_BEGIN;
        if (INNER_FIELD(task, signal, live.counter) > 1) {
            record->flags = HW_THREADED;
            ask_to_pause(record);
        }
        return true;
    case HW_ROLE_SPAWN:
        record->type = HW_SPAWN;
        record->spawn.start_routine = entry->pointer;
        return true;
    case HW_ROLE_CUDA_QUERY:
    case HW_ROLE_CUDA_USE:
        if (process->calls_seen & (1U << role))
            return false;
        process->calls_seen |= 1U << role;
        record->type = HW_CUDA_CALL;
        return true;
    case HW_ROLE_ONCE_BEGIN:
        record->init.word = entry->pointer;
        return true;
    case HW_ROLE_DLOPEN:
    case HW_ROLE_GUARD_ACQUIRE:
        if (!jumped)
            push_call(hit, entry);
        record->type = role == HW_ROLE_DLOPEN ? HW_INIT_BEGIN : HW_STACK;
        record->init.word = entry->sp; /* a dlopen has no word of its own */
        /* A file that was rewritten must lose its probes before it is mapped again. */
        if (role == HW_ROLE_DLOPEN) {
            pause_if_possible(record);
            keep_outer_frames(hit->thread, entry);
        }
        return true;
    case HW_ROLE_EXECVE:
        record->type = HW_EXECVE;
        record->execve.path = entry->pointer;
        record->execve.directory = entry->site.size == HW_NO_REGISTER ? AT_FDCWD : entry->size;
        if (FIELD(task, ptrace))
            record->flags = HW_UNDER_PTRACE;
        ask_to_pause(record);
        break;
    case HW_ROLE_FORK_EXIT:
        record->type = HW_FORK_END;
        break;
    default:
        record->type = HW_INIT_END;
        record->init.word = entry->pointer;
    }
    send_rare_record(hit);
    return false;
}

/* Only the thread that wins a guard gets a nonzero result. */
static __always_inline void leave_cold_call(struct hit *hit, const struct call *call, __u64 sp, __u64 result)
{
    bool is_load = call->role == HW_ROLE_DLOPEN;
    if (is_load)
        hw_last_walk_close_call(&hit->thread->last_walk, sp);
    if (!is_load && !(__u32)result)
        return;
    begin_result(hit, call, is_load ? HW_INIT_END : HW_INIT_BEGIN, is_load ? sp : call->pointer);
    send_rare_record(hit);
}
