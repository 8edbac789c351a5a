/* The kernel types that the BPF programs read. libbpf relocates every field against the running kernel,
 * so only names and kinds matter. scripts/check-vmlinux compares them with a kernel's BTF. */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

/* The layout of the registers is ABI, and is not relocated. So is the context of a program on a perf event.
 */
#ifdef __TARGET_ARCH_arm64
struct pt_regs {
    unsigned long regs[31], sp, pc, pstate, orig_x0;
    int syscallno;
};

struct bpf_perf_event_data {
    __u64 regs[34], sample_period, addr;
};
#else
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    unsigned long orig_ax, ip, cs, flags, sp, ss;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
    __u64 sample_period, addr;
};
#endif

enum cgroup_subsys_id {
    memory_cgrp_id
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    int counter;
} atomic_t;

typedef struct {
    long counter;
} atomic_long_t;

struct percpu_counter {
    long long count;
};

struct page_counter {
    atomic_long_t usage;
    unsigned long max;
    struct page_counter *parent;
};

struct mem_cgroup {
    struct page_counter memory;
};

struct kernfs_node {
    const char *name;
    unsigned long long id;
};

struct cgroup_subsys_state {
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
    struct cgroup_subsys_state *subsys[1];
};

struct vm_unmapped_area_info {
    unsigned long flags, length;
};

struct list_head {
    struct list_head *next, *prev;
};

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct super_block {
    unsigned int s_dev;
    unsigned long s_magic;
};

struct inode {
    struct super_block *i_sb;
    unsigned short i_mode;
    unsigned long i_ino;
    long long i_size;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct fs_struct {
    struct path root;
};

struct maple_tree {
    void *ma_root;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    unsigned int f_mode;
    void *private_data;
};

/* Before Linux 6.13. */
struct file___plain_count {
    atomic_long_t f_count;
};

struct file___with_ref {
    struct {
        atomic_long_t refcnt;
    } f_ref;
};

struct pipe_inode_info {
    unsigned int readers, writers;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    atomic_t count;
    struct fdtable *fdt;
};

struct sock {
    long sk_rcvtimeo, sk_sndtimeo;
};

struct socket {
    struct sock *sk;
};

struct rw_semaphore {
    atomic_long_t count;
};

struct mm_struct {
    struct maple_tree mm_mt;
    struct rw_semaphore mmap_lock;
    unsigned long exec_vm;
    unsigned long start_code, end_code, start_stack, start_brk, brk;
    unsigned long arg_start, arg_end, env_start, env_end;
    struct file *exe_file;
    struct percpu_counter rss_stat[4];
};

/* With CONFIG_NUMA_BALANCING. */
struct mm_struct___numa_balancing {
    unsigned long numa_scan_offset;
    int numa_scan_seq;
};

/* Before Linux 6.2. */
struct mm_struct___plain_counters {
    struct mm_rss_stat {
        atomic_long_t count[4];
    } rss_stat;
};

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
    unsigned long vm_flags;
    unsigned long vm_pgoff;
    struct file *vm_file;
    struct anon_vma *anon_vma;
};

struct rb_node {
    struct rb_node *rb_right, *rb_left;
};

struct rb_root {
    struct rb_node *rb_node;
};

/* Before Linux 6.1. */
struct mm_struct___red_black {
    struct rb_root mm_rb;
};

struct vm_area_struct___red_black {
    struct rb_node vm_rb;
};

struct hrtimer {
    long long _softexpires;
};

struct hrtimer___with_state {
    unsigned char state;
};

struct hrtimer___with_flags {
    _Bool is_queued;
};

struct signal_struct {
    atomic_t live;
    struct list_head thread_head;
    struct hrtimer real_timer;
    unsigned long cmin_flt;
    unsigned long long sum_sched_runtime;
    struct mm_struct *oom_mm;
};

#ifdef __TARGET_ARCH_arm64
struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
    unsigned long fault_code;
};
#else
struct thread_struct {
    unsigned long fsbase;
    unsigned long error_code;
};
#endif

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    struct return_instance *return_instances;
    unsigned long vaddr;
    struct uprobe *active_uprobe;
};

struct trace_event {
    int type;
};

struct trace_event_call {
    struct trace_event event;
    int perf_refcount;
};

struct perf_event {
    struct trace_event_call *tp_event;
};

struct trace_probe_event {
    struct trace_event_call call;
};

struct trace_probe {
    struct trace_probe_event *event;
};

struct trace_uprobe {
    unsigned long offset;
    struct trace_probe tp;
};

struct uprobe_dispatch_data {
    struct trace_uprobe *tu;
};

struct sched_entity {
    unsigned long long sum_exec_runtime;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct sigpending {
    sigset_t signal;
};

struct task_struct {
    struct sched_entity se;
    unsigned long long start_time;
    void *stack;
    unsigned int __state;
    unsigned int flags;
    unsigned int ptrace;
    int exit_code;
    int pid;
    int tgid;
    unsigned long nvcsw;
    unsigned long nivcsw;
    char comm[16];
    struct mm_struct *mm;
    struct fs_struct *fs;
    struct files_struct *files;
    struct css_set *cgroups;
    struct task_struct *group_leader;
    struct task_struct *real_parent;
    struct list_head children;
    struct list_head thread_node;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct sighand_struct *sighand;
    struct sigpending pending;
    struct uprobe_task *utask;
    struct thread_struct thread;
};

/* Before Linux 5.14. */
struct task_struct___long_state {
    long state;
};

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

struct sighand_struct {
    struct k_sigaction action[64];
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop
