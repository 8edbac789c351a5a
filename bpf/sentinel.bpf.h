/* The sentinel: what tracepoints and page faults tell of processes that have no probes. */
#pragma once

#include "crash.bpf.h"
#include "growth.bpf.h"
#include "last_look.bpf.h"
#include "listing.bpf.h"

/* Processes that never reach this are many, and mostly brief. */
#define LEAST_SAMPLED_SIZE (8 << 20)
#define DEADLY_SIGNALS (FAULT_SIGNALS | 1 << SIGABRT | 1 << SIGKILL)

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} scope SEC(".maps");

/* By identity: the programs whose next start userspace wants to hear of. */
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

/* Most of these processes have no entry in the map, and so no loss count of their own. */
static __always_inline bool begin_sentinel_record(struct hw_record *record, struct hw_process *none,
                                                  enum hw_record_type type)
{
    struct task_struct *task = current_task();
    if (!is_watched())
        return false;
    fill_record(record, none, type);
    record->pid = visible_pid(task);
    record->tid = visible_id(task);
    return record->pid;
}

SEC("tp_btf/signal_generate")
int BPF_PROG(sentinel_on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct hw_process none = {};
    struct hw_record record;
    if (!is_own_signal(number, FAULT_SIGNALS | 1 << SIGABRT, receiver) ||
        !begin_sentinel_record(&record, &none, HW_CRASH))
        return 0;
    record.flags = note_signal(number, raw_info);
    record.crash.signal = number;
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    /* An abort is a signal to one's own thread. A fault counts only once nothing will handle it. */
    if (number == SIGABRT ? info.code != SI_TKILL : !(record.flags & HW_FATAL))
        return 0;
    send_surroundings(&record);
    send_code_areas(&record);
    /* Of a process whose faults are sampled we know where the Python frames are. */
    struct hit hit;
    if (bpf_map_lookup_elem(&processes, &record.pid) && begin_hit(&hit)) {
        record.epoch = hit.process->epoch;
        send_crash(hit.process, &record, hit.thread);
    } else {
        send_crash(&none, &record, NULL);
    }
    return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(sentinel_on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct hw_process none = {};
    struct hw_record record;
    if (child->mm != parent->mm && parent->signal->live.counter > 1 &&
        begin_sentinel_record(&record, &none, HW_FORK_BEGIN))
        send_crash(&none, &record, NULL);
    return 0;
}

static __always_inline void send_sentinel_record(struct task_record *out)
{
    if (bpf_ringbuf_output(&ring, out, sizeof(*out), BPF_RB_FORCE_WAKEUP))
        __sync_fetch_and_add(&control.lost, 1);
}

/* Userspace must open a new container's root while that lives. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(sentinel_on_exec, struct task_struct *task)
{
    struct hw_process none = {};
    struct task_record exec = {};
    struct vm_area_struct *code = NULL;
    if (!begin_sentinel_record(&exec.record, &none, HW_EXEC))
        return 0;
    __u64 program = find_area(task->mm->start_code, &code) ? 0 : file_identity(BPF_CORE_READ(code, vm_file));
    exec.record.exec.identity = program;
    bool was_sampled = !bpf_map_delete_elem(&processes, &exec.record.pid);
    if (was_sampled || bpf_map_lookup_elem(&awaited, &program) ||
        BPF_CORE_READ(task, fs, root.mnt) != BPF_CORE_READ(task, real_parent, fs, root.mnt))
        send_sentinel_record(&exec);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(sentinel_on_exit, struct task_struct *task)
{
    struct hw_process none = {};
    struct task_record end;
    forget_task(task);
    if (task->signal->live.counter)
        return 0;
    __u32 pid = visible_pid(task), signal = task->exit_code & 0x7f;
    bpf_map_delete_elem(&processes, &pid);
    if (signal >= 32 || !(DEADLY_SIGNALS >> signal & 1) ||
        !begin_sentinel_record(&end.record, &none, HW_CHILD_KILLED))
        return 0;
    if (is_killed_for_memory(task)) {
        send_surroundings(&end.record);
        send_if_out_of_memory(task, &none);
    }
    /* A service manager does not wait for its services. */
    if (BPF_CORE_READ(task, cgroups) != BPF_CORE_READ(task, real_parent, cgroups))
        return 0;
    end.record.pid = end.record.tid = visible_pid(BPF_CORE_READ(task, real_parent));
    end.record.killed_child.pid = pid;
    end.record.killed_child.signal = signal;
    bpf_get_current_comm(end.name, sizeof(end.name));
    send_sentinel_record(&end);
    return 0;
}

/* No probe tells of a load, but the amount of code changes with it. */
static __always_inline bool begin_sample(struct hit *hit, struct task_struct *task, bool is_large)
{
    __u32 pid = visible_pid(task), code_pages = BPF_CORE_READ(task, mm, exec_vm);
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (!process && !is_large)
        return false;
    if (!process && pid) {
        bpf_map_update_elem(&processes, &pid,
                            &(struct hw_process){.epoch = new_epoch(), .code_pages = code_pages},
                            BPF_NOEXIST);
    } else if (process && process->code_pages != code_pages) {
        process->code_pages = code_pages;
        process->epoch = new_epoch();
    }
    return !(process && process->is_ignored) && begin_hit(hit);
}

/* The address picks the samples, not a count. So a buffer that comes and goes is sampled at the same pages
 * each time, and counts once. */
SEC("perf_event")
int sentinel_on_fault(struct bpf_perf_event_data *context)
{
    __u64 address = context->addr;
    if (address % HW_GROWTH_STRIDE >= page_size || !is_watched())
        return 0;
    struct task_struct *task = current_task();
    __u64 anonymous = memory_counter(BPF_CORE_READ(task, mm), ANONYMOUS_PAGES) * page_size;
    struct hit hit;
    if (!begin_sample(&hit, task, anonymous >= LEAST_SAMPLED_SIZE))
        return 0;
    struct thread *thread = hit.thread;
    __u64 place = hw_mix(arch_ip(user_registers()), arch_sp(user_registers()));
    if (can_afford_sample(&thread->sampler, bpf_ktime_get_ns())) {
        thread->sampler.place = place;
        struct hw_record *record = begin_sample_record(&hit, HW_PAGE_FAULT);
        record->sampled_fault.address = address;
        record->sampled_fault.anonymous_bytes = anonymous;
        send_with_stack(&hit);
    } else if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 2) {
        struct hw_record *record = begin_record(&hit, HW_PAGE_FAULT);
        record->sampled_fault.address = address;
        record->sampled_fault.anonymous_bytes = anonymous;
        record->stack_hash = place == thread->sampler.place ? thread->walk.hash : 0;
        send_rare_record(&hit);
    }
    return 0;
}

SEC("tp_btf/vm_unmapped_area")
int BPF_PROG(sentinel_on_new_area, unsigned long found, struct vm_unmapped_area_info *search)
{
    struct hit hit;
    if (arch_syscall(user_registers()) == ARCH_SYS_MREMAP && begin_area_hit(&hit, found))
        send_move(&hit, found, search);
    return 0;
}
