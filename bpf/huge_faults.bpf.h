/* Tells the sentinel which page faults have brought in a transparent huge page.
 *
 * The sentinel samples faults by their address. A huge page faults only once, wherever it is first touched,
 * so most would be missed. The event comes before the kernel has chosen the size of the page. So a huge page
 * is known only at the thread's next fault, by how much the process has grown in between. That fault's stack
 * can stand in for the earlier one only if both are at the same place, as in a loop. */
#pragma once

#include "growth.bpf.h"
#include "out_of_memory.bpf.h"

/* Threads whose ids share a slot overwrite each other's entries, and then lose samples. */
#define LAST_FAULT_SLOTS 256

/* A thread's first fault within the bounds of the huge page that it has last touched. */
struct last_fault {
    __u64 tid;
    __u64 address;
    __u64 place; /* 0 once there has been a second fault, which shows that the pages are small */
    __u64 anonymous_pages;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, LAST_FAULT_SLOTS);
    __type(key, __u32);
    __type(value, struct last_fault);
} last_faults SEC(".maps");

/* To be called for every fault. If the thread's previous one was at the same place, has brought in a huge
 * page and was no sample, this returns its address. Otherwise it returns 0. */
static __always_inline __u64 missed_huge_page(__u64 address)
{
    __u32 tid = (__u32)bpf_get_current_pid_tgid();
    __u32 slot = tid % LAST_FAULT_SLOTS;
    struct last_fault *last = bpf_map_lookup_elem(&last_faults, &slot);
    if (!last)
        return 0;
    bool is_same_thread = last->tid == tid;
    if (is_same_thread && (last->address ^ address) < HUGE_PAGE) {
        last->place = 0;
        return 0;
    }
    struct task_struct *task = current_task();
    __u64 place = current_place();
    __u64 pages = memory_counter(BPF_CORE_READ(task, mm), ANONYMOUS_PAGES);
    /* The count lags by a few pages for each processor. */
    bool has_jumped = pages > last->anonymous_pages + HUGE_PAGE / page_size / 2;
    __u64 previous = last->address;
    bool is_missed =
        is_same_thread && last->place == place && has_jumped && previous % HW_GROWTH_STRIDE >= page_size;
    last->tid = tid;
    last->address = address;
    last->place = place;
    last->anonymous_pages = pages;
    return is_missed ? previous : 0;
}
