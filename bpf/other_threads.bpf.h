/* What bears on a death beyond the dying thread, for a process that will be gone before userspace can look:
 * its other threads, and the areas that a wrapped index may have been meant for. These records go ahead of
 * the HW_CRASH.
 *
 * The other threads run on meanwhile, so they are copied before anything else. The registers of one that is
 * on a processor are those of its last entry into the kernel. src/examine/deaths/thread_sightings.h allows
 * for that. */
#pragma once

#include "crash_clues.bpf.h"
#include "crash_copy.bpf.h"

/* This runs with interrupts off, so all of it is bounded. Threads are listed from the oldest on, and beyond
 * the first ones only those that are running are sent. */
#define MAX_THREADS_VISITED 512
#define MAX_THREADS_SENT 96
#define FIRST_THREADS 64
#define THREADS_WITH_PYTHON_FRAMES 8
#define OTHER_STACK_CHUNKS 64
#define TASK_RUNNING 0

/* The field had another name and size before Linux 5.14. */
static __always_inline __u32 state_of(struct task_struct *task)
{
    const struct task_struct___long_state *older = (void *)task;
    return bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state) : BPF_CORE_READ(older, state);
}

static __always_inline void fill_death_record(struct hw_record *record, __u64 ids, enum hw_record_type type)
{
    __builtin_memset(record, 0, sizeof(*record));
    record->type = type;
    record->pid = ids >> 32;
    record->tid = ids;
    record->time = bpf_ktime_get_ns();
}

/* The helper for this wants a typed pointer. Every thread has them at the same place in its kernel stack. */
static __always_inline const struct pt_regs *registers_of_other(struct task_struct *other)
{
    struct task_struct *task = current_task();
    __u64 offset = number_of(registers_of(task)) - number_of(BPF_CORE_READ(task, stack));
    return BPF_CORE_READ(other, stack) + offset;
}

/* How many chunks lie between `sp` and the top of the thread's stack, up to the limit. */
static __always_inline __u32 other_stack_chunks(__u64 sp, __u64 thread_pointer)
{
    __u64 top = BPF_CORE_READ(current_task(), mm, start_stack);
    if (top - sp > thread_pointer - sp)
        top = thread_pointer;
    __u64 chunks = (top - sp) / HW_CHUNK + 2;
    return chunks < OTHER_STACK_CHUNKS ? chunks : OTHER_STACK_CHUNKS;
}

/* Returns whether it has sent the thread. `ids` are the dying thread's, as in crash_clues.bpf.h. */
__noinline int send_other_thread(__u64 ids, __u64 task_address, __u64 may_be_asleep)
{
    struct task_struct *other = (void *)task_address;
    __u32 state = state_of(other);
    bool is_wanted = BPF_CORE_READ(other, mm) && (may_be_asleep || state == TASK_RUNNING);
    if (!is_wanted || bytes_in_ring() > ring_size / 4)
        return false;
    struct pt_regs *registers = (void *)registers_of_other(other);
    __u64 thread_pointer = arch_thread_pointer_of(other);
    __u64 sp = kernel_word(number_of(&registers->sp));
    /* The count goes through memory, so that the verifier forgets how it came about. */
    volatile __u32 chunks = other_stack_chunks(sp, thread_pointer);
    if (state == TASK_RUNNING) {
        sp -= HW_DEEPER_CHUNKS * HW_CHUNK;
        chunks += HW_DEEPER_CHUNKS;
    }

    long_record out;
    struct {
        struct hw_record record;
        struct hw_thread thread;
    } *head = NULL;
    if (long_record_reserve(&out, sizeof(*head), chunks))
        head = long_record_head(&out, 0, sizeof(*head));
    if (!head) {
        long_record_discard(&out);
        return false;
    }
    fill_death_record(&head->record, ids, HW_OTHER_THREAD);
    __builtin_memset(&head->thread, 0, sizeof(head->thread));
    head->thread.tid = visible_id(other);
    head->thread.state = state;
    head->thread.thread_pointer = thread_pointer;
    bpf_probe_read_kernel(head->thread.registers, sizeof(*registers), registers);
    long_record_copy(&out, sizeof(*head), sp, chunks);
    return long_record_submit(&out, BPF_RB_NO_WAKEUP);
}

