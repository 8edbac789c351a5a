/* Processes that the kernel kills for lack of memory.
 *
 * At the signal the memory is still there, but it is not yet known that the OOM killer has sent it. At the
 * exit that is known, but the memory may be gone. So the figures are taken at every SIGKILL from the
 * kernel, and sent at the exit if it was the OOM killer's. Nothing is delayed. */
#pragma once

#include "send.bpf.h"

/* What the kernel passes in place of a siginfo for a signal of its own: SEND_SIG_PRIV. */
#define SENT_BY_KERNEL 1
#define KILLS_UNDER_WAY 256
#define MAX_CGROUP_DEPTH 16

/* In the kernel's order. */
enum page_counter_index {
    FILE_PAGES,
    ANONYMOUS_PAGES,
    SWAPPED_PAGES,
    SHARED_PAGES,
};

/* By PID, from the signal to the exit. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, KILLS_UNDER_WAY);
    __type(key, __u32);
    __type(value, struct hw_kill);
} kills SEC(".maps");

static __always_inline const void *memory_counter_address(struct mm_struct *mm, __u64 index)
{
    if (bpf_core_field_exists(struct mm_struct___plain_counters, rss_stat)) {
        const void *counters =
            (void *)mm + bpf_core_field_offset(struct mm_struct___plain_counters, rss_stat);
        return counters + index * sizeof(long long);
    }
    const void *counters = (void *)mm + bpf_core_field_offset(struct mm_struct, rss_stat);
    const void *counter = counters + index * bpf_core_type_size(struct percpu_counter);
    return counter + bpf_core_field_offset(struct percpu_counter, count);
}

/* One of a process's counts of pages. From Linux 6.2 each CPU keeps a small share of a count to itself. Those
 * are left out, so the rest may be below 0. */
static __always_inline __u64 memory_counter(struct mm_struct *mm, __u64 index)
{
    long long pages = 0;
    bpf_probe_read_kernel(&pages, sizeof(pages), memory_counter_address(mm, index));
    return pages > 0 ? pages : 0;
}

/* The usage and the limit of the task's memory cgroup. NULL in a kernel without that controller. */
static __always_inline struct page_counter *cgroup_memory_counter(struct task_struct *task)
{
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
        return NULL;
    const void *controllers =
        (void *)BPF_CORE_READ(task, cgroups) + bpf_core_field_offset(struct css_set, subsys);
    __u64 index = bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id);
    struct mem_cgroup *group = NULL;
    bpf_probe_read_kernel(&group, sizeof(void *), controllers + sizeof(void *) * index);
    if (!group)
        return NULL;
    return (void *)group + bpf_core_field_offset(struct mem_cgroup, memory);
}

/* The limit of the innermost cgroup that is at least nine tenths full, or 0. */
static __always_inline __u64 reached_limit(struct task_struct *task)
{
    struct page_counter *counter = cgroup_memory_counter(task);
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && counter; depth++) {
        __u64 limit = BPF_CORE_READ(counter, max);
        __u64 usage = BPF_CORE_READ(counter, usage.counter);
        if (usage >= limit - limit / 10)
            return limit;
        counter = BPF_CORE_READ(counter, parent);
    }
    return 0;
}

SEC("tp_btf/signal_generate")
int BPF_PROG(kill_on_signal, int number, void *info, struct task_struct *receiver)
{
    struct mm_struct *mm = BPF_CORE_READ(receiver, mm);
    bool is_killed_by_kernel = number == SIGKILL && (__u64)info == SENT_BY_KERNEL;
    if (!is_killed_by_kernel || !mm || !control.enabled)
        return 0;
    __u32 pid = visible_pid(receiver);
    struct hw_kill kill = {
        .files = memory_counter(mm, FILE_PAGES),
        .anonymous = memory_counter(mm, ANONYMOUS_PAGES),
        .swapped = memory_counter(mm, SWAPPED_PAGES),
        .shared = memory_counter(mm, SHARED_PAGES),
        .limit = reached_limit(receiver),
        .parent = visible_pid(BPF_CORE_READ(receiver, real_parent)),
    };
    BPF_CORE_READ_STR_INTO(&kill.name, receiver, group_leader, comm);
    bpf_map_update_elem(&kills, &pid, &kill, BPF_ANY);
    return 0;
}

struct kill_record {
    struct hw_record record;
    struct hw_kill kill;
};

static __always_inline bool is_killed_for_memory(struct task_struct *task)
{
    return task->exit_code == SIGKILL && task->signal->oom_mm;
}

/* For the last thread of a process. */
static __always_inline void send_if_out_of_memory(struct task_struct *task, struct hw_process *process)
{
    struct kill_record out = {};
    if (!is_killed_for_memory(task))
        return;
    fill_record(&out.record, process, HW_OUT_OF_MEMORY);
    __u32 pid = visible_pid(task);
    out.record.pid = pid;
    out.record.tid = pid;
    const struct hw_kill *kill = bpf_map_lookup_elem(&kills, &pid);
    if (!kill)
        return;
    out.kill = *kill;
    bpf_map_delete_elem(&kills, &pid);
    if (bpf_ringbuf_output(&ring, &out, sizeof(out), BPF_RB_FORCE_WAKEUP))
        count_loss(process);
}
