/* The record of a thread that cannot be paused. After the struct hw_record come the thread's state and then
 * the memory that userspace needs most, in chunks of HW_CHUNK bytes:
 *
 *     | struct hw_crash | around each register | around the freed pointer | a fault's stack | the stack |
 *
 * The freed pointer is the argument of the thread's last call to an allocator. The fault's stack is there for
 * a handler that runs on another stack. The chunks of a part that does not apply are empty. Old kernels add a
 * part of the heap at the end. */
#pragma once

#include "send.bpf.h"

#define SIGABRT 6

#define CHUNKS_AT_FAULT 32
#define CHUNKS_PER_REGISTER 2
#define CHUNKS_AT_POINTER 8
#define BYTES_BEFORE_POINTER (2 * HW_CHUNK)
/* Three quarters of that part of the heap lie before the pointer, as the start of an overflow does. */
#define HEAP_BEFORE_POINTER (HW_CRASH_HEAP_CHUNKS / 4 * 3 * HW_CHUNK)

/* SIG_IGN counts as a handler. For a real fault the kernel has reset that to the default by now. */
static __always_inline bool has_handler(struct task_struct *task, int number)
{
    const struct k_sigaction *action = (void *)BPF_CORE_READ(task, sighand) +
                                       bpf_core_field_offset(struct sighand_struct, action) +
                                       (number - 1) * bpf_core_type_size(struct k_sigaction);
    return BPF_CORE_READ(action, sa.sa_handler);
}

/* `thread` is NULL for one that has never hit a probe. */
static __always_inline void fill_crash(struct hw_crash *crash, const struct thread *thread,
                                       const struct pt_regs *registers)
{
    __builtin_memset(crash->registers, 0, sizeof(crash->registers));
    count_if_failed(bpf_probe_read_kernel(crash->registers, sizeof(*registers), registers));
    struct task_struct *task = current_task();
    const struct hw_fault *fault = fault_of(task, /*may_create=*/false);
    crash->thread_pointer = arch_thread_pointer(task);
    crash->user = bpf_get_current_uid_gid();
    if (fault)
        crash->fault = *fault;
    else
        __builtin_memset(&crash->fault, 0, sizeof(crash->fault));
    crash->wanted_size = thread && thread->pending ? thread->calls[0].size : 0;
    if (thread) {
        crash->last_call = thread->last_call;
        __builtin_memcpy(crash->slots, thread->slots, sizeof(crash->slots));
    } else {
        __builtin_memset(&crash->last_call, 0, sizeof(crash->last_call));
        __builtin_memset(crash->slots, 0, sizeof(crash->slots));
    }
}

/* Copies from the anonymous area that has the pointer, or else from the end of the brk heap. */
static __always_inline void copy_heap(long_record *out, __u64 pointer)
{
    struct task_struct *task = current_task();
    if (!anonymous_area_at(pointer))
        pointer = BPF_CORE_READ(task, mm, brk) - 1;
    struct vm_area_struct *area = anonymous_area_at(pointer);
    if (!area)
        return;
    __u64 start = BPF_CORE_READ(area, vm_start);
    if (pointer - start > HEAP_BEFORE_POINTER)
        start = (pointer - HEAP_BEFORE_POINTER) / HW_CHUNK * HW_CHUNK;
    __u64 chunks = (BPF_CORE_READ(area, vm_end) - start) / HW_CHUNK;
    if (chunks > HW_CRASH_HEAP_CHUNKS)
        chunks = HW_CRASH_HEAP_CHUNKS;
    /* Only old kernels come here, and they append the chunks whatever the offset. */
    long_record_copy(out, /*offset=*/0, start, chunks);
}

/* Sends the record with the tail that is drawn above. It spoils the record's stack hash. */
GLOBAL_IF_POSSIBLE int send_crash_with_copies(struct hw_process *process, struct hw_record *record,
                                              struct thread *thread)
{
    if (!process || !record)
        return 0;
    const struct pt_regs *registers = registers_of(current_task());
    const __u32 head = sizeof(*record) + sizeof(struct hw_crash);
    const __u32 near_chunks =
        ARCH_GENERAL_REGISTERS * CHUNKS_PER_REGISTER + CHUNKS_AT_POINTER + CHUNKS_AT_FAULT;
    __u64 sp = arch_sp(registers);
    __u64 pointer = thread ? thread->last_call.pointer : 0;
    __u32 chunks = stack_chunks(sp, HW_CRASH_STACK_CHUNKS, HW_STACK_CHUNKS);
    __u32 offset = head;
    long_record out;
    struct hw_crash *crash = NULL;

    if (long_record_reserve(&out, head, near_chunks + chunks))
        crash = long_record_head(&out, sizeof(*record), sizeof(*crash));
    if (!crash) {
        long_record_discard(&out);
        count_loss(process);
        return 0;
    }
    fill_crash(crash, thread, registers);
    /* A probed instruction runs from a copy, so after a fault in one the registers point at that copy. The
     * unwinder needs the original's address, which faulting_instruction() has found. */
    if (record->flags & HW_FAULT)
        crash->registers[ARCH_IP_INDEX] = crash->fault.ip;
    /* The code at a trap shows whether the breakpoint was one of ours. */
    if (record->type == HW_CRASH && record->crash.signal == SIGTRAP)
        pointer = arch_ip(registers);
    bool may_be_in_handler = record->type != HW_WRITE && crash->fault.sp != sp;
    __u64 fault_sp = may_be_in_handler ? crash->fault.sp : 0;
    long_record_write(&out, 0, record, sizeof(*record), sizeof(*record));
#pragma nounroll
    for (__u32 i = 0; i < ARCH_GENERAL_REGISTERS; i++) {
        __u64 value = kernel_word(number_of(registers) + sizeof(__u64) * i);
        long_record_copy(&out, offset, value - HW_CHUNK / 2, CHUNKS_PER_REGISTER);
        offset += CHUNKS_PER_REGISTER * sizeof(struct hw_chunk);
    }
    long_record_copy(&out, offset, pointer - BYTES_BEFORE_POINTER, CHUNKS_AT_POINTER);
    offset += CHUNKS_AT_POINTER * sizeof(struct hw_chunk);
    long_record_copy(&out, offset, fault_sp, CHUNKS_AT_FAULT);
    offset += CHUNKS_AT_FAULT * sizeof(struct hw_chunk);
    /* The count goes through memory. The verifier then forgets how each path has come by it, and goes through
     * the next loop only once. */
    record->stack_hash = chunks;
    chunks = *(volatile __u64 *)&record->stack_hash;
    long_record_copy(&out, offset, sp, chunks);
    if (OLD_KERNEL && may_probe)
        copy_heap(&out, pointer);
    if (!long_record_submit(&out, BPF_RB_FORCE_WAKEUP))
        count_loss(process);
    return 0;
}

/* Sends the thread's Python frames, if it has any, and then the record with its copies. */
static __always_inline int send_crash(struct hw_process *process, struct hw_record *record,
                                      struct thread *thread)
{
    if (thread && process && hw_python_slot(process->python)) {
        thread->walk.seed = hw_rule_seed(record->epoch);
        forget_python_walk(thread);
        walk_python(HANDLE(thread), process->python, PYTHON_LONG_WALK);
        thread->record = *record;
        send_new_python_code(HANDLE(thread));
        send_python_frames(thread, process, record);
    }
    return send_crash_with_copies(process, record, thread);
}
