/* Processes that the kernel kills for their memory. The figures are taken at the signal, when the memory is
 * still there, and sent at the exit, which shows whose signal it was. Nothing is delayed. */
#pragma once

#include "send.bpf.h"

#define SIGKILL 9
#define SENT_BY_KERNEL 1
#define KILLS_UNDER_WAY 256
#define MAX_CGROUP_DEPTH 16

enum page_counter_index {
    FILE_PAGES,
    ANONYMOUS_PAGES,
    SWAPPED_PAGES,
    SHARED_PAGES,
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, KILLS_UNDER_WAY);
    __type(key, __u32);
    __type(value, struct hw_kill);
} kills SEC(".maps");

/* From Linux 6.2 each is spread over the CPUs, whose shares are too small to matter here. */
static __always_inline __u64 memory_counter(struct mm_struct *mm, __u64 index)
{
    long long pages = 0;
    const void *counter = bpf_core_field_exists(struct mm_struct___plain_counters, rss_stat)
                              ? (void *)mm +
                                    bpf_core_field_offset(struct mm_struct___plain_counters, rss_stat) +
                                    index * sizeof(pages)
                              : (void *)mm + bpf_core_field_offset(struct mm_struct, rss_stat) +
                                    index * bpf_core_type_size(struct percpu_counter) +
                                    bpf_core_field_offset(struct percpu_counter, count);
    bpf_probe_read_kernel(&pages, sizeof(pages), counter);
    return pages > 0 ? pages : 0;
}

static __always_inline struct page_counter *cgroup_memory_counter(struct task_struct *task)
{
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
        return NULL;
    struct mem_cgroup *group = NULL;
    bpf_probe_read_kernel(&group, sizeof(void *),
                          (void *)BPF_CORE_READ(task, cgroups) +
                              bpf_core_field_offset(struct css_set, subsys) +
                              sizeof(void *) * bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id));
    return group ? (void *)group + bpf_core_field_offset(struct mem_cgroup, memory) : NULL;
}

/* The limit of the innermost cgroup that is at least nine tenths full. */
static __always_inline __u64 reached_limit(struct task_struct *task)
{
    struct page_counter *counter = cgroup_memory_counter(task);
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && counter;
         depth++, counter = BPF_CORE_READ(counter, parent)) {
        __u64 limit = BPF_CORE_READ(counter, max);
        if ((__u64)BPF_CORE_READ(counter, usage.counter) >= limit - limit / 10)
            return limit;
    }
    return 0;
}

SEC("tp_btf/signal_generate")
int BPF_PROG(kill_on_signal, int number, void *info, struct task_struct *receiver)
{
    struct mm_struct *mm = BPF_CORE_READ(receiver, mm);
    if (number != SIGKILL || (__u64)info != SENT_BY_KERNEL || !mm || !control.enabled)
        return 0;
    __u32 pid = visible_pid(receiver);
    struct hw_kill kill = {
        memory_counter(mm, FILE_PAGES),    memory_counter(mm, ANONYMOUS_PAGES),
        memory_counter(mm, SWAPPED_PAGES), memory_counter(mm, SHARED_PAGES),
        reached_limit(receiver),           .parent = visible_pid(BPF_CORE_READ(receiver, real_parent))};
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
    __u32 pid = out.record.pid = out.record.tid = visible_pid(task);
    const struct hw_kill *kill = bpf_map_lookup_elem(&kills, &pid);
    if (!kill)
        return;
    out.kill = *kill;
    bpf_map_delete_elem(&kills, &pid);
    if (bpf_ringbuf_output(&ring, &out, sizeof(out), BPF_RB_FORCE_WAKEUP))
        count_loss(process);
}
