/* Samples of page faults and new mappings, with their stacks. Nothing here needs a breakpoint, or makes a
 * thread wait. */
#pragma once

#include "send.bpf.h"

/* A sample costs some microseconds, so a thread gets one in this many nanoseconds, after a burst. */
#define SAMPLE_PRICE 500000ULL
#define SAMPLES_A_BURST 2000
/* A loop that fills a buffer needs few. */
#define INTERVAL_IN_ONE_PLACE 1000000ULL
#define LONGEST_STEP_IN_PAGES 16
#define HUGE_PAGE (page_size / 8 * page_size)
#define MAP_ANONYMOUS 0x20
#define MAP_POPULATED 0xa000 /* or locked */
#define SEARCHES_TOP_DOWN 1

static __always_inline bool can_afford_sample(struct fault_sampler *sampler, __u64 now)
{
    if (sampler->paid_until > now + SAMPLES_A_BURST * SAMPLE_PRICE ||
        bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > ring_size / 2)
        return false;
    sampler->paid_until = (sampler->paid_until > now ? sampler->paid_until : now) + SAMPLE_PRICE;
    sampler->sampled_at = now;
    return true;
}

/* Inside a system call, these are the registers at the call. */
static __always_inline const struct pt_regs *user_registers(void)
{
    return registers_of(current_task());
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
    entry->epoch = hit->process->epoch;
    thread->walk.top = stack_top(current_task(), entry->sp);
    thread->walk.window_size = 0;
    walk_stack(hit);
    struct hw_record *record = begin_record(hit, type);
    record->epoch = entry->epoch;
    return record;
}

SEC("perf_event")
int growth_on_fault(struct bpf_perf_event_data *context)
{
    struct hit hit;
    if (!control.enabled || !begin_hit(&hit))
        return 0;
    struct fault_sampler *sampler = &hit.thread->sampler;
    const struct pt_regs *registers = user_registers();
    __u64 page = context->addr / page_size, place = hw_mix(arch_ip(registers), arch_sp(registers)),
          now = bpf_ktime_get_ns();
    bool is_next = page - sampler->reached + LONGEST_STEP_IN_PAGES <= 2 * LONGEST_STEP_IN_PAGES;
    bool is_same_loop =
        is_next && place == sampler->place && now - sampler->sampled_at < INTERVAL_IN_ONE_PLACE;
    sampler->place = place;
    if (is_same_loop || !can_afford_sample(sampler, now)) {
        sampler->reached = is_next ? page : sampler->reached;
        return 0;
    }
    struct hw_record *record = begin_sample_record(&hit, HW_PAGE_FAULT);
    record->page_fault.address = context->addr;
    record->page_fault.previous_run_end = sampler->reached * page_size;
    sampler->reached = page;
    send_with_stack(&hit);
    return 0;
}

/* For huge pages the kernel asks for more room, and then aligns the start. */
static __always_inline __u64 final_address(__u64 found, __u64 size,
                                           const struct vm_unmapped_area_info *search)
{
    if (search->length < size + HUGE_PAGE)
        return found;
    return (found + HUGE_PAGE - !(search->flags & SEARCHES_TOP_DOWN)) & ~(HUGE_PAGE - 1);
}

static __always_inline bool begin_area_hit(struct hit *hit, __u64 found)
{
    __u32 pid = visible_pid(current_task());
    return control.enabled && bpf_map_lookup_elem(&processes, &pid) && found <= HIGHEST_USER_ADDRESS &&
           begin_hit(hit);
}

static __always_inline void send_move(struct hit *hit, __u64 found,
                                      const struct vm_unmapped_area_info *search)
{
    const struct pt_regs *registers = user_registers();
    __u64 address = final_address(found, arch_syscall_argument(registers, 2), search);
    struct hw_record *record = begin_record(hit, HW_MOVED_AREA);
    record->move.to = address;
    record->move.from = arch_syscall_argument(registers, 0);
    record->moved_bytes = arch_syscall_argument(registers, 1);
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
    __u64 size = arch_syscall_argument(registers, 1), flags = arch_syscall_argument(registers, 3),
          address = final_address(found, size, search);
    bool has_stack = flags & MAP_POPULATED && can_afford_sample(&hit.thread->sampler, bpf_ktime_get_ns());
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
