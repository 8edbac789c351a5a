/* The sentinel: the agent's standing watch over a host or a cgroup. It sets no breakpoint. From
 * tracepoints and page faults it learns of crashes, threaded forks, program starts, killed children and
 * growth.
 *
 * Only a process whose page faults are sampled has an entry in `processes`. For the records of the others,
 * a zeroed struct hw_process stands in, which is called `untracked` below. */
#pragma once

#include "crash.bpf.h"
#include "growth.bpf.h"
#include "huge_faults.bpf.h"
#include "listing.bpf.h"
#include "process_context.bpf.h"

/* Only a process with so much anonymous memory is sampled. Smaller ones are many, and mostly brief. */
#define LEAST_SAMPLED_SIZE (8 << 20)
#define DEADLY_SIGNALS (FAULT_SIGNALS | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGKILL))
/* The part of a wait status that has the signal. */
#define STATUS_SIGNAL_MASK 0x7f

/* The cgroup that is watched, if `scope_id` is set. */
struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} scope SEC(".maps");

/* By file_identity(): the programs whose next start userspace wants to hear of. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, HW_AWAITED_PROGRAMS);
    __type(key, __u64);
    __type(value, __u8);
} awaited SEC(".maps");

static __always_inline bool is_watched(void)
{
    return control.enabled && (!scope_id || bpf_current_task_under_cgroup(&scope, 0) == 1);
}

/* Starts a record for the current task. Returns false if that is not watched, or is outside our PID
 * namespace. */
static __always_inline bool begin_sentinel_record(struct hw_record *record, struct hw_process *untracked,
                                                  enum hw_record_type type)
{
    struct task_struct *task = current_task();
    if (!is_watched())
        return false;
    fill_record(record, untracked, type);
    record->pid = visible_pid(task);
    record->tid = visible_id(task);
    return record->pid;
}

SEC("tp_btf/signal_generate")
int BPF_PROG(sentinel_on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct hw_process untracked = {};
    struct hw_record record;
    if (!is_own_signal(number, FAULT_SIGNALS | SIGNAL_BIT(SIGABRT), receiver) ||
        !begin_sentinel_record(&record, &untracked, HW_CRASH))
        return 0;
    record.flags = note_signal(number, raw_info);
    record.crash.signal = number;
    /* A fault counts only once nothing will handle it. */
    bool is_crash = number == SIGABRT ? is_abort_signal(&record, raw_info) : (record.flags & HW_FATAL) != 0;
    if (!is_crash)
        return 0;
    send_death_surroundings(&record);
    send_process_context(&record);
    send_code_areas(&record);
    /* If the process is sampled, we know where its Python frames are. */
    struct hit hit;
    if (bpf_map_lookup_elem(&processes, &record.pid) && begin_hit(&hit)) {
        record.epoch = hit.process->epoch;
        send_crash_clues(&record, hw_python_slot(hit.process->python));
        send_crash(hit.process, &record, hit.thread);
    } else {
        send_crash_clues(&record, /*knows_python=*/false);
        send_crash(&untracked, &record, NULL);
    }
    return 0;
}

/* Sends the stack of a thread that forks while its process has other threads, since the child may hang. */
SEC("tp_btf/sched_process_fork")
int BPF_PROG(sentinel_on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct hw_process untracked = {};
    struct hw_record record;
    bool is_threaded_fork = child->mm != parent->mm && parent->signal->live.counter > 1;
    if (is_threaded_fork && begin_sentinel_record(&record, &untracked, HW_FORK_BEGIN))
        send_crash(&untracked, &record, NULL);
    return 0;
}

static __always_inline void send_sentinel_record(struct task_record *out)
{
    if (bpf_ringbuf_output(&ring, out, sizeof(*out), BPF_RB_FORCE_WAKEUP))
        __sync_fetch_and_add(&control.lost, 1);
}

static __always_inline bool has_other_root_than_parent(struct task_struct *task)
{
    return BPF_CORE_READ(task, fs, root.mnt) != BPF_CORE_READ(task, real_parent, fs, root.mnt);
}

/* Most execs are of no interest. Userspace hears of one that ends a sampled program, starts an awaited one,
 * or is in another root than its parent. It must open a new container's root while that is still there. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(sentinel_on_exec, struct task_struct *task)
{
    struct hw_process untracked = {};
    struct task_record exec = {};
    if (!begin_sentinel_record(&exec.record, &untracked, HW_EXEC))
        return 0;
    struct vm_area_struct *code = area_at(task->mm->start_code);
    __u64 program = code ? file_identity(BPF_CORE_READ(code, vm_file)) : 0;
    exec.record.exec.identity = program;
    bool was_sampled = !bpf_map_delete_elem(&processes, &exec.record.pid);
    if (was_sampled || bpf_map_lookup_elem(&awaited, &program) || has_other_root_than_parent(task))
        send_sentinel_record(&exec);
    return 0;
}

/* Reports a kill for lack of memory. It also tells of any violent death in the parent's name, since the
 * parent may now wait for that child for ever. */