/* Returns the thread that follows `task` in its process, or the first one for 0. Returns 0 at the end. The
 * caller holds the lock of the process's signals, so the list cannot change. */
__noinline __u64 next_thread(__u64 task_address)
{
    __u64 signal = number_of(BPF_CORE_READ(current_task(), signal));
    __u64 list = signal + bpf_core_field_offset(struct signal_struct, thread_head);
    __u64 node_offset = bpf_core_field_offset(struct task_struct, thread_node);
    struct list_head *node = (void *)(task_address ? task_address + node_offset : list);
    __u64 next = number_of(BPF_CORE_READ(node, next));
    return next && next != list ? next - node_offset : 0;
}

/* How many threads have been sent is kept in memory, or the verifier would follow each value through
 * the loop. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} threads_sent SEC(".maps");

__noinline int visit_other_thread(__u64 ids, __u64 task_address, __u64 index)
{
    __u32 *sent = bpf_map_lookup_elem(&threads_sent, &(__u32){0});
    if (!sent)
        return 0;
    if (!index)
        *sent = 0;
    if (task_address != bpf_get_current_task() && *sent < MAX_THREADS_SENT)
        *sent += send_other_thread(ids, task_address, index < FIRST_THREADS) & 1;
    return 0;
}

__noinline int send_other_threads(__u64 ids)
{
    __u64 task = 0;
#pragma nounroll
    for (__u64 i = 0; i < MAX_THREADS_VISITED; i++) {
        task = next_thread(task);
        if (!task)
            break;
        visit_other_thread(ids, task, i);
    }
    return 0;
}

/* Python's threads are mostly the oldest. This is inlined, because the calls that it makes nest as deep as
 * the verifier allows. */
static __always_inline void send_other_python_clues(__u64 ids)
{
    __u64 task = 0;
#pragma nounroll
    for (__u64 i = 0; i < THREADS_WITH_PYTHON_FRAMES; i++) {
        task = next_thread(task);
        if (!task)
            break;
        if (task != bpf_get_current_task())
            send_python_clues(ids, arch_thread_pointer_of((void *)task));
    }
}

__noinline int send_distant_area(__u64 ids, __u64 address)
{
    struct vm_area_struct *area = area_at(address);
    if (!area)
        return 0;
    struct hw_record record;
    fill_death_record(&record, ids, HW_DISTANT_AREA);
    record.area.start = BPF_CORE_READ(area, vm_start);
    record.area.size = BPF_CORE_READ(area, vm_end) - record.area.start;
    bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_NO_WAKEUP);
    return 0;
}

/* src/examine/deaths/wrapped_index.h explains these addresses. An index of -1 means a place just before
 * an area. */
__noinline int send_distant_areas(__u64 ids, __u64 fault_address)
{
#pragma nounroll
    for (__u64 element = 1; element <= HW_LARGEST_ELEMENT; element *= 2) {
        __u64 distance = element * HW_INDEX_RANGE;
        send_distant_area(ids, fault_address + distance);
        send_distant_area(ids, fault_address - distance + HW_PAGE);
    }
    return 0;
}

/* To be called first, once a signal is known to be a death. */
static __always_inline void send_death_surroundings(const struct hw_record *crash)
{
    __u64 ids = (__u64)crash->pid << 32 | crash->tid;
    send_other_threads(ids);
    send_other_python_clues(ids);
    const struct hw_fault *fault = fault_of(current_task(), /*may_create=*/false);
    if (fault && fault->address)
        send_distant_areas(ids, fault->address);
}
