/* Samples of page faults and of new mappings, with their stacks, for `memory --duration`. Nothing here
 * needs a breakpoint, or makes a thread wait.
 *
 * A loop that fills a buffer faults on one page after the other. Such a run gets few samples. Each sample
 * says where the run before it ended, so that userspace can give all of its pages to the right stack. */
#pragma once

#include "out_of_memory.bpf.h"
#include "send.bpf.h"

/* A sample costs some microseconds. So after a first burst, a thread gets only one in each interval. */
#define SAMPLE_INTERVAL_NS 500000ULL
#define SAMPLES_PER_BURST 2000
#define INTERVAL_IN_A_RUN_NS 1000000ULL
/* A fault continues a run if it is at most so many pages from its end, in either direction. */
#define LONGEST_STEP_IN_PAGES 16
/* As much as one page of page table entries maps. */
#define HUGE_PAGE (page_size / sizeof(__u64) * page_size)
#define MAP_ANONYMOUS 0x20
#define MAP_LOCKED 0x2000
#define MAP_POPULATE 0x8000
#define VM_NORESERVE 0x200000
/* In the flags of struct vm_unmapped_area_info. */
#define SEARCHES_TOP_DOWN 1

/* The rate limit, a token bucket. If it allows a sample, it counts one. */
static __always_inline bool can_afford_sample(struct fault_sampler *sampler, __u64 now)
{
    bool has_used_up_burst = sampler->paid_until > now + SAMPLES_PER_BURST * SAMPLE_INTERVAL_NS;
    if (has_used_up_burst || bytes_in_ring() > ring_size / 2)
        return false;
    if (sampler->paid_until < now)
        sampler->paid_until = now;
    sampler->paid_until += SAMPLE_INTERVAL_NS;
    sampler->sampled_at = now;
    return true;
}

/* Inside a system call, these are the registers at the call. */
static __always_inline const struct pt_regs *user_registers(void)
{
    return registers_of(current_task());
}

/* Another tracer's return probes may have replaced return addresses, as while `memory` traces allocations.
 * The kernel keeps the true ones. */
static __always_inline void read_replaced_return_addresses(struct thread *thread)
{
    struct return_instance *call = BPF_CORE_READ(current_task(), utask, return_instances);
    for (int i = 0; i < HW_MAX_PENDING; i++) {
        thread->slots[i].sp = 0;
        if (!call)
            continue;
        thread->slots[i].sp = BPF_CORE_READ(call, stack);
        thread->slots[i].address = BPF_CORE_READ(call, orig_ret_vaddr);
        call = BPF_CORE_READ(call, next);
    }
}

/* Walks the thread's user stack and starts a record for it. The caller fills in the payload, and then calls
 * send_with_stack(). */
static __always_inline struct hw_record *begin_sample_record(struct hit *hit, enum hw_record_type type)
{
    const struct pt_regs *registers = user_registers();
    struct thread *thread = hit->thread;
    struct entry *entry = &thread->entry;
    entry->ip = arch_ip(registers);
    entry->sp = arch_sp(registers);
    entry->fp = arch_fp(registers);
    entry->link = arch_link(registers);
    entry->return_address = 0;
    /* A walk looks at these, and they may be left from the thread's last probe. */
    entry->site.role = HW_ROLE_ALLOC;
    entry->site.saved_fp = 0;
    entry->epoch = hit->process->epoch;
    thread->walk.top = stack_top(current_task(), entry->sp);
    thread->walk.window_size = 0;
    if (!may_probe)
        read_replaced_return_addresses(thread);
    walk_stack(hit);
    struct hw_record *record = begin_record(hit, type);
    record->epoch = entry->epoch;
    return record;
}

/* Tells the places in a program apart, without walking the stack. */
static __always_inline __u64 current_place(void)
{
    const struct pt_regs *registers = user_registers();
    return hw_mix(arch_ip(registers), arch_sp(registers));
}

static __always_inline bool is_near_run_end(const struct fault_sampler *sampler, __u64 page)
{
    __u64 lowest = sampler->run_end - LONGEST_STEP_IN_PAGES;
    return page - lowest <= 2 * LONGEST_STEP_IN_PAGES;
}

/* Whether an allocator may give the page to one block after another. Allocators take such memory with brk, or
 * map it with MAP_NORESERVE. A large block that has a mapping to itself is in neither. */
static __always_inline bool is_in_heap(__u64 address)
{
    struct mm_struct *mm = BPF_CORE_READ(current_task(), mm);
    if (address >= BPF_CORE_READ(mm, start_brk) && address < BPF_CORE_READ(mm, brk))
        return true;
    struct vm_area_struct *area = anonymous_area_at(address);
    return area && BPF_CORE_READ(area, vm_flags) & VM_NORESERVE;
}

