/* The context of a process that dies under the sentinel: its parent, name, cgroup, arguments and
 * environment. It is copied here because the process is gone before userspace could look at /proc. */
#pragma once

#include "code_areas.bpf.h"
#include "out_of_memory.bpf.h"

struct context_record {
    struct hw_record record;
    struct hw_process_context about;
};

/* Copies as much of the process's memory from `start` to `end` as there is room for. Returns the size,
 * or 0. */
static __always_inline __u32 copy_range(char *to, __u64 room, __u64 start, __u64 end)
{
    __u64 size = end - start;
    barrier_var(size);
    if (size > room)
        size = room;
    return hw_read_memory(to, size, start) ? 0 : size;
}

/* Copies the names of the cgroup and of its ancestors. The size is read back from memory in each round, so
 * that the verifier does not follow every possible sum. */
static __always_inline void copy_cgroup(struct hw_process_context *about, struct cgroup *group)
{
    about->cgroup_size = 0;
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && group; depth++) {
        __u64 size = *(volatile __u32 *)&about->cgroup_size;
        if (size > sizeof(about->cgroup) - NAME_SIZE)
            return;
        long added =
            bpf_probe_read_kernel_str(&about->cgroup[size], NAME_SIZE, BPF_CORE_READ(group, kn, name));
        about->cgroup_size += added > 0 ? added : 0;
        group = (struct cgroup *)BPF_CORE_READ(group, self.parent);
    }
}

/* `death` gives the header and the payload. */
static __always_inline void send_process_context(const struct hw_record *death)
{
    struct task_struct *task = current_task();
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    struct context_record *out = bpf_ringbuf_reserve(&ring, sizeof(*out), 0);
    if (!out) {
        __sync_fetch_and_add(&control.lost, 1);
        return;
    }
    struct hw_process_context *about = &out->about;
    out->record = *death;
    out->record.type = HW_PROCESS_CONTEXT;
    about->start_time = BPF_CORE_READ(task, group_leader, start_time);
    about->parent = visible_pid(BPF_CORE_READ(task, real_parent));
    BPF_CORE_READ_STR_INTO(&about->name, task, group_leader, comm);
    about->arguments_size = copy_range(about->arguments, sizeof(about->arguments),
                                       BPF_CORE_READ(mm, arg_start), BPF_CORE_READ(mm, arg_end));
    about->environment_size = copy_range(about->environment, sizeof(about->environment),
                                         BPF_CORE_READ(mm, env_start), BPF_CORE_READ(mm, env_end));
    copy_cgroup(about, BPF_CORE_READ(task, cgroups, dfl_cgrp));
    /* If userspace is quick, it can still open the process's root directory. */
    bpf_ringbuf_submit(out, BPF_RB_FORCE_WAKEUP);
}
