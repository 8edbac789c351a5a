/* Calls to mmap, mremap and mprotect by which a process might come to read, copy or overwrite a breakpoint.
 *
 * These functions are called often, and nearly always for other memory. The tests here are cheap, and err on
 * the side of pausing the thread. src/trace/probing/mapping_calls.c makes the exact decision. */
#pragma once

#include "short_pause.bpf.h"

#define SIGSTOP 19
#define PROT_EXEC 0x4
#define MAP_TYPE 0xf
#define MAP_PRIVATE 0x2
#define MAP_FIXED 0x10
#define MAP_ANONYMOUS 0x20
#define MREMAP_FIXED 0x2

_Static_assert(sizeof(struct hw_mapping_call) <= HW_LAST_WALK_AT * sizeof(__u64),
               "it leaves the last walk alone");

static __always_inline bool may_be_probed_file(struct file *file)
{
    return file && control.probed_sizes[hw_size_bucket(BPF_CORE_READ(file, f_inode, i_size))];
}

enum memory_kind {
    MEMORY_UNMAPPED,
    MEMORY_OTHER,
    MEMORY_MAY_BE_PROBED,
};

/* Says what lies at `address`, which is one end of the range from `start` to `end`. A range that begins in a
 * probed file's data and goes beyond that mapping may take in the file's code. */
__noinline int classify_memory(__u64 address, __u64 start, __u64 end)
{
    struct vm_area_struct *area = area_at(address);
    if (!area)
        return MEMORY_UNMAPPED;
    if (!may_be_probed_file(BPF_CORE_READ(area, vm_file)))
        return MEMORY_OTHER;
    bool is_code = BPF_CORE_READ(area, vm_flags) & VM_EXEC;
    bool holds_whole_range = start >= BPF_CORE_READ(area, vm_start) && end <= BPF_CORE_READ(area, vm_end);
    return is_code || !holds_whole_range ? MEMORY_MAY_BE_PROBED : MEMORY_OTHER;
}

static __always_inline bool may_hold_probed_code(__u64 start, __u64 size)
{
    __u64 end = start + size;
    return classify_memory(start, start, end) == MEMORY_MAY_BE_PROBED ||
           classify_memory(end - 1, start, end) == MEMORY_MAY_BE_PROBED;
}

/* The program may have unmapped its code before it maps something in its place. */
static __always_inline bool may_replace_probed_code(__u64 start, __u64 size)
{
    return classify_memory(start, start, start + size) == MEMORY_UNMAPPED ||
           may_hold_probed_code(start, size);
}

static __always_inline bool is_risky_mmap(const __u64 *arguments)
{
    __u64 flags = arguments[HW_MMAP_FLAGS];
    bool maps_file_privately = !(flags & MAP_ANONYMOUS) && (flags & MAP_TYPE) == MAP_PRIVATE;
    if (maps_file_privately && may_be_probed_file(file_of(current_task(), (__u32)arguments[HW_MMAP_FD])))
        return true;
    return flags & MAP_FIXED && may_replace_probed_code(arguments[HW_MMAP_ADDRESS], arguments[HW_MMAP_SIZE]);
}

static __always_inline bool is_risky_call(__u16 site_flags, const __u64 *arguments)
{
    if (site_flags & HW_SITE_MMAP)
        return is_risky_mmap(arguments);
    if (site_flags & HW_SITE_MREMAP)
        return arguments[HW_MREMAP_FLAGS] & MREMAP_FIXED &&
               may_replace_probed_code(arguments[HW_MREMAP_NEW_ADDRESS], arguments[HW_MREMAP_NEW_SIZE]);
    return arguments[HW_MPROTECT_PROTECTION] & PROT_WRITE &&
           may_hold_probed_code(arguments[HW_MPROTECT_ADDRESS], arguments[HW_MPROTECT_SIZE]);
}

/* Unlike the tests above, this one errs on the side of no. */
static __always_inline bool surely_replaces_code(__u16 site_flags, const __u64 *arguments)
{
    __u64 address;
    if (site_flags & HW_SITE_MREMAP) {
        address = arguments[HW_MREMAP_NEW_ADDRESS];
    } else if (site_flags & HW_SITE_MMAP && arguments[HW_MMAP_FLAGS] & MAP_FIXED) {
        /* A loader maps the parts of a file over its first mapping of the same file. */
        bool has_file = !(arguments[HW_MMAP_FLAGS] & MAP_ANONYMOUS);
        bool is_code = arguments[HW_MMAP_PROTECTION] & PROT_EXEC;
        if (has_file &&
            (!is_code || may_be_probed_file(file_of(current_task(), (__u32)arguments[HW_MMAP_FD]))))
            return false;
        address = arguments[HW_MMAP_ADDRESS];
    } else {
        return false;
    }
    return classify_memory(address, address, address + 1) == MEMORY_MAY_BE_PROBED;
}

/* The last resort of an old kernel, when the tracer got no CPU during the short pause. The process's parent
 * may see it stop and continue, but the process would otherwise die. Userspace continues it by returning the
 * ticket. */
static __always_inline void stop_until_answered(const struct hw_record *record,
                                                const struct hw_mapping_call *call)
{
    struct {
        struct hw_record record;
        struct hw_mapping_call call;
    } *again = bpf_ringbuf_reserve(&ring, sizeof(*again), 0);
    if (!again)
        return;
    again->record = *record;
    again->record.time = bpf_ktime_get_ns();
    again->record.flags = HW_STOPPED;
    again->record.ticket = new_short_ticket();
    again->call = *call;
    __sync_fetch_and_add(&control.stopped_processes, 1);
    count_if_failed(bpf_send_signal_thread(SIGSTOP));
    bpf_ringbuf_submit(again, BPF_RB_FORCE_WAKEUP);
}

/* The thread stands at the first instruction of the function, and its registers have been kept. */
__noinline int check_mapping_call(thread_handle given_thread, process_handle given_process, __u64 site_id,
                                  __u64 site_flags, __u64 return_address)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process)
        return 0;
    struct hw_mapping_call *call = (struct hw_mapping_call *)thread->frames;
    arch_copy_arguments(call->arguments, thread->registers);
    call->return_address = return_address;
    if (!is_risky_call(site_flags, call->arguments))
        return 0;
    struct hw_record *record = begin_record(&(struct hit){thread, process}, HW_MAPPING_CALL);
    record->site = site_id;
    if (OLD_KERNEL) {
        bool is_answered = send_with_short_pause(process, record, sizeof(*record) + sizeof(*call));
        if (!is_answered && surely_replaces_code(site_flags, call->arguments))
            stop_until_answered(record, call);
    } else {
        ask_to_pause(record);
        send_rare_bytes(given_thread, given_process, sizeof(*record) + sizeof(*call));
    }
    return 0;
}