SEC("perf_event")
int growth_on_fault(struct bpf_perf_event_data *context)
{
    struct hit hit;
    if (!control.enabled || !begin_hit(&hit))
        return 0;
    struct fault_sampler *sampler = &hit.thread->sampler;
    __u64 page = context->addr / page_size;
    __u64 place = current_place();
    __u64 now = bpf_ktime_get_ns();
    bool continues_run = is_near_run_end(sampler, page);
    bool is_covered_by_last_sample =
        continues_run && place == sampler->place && now - sampler->sampled_at < INTERVAL_IN_A_RUN_NS;
    sampler->place = place;
    if (is_covered_by_last_sample || !can_afford_sample(sampler, now)) {
        if (continues_run)
            sampler->run_end = page;
        return 0;
    }
    struct hw_record *record = begin_sample_record(&hit, HW_PAGE_FAULT);
    record->page_fault.address = context->addr;
    record->page_fault.previous_run = sampler->run_end - sampler->run_start;
    struct mm_struct *mm = BPF_CORE_READ(current_task(), mm);
    record->page_fault.size_in_pages = memory_counter(mm, ANONYMOUS_PAGES) + memory_counter(mm, SHARED_PAGES);
    if (is_in_heap(context->addr))
        record->flags |= HW_IN_HEAP;
    sampler->run_start = page;
    sampler->run_end = page;
    send_with_stack(&hit);
    return 0;
}

/* Where a mapping of `size` bytes will start, given the room that the kernel has `found`. For huge pages it
 * searches for more room than it needs, and then aligns the start. A search from the top down moves on even
 * from a start that is aligned already. */
static __always_inline __u64 final_address(__u64 found, __u64 size,
                                           const struct vm_unmapped_area_info *search)
{
    if (search->length < size + HUGE_PAGE)
        return found;
    __u64 step = search->flags & SEARCHES_TOP_DOWN ? HUGE_PAGE : HUGE_PAGE - 1;
    return (found + step) & ~(HUGE_PAGE - 1);
}

/* As begin_hit(), but it keeps no state for the host's other processes. `found` may be an error number. */
static __always_inline bool begin_area_hit(struct hit *hit, __u64 found)
{
    __u32 pid = visible_pid(current_task());
    if (!control.enabled || !bpf_map_lookup_elem(&processes, &pid))
        return false;
    return found <= HIGHEST_USER_ADDRESS && begin_hit(hit);
}

/* For a thread that is in mremap. */
static __always_inline void send_move(struct hit *hit, __u64 found,
                                      const struct vm_unmapped_area_info *search)
{
    const struct pt_regs *registers = user_registers();
    __u64 address = final_address(found, arch_syscall_argument(registers, HW_MREMAP_NEW_SIZE), search);
    struct hw_record *record = begin_record(hit, HW_MOVED_AREA);
    record->move.to = address;
    record->move.from = arch_syscall_argument(registers, HW_MREMAP_OLD_ADDRESS);
    record->moved_bytes = arch_syscall_argument(registers, HW_MREMAP_OLD_SIZE);
    send_rare_record(hit);
}

/* Pages come without a fault if a mapping is populated or moved. This tracepoint is on the path of those
 * calls alone, where one on system calls would slow every call on the host. */
SEC("tp_btf/vm_unmapped_area")
int BPF_PROG(growth_on_new_area, unsigned long found, struct vm_unmapped_area_info *search)
{
    struct hit hit;
    if (!begin_area_hit(&hit, found))
        return 0;
    const struct pt_regs *registers = user_registers();
    if (arch_syscall(registers) == ARCH_SYS_MREMAP)
        send_move(&hit, found, search);
    if (arch_syscall(registers) != ARCH_SYS_MMAP)
        return 0;
    __u64 size = arch_syscall_argument(registers, HW_MMAP_SIZE);
    __u64 flags = arch_syscall_argument(registers, HW_MMAP_FLAGS);
    __u64 address = final_address(found, size, search);
    bool gets_pages_at_once = flags & (MAP_POPULATE | MAP_LOCKED);
    /* Without a stack the pages would count for a neighbour. Filling a large area costs far more than one. */
    bool has_stack = gets_pages_at_once &&
                     (size >= HUGE_PAGE || can_afford_sample(&hit.thread->sampler, bpf_ktime_get_ns()));
    struct hw_record *record =
        has_stack ? begin_sample_record(&hit, HW_NEW_AREA) : begin_record(&hit, HW_NEW_AREA);
    record->area.start = address;
    record->area.size = size;
    record->flags = flags & MAP_ANONYMOUS ? 0 : HW_OF_FILE;
    if (has_stack)
        send_with_stack(&hit);
    else
        send_rare_record(&hit);
    return 0;
}