SEC("tp_btf/sched_process_exit")
int BPF_PROG(sentinel_on_exit, struct task_struct *task)
{
    struct hw_process untracked = {};
    struct task_record end;
    forget_task(task);
    bool has_other_threads = task->signal->live.counter;
    if (has_other_threads)
        return 0;
    __u32 pid = visible_pid(task);
    __u32 signal = task->exit_code & STATUS_SIGNAL_MASK;
    bpf_map_delete_elem(&processes, &pid);
    if (!is_signal_among(signal, DEADLY_SIGNALS) ||
        !begin_sentinel_record(&end.record, &untracked, HW_CHILD_KILLED))
        return 0;
    if (is_killed_for_memory(task)) {
        send_process_context(&end.record);
        send_if_out_of_memory(task, &untracked);
    }
    /* A parent in another cgroup is a service manager, which does not wait for its services. */
    if (BPF_CORE_READ(task, cgroups) != BPF_CORE_READ(task, real_parent, cgroups))
        return 0;
    __u32 parent = visible_pid(BPF_CORE_READ(task, real_parent));
    end.record.pid = parent;
    end.record.tid = parent;
    end.record.killed_child.pid = pid;
    end.record.killed_child.signal = signal;
    bpf_get_current_comm(end.name, sizeof(end.name));
    send_sentinel_record(&end);
    return 0;
}

/* As begin_hit(). A process is sampled from the first fault at which it `is_large`. */
static __always_inline bool begin_sample(struct hit *hit, struct task_struct *task, bool is_large)
{
    __u32 pid = visible_pid(task);
    __u32 code_pages = BPF_CORE_READ(task, mm, exec_vm);
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process) {
        /* No probe tells of a load, but the amount of code changes with it. */
        if (process->code_pages != code_pages) {
            process->code_pages = code_pages;
            process->epoch = new_epoch();
        }
        if (process->is_ignored)
            return false;
    } else {
        if (!is_large || !pid)
            return false;
        struct hw_process first = {.epoch = new_epoch(), .code_pages = code_pages};
        bpf_map_update_elem(&processes, &pid, &first, BPF_NOEXIST);
    }
    return begin_hit(hit);
}

/* The address picks the samples, not a count. So a buffer that comes and goes is sampled at the same pages
 * each time, and counts once. */
SEC("perf_event")
int sentinel_on_fault(struct bpf_perf_event_data *context)
{
    __u64 address = context->addr;
    bool is_sampled_page = address % HW_GROWTH_STRIDE < page_size;
    __u64 in_huge_page = missed_huge_page(address);
    if (!is_sampled_page)
        address = in_huge_page;
    if (!address || !is_watched())
        return 0;
    struct task_struct *task = current_task();
    __u64 anonymous = memory_counter(BPF_CORE_READ(task, mm), ANONYMOUS_PAGES) * page_size;
    struct hit hit;
    if (!begin_sample(&hit, task, anonymous >= LEAST_SAMPLED_SIZE))
        return 0;
    struct thread *thread = hit.thread;
    __u64 place = current_place();
    __u16 heap_flag = is_in_heap(address) ? HW_IN_HEAP : 0;
    if (can_afford_sample(&thread->sampler, bpf_ktime_get_ns())) {
        thread->sampler.place = place;
        struct hw_record *record = begin_sample_record(&hit, HW_PAGE_FAULT);
        record->sampled_fault.address = address;
        record->sampled_fault.anonymous_bytes = anonymous;
        record->flags = heap_flag;
        send_with_stack(&hit);
    } else if (bytes_in_ring() < ring_size / 2) {
        /* A walk is too costly now. The last one still holds if the thread is in the same place. */
        struct hw_record *record = begin_record(&hit, HW_PAGE_FAULT);
        record->sampled_fault.address = address;
        record->sampled_fault.anonymous_bytes = anonymous;
        record->flags = heap_flag;
        record->stack_hash = place == thread->sampler.place ? thread->walk.hash : 0;
        send_rare_record(&hit);
    }
    return 0;
}

/* Sampled pages keep their stacks when mremap moves them. */
SEC("tp_btf/vm_unmapped_area")
int BPF_PROG(sentinel_on_new_area, unsigned long found, struct vm_unmapped_area_info *search)
{
    struct hit hit;
    if (arch_syscall(user_registers()) == ARCH_SYS_MREMAP && begin_area_hit(&hit, found))
        send_move(&hit, found, search);
    return 0;
}
