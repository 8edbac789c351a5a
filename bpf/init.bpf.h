/* The cold probes, which are those that seldom fire: fork, one-time initializers, the loader, exec, abort
 * and _exit. */
#pragma once

#include "calls.bpf.h"
#include "code_areas.bpf.h"
#include "crash_copy.bpf.h"

/* Statuses that have the same numbers in CUDA's driver and in its runtime. */
#define CUDA_STUB_LIBRARY 34
#define CUDA_INSUFFICIENT_DRIVER 35
#define CUDA_NO_DEVICE 100
#define CUDA_SYSTEM_DRIVER_MISMATCH 803
#define CUDA_COMPAT_NOT_SUPPORTED 804

/* The tail is built in the thread's `frames`. */
_Static_assert(sizeof(struct hw_crash) <= HW_LAST_WALK_AT * sizeof(__u64), "it leaves the last walk alone");

/* It is global, so that the verifier goes through it once. */
__noinline int send_record_as_crash(thread_handle given_thread, process_handle given_process)
{
    struct thread *thread = THREAD_FROM(given_thread);
    if (!thread)
        return 0;
    return send_crash(PROCESS_FROM(given_process, thread), &thread->record, thread) != 0;
}

/* Sends the thread's record with its registers as the tail. Userspace reads the rest from the process. */
static __always_inline void send_with_registers(struct hit *hit, const struct pt_regs *registers)
{
    fill_crash((struct hw_crash *)hit->thread->frames, hit->thread, registers);
    send_rare_bytes(HANDLE(hit->thread), HANDLE(hit->process),
                    sizeof(struct hw_record) + sizeof(struct hw_crash));
}

/* The thread waits while userspace reads its stack and the heap. Where it cannot wait, they are copied. */
static __always_inline void send_abort(struct hit *hit, const struct pt_regs *registers)
{
    struct hw_record *record = begin_record(hit, HW_CRASH);
    record->crash.signal = SIGABRT;
    record->flags = HW_ABORT_CALL | (has_handler(current_task(), SIGABRT) ? 0 : HW_FATAL);
    if (OLD_KERNEL) {
        send_record_as_crash(HANDLE(hit->thread), HANDLE(hit->process));
        return;
    }
    ask_to_pause(record);
    send_with_registers(hit, registers);
}

/* The thread waits while userspace checks the freed blocks and searches for leaks. Where it cannot wait,
 * memory is copied only if this may be a fault's handler giving up. */
static __always_inline void send_exit_call(struct hit *hit, const struct pt_regs *registers, __u64 exit_code)
{
    struct hw_record *record = begin_record(hit, HW_EXIT_CALL);
    record->exit_call.exit_code = exit_code;
    if (OLD_KERNEL && exit_code && fault_of(current_task(), /*may_create=*/false)) {
        send_record_as_crash(HANDLE(hit->thread), HANDLE(hit->process));
        return;
    }
    pause_if_possible(record);
    send_with_registers(hit, registers);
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

/* Where no thread can wait, a list of the code goes ahead of the record. The amount of code tells whether
 * anything has changed. */
static __always_inline void list_new_code(struct hit *hit, struct hw_record *record)
{
    struct task_struct *task = current_task();
    struct hw_process *process = hit->process;
    __u32 code_pages = BPF_CORE_READ(task, mm, exec_vm);
    record->new_code.area_count = HW_SAME_CODE;
    if (code_pages == process->code_pages)
        return;
    record->new_code.area_count = send_code_areas(record);
    /* Cached rules stay good while code is only added, and only to an epoch that no relative shares. */
    bool has_removed_code = code_pages < process->code_pages;
    if (has_removed_code || !process->owns_epoch)
        process->epoch = new_epoch();
    process->owns_epoch = true;
    process->code_pages = code_pages;
}

/* Completes an HW_LOADER or an HW_SYNC. */
static __always_inline void note_new_code(struct hit *hit, struct hw_record *record)
{
    if (OLD_KERNEL)
        list_new_code(hit, record);
    else
        pause_for_new_code(hit, record);
}

/* Makes a dlopen the thread's open call (see last_walk.h), so that later walks read nothing beyond it.
 * Constructors make half of the calls of some programs, all under one dlopen. This is not done with a link
 * register, where it is not known where dlopen keeps its return address. */
static __always_inline void keep_outer_frames(struct thread *thread, const struct entry *entry)
{
    if (HW_HAS_LINK_REGISTER || !hw_last_walk_open_call(&thread->last_walk, entry->sp, entry->return_address))
        return;
    thread->has_sent_outer_stack = false;
    thread->open_call_python_hash = thread->python_hash;
    thread->open_call_python_link = thread->last_python_walk.link;
}

/* Handles the entry of a cold probe. `jumped` says that it continues a call that is pending already. Returns
 * whether the thread's record now holds something to send with its stack. The others are sent here. */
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
        /* Userspace looks at what the other threads hold, since the child will inherit that. */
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
        if (role == HW_ROLE_CUDA_QUERY && !jumped)
            push_call(hit, entry);
        /* Only the first call of each kind matters. */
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
        if (role == HW_ROLE_GUARD_ACQUIRE) {
            /* Only the result tells whether this thread will run the initializer. */
            record->type = HW_STACK;
            return true;
        }
        record->init.word = entry->sp;
        /* A file that was rewritten must lose its probes before it is mapped again. */
        pause_if_possible(record);
        keep_outer_frames(hit->thread, entry);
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

static __always_inline bool means_no_usable_device(__u32 status)
{
    bool has_wrong_driver = status == CUDA_INSUFFICIENT_DRIVER || status == CUDA_SYSTEM_DRIVER_MISMATCH ||
                            status == CUDA_COMPAT_NOT_SUPPORTED;
    return status == CUDA_NO_DEVICE || status == CUDA_STUB_LIBRARY || has_wrong_driver;
}

/* Handles the return of dlopen, of __cxa_guard_acquire or of a query to CUDA. `sp` is as it was at
 * the entry. */
static __always_inline void leave_cold_call(struct hit *hit, const struct call *call, __u64 sp, __u64 result)
{
    if (call->role == HW_ROLE_DLOPEN) {
        hw_last_walk_close_call(&hit->thread->last_walk, sp);
        begin_call_record(hit, call, HW_INIT_END)->init.word = sp;
    } else if (call->role == HW_ROLE_CUDA_QUERY) {
        if (!means_no_usable_device((__u32)result))
            return;
        /* Only the first query's stack has been sent, and this record needs none. */
        begin_block_record(hit, HW_CUDA_CALL, call->site, 0, 0)->flags = HW_NO_DEVICE;
    } else {
        bool will_run_initializer = (__u32)result != 0;
        if (!will_run_initializer)
            return;
        begin_call_record(hit, call, HW_INIT_BEGIN)->init.word = call->pointer;
    }
    send_rare_record(hit);
}
