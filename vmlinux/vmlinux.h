/* The kernel types that the BPF programs read. libbpf relocates every field against the running kernel,
 * so only names and kinds matter. scripts/check-vmlinux compares them with a kernel's BTF. */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

/* The layout of the registers is ABI, and is not relocated. */
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    unsigned long orig_ax, ip, cs, flags, sp, ss;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    int counter;
} atomic_t;

struct list_head {
    struct list_head *prev;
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

struct inode {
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
};

struct mm_struct {
    struct maple_tree mm_mt;
    unsigned long start_stack;
    struct file *exe_file;
};

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
    unsigned long vm_flags;
    unsigned long vm_pgoff;
    struct file *vm_file;
};

struct signal_struct {
    atomic_t live;
    unsigned long cmin_flt;
};

struct thread_struct {
    unsigned long fsbase;
    unsigned long error_code;
};

struct uprobe_task {
    unsigned long vaddr;
    struct uprobe *active_uprobe;
};

struct trace_uprobe {
    unsigned long offset;
};

struct uprobe_dispatch_data {
    struct trace_uprobe *tu;
};

struct task_struct {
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
    struct task_struct *group_leader;
    struct task_struct *real_parent;
    struct list_head children;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct sighand_struct *sighand;
    struct uprobe_task *utask;
    struct thread_struct thread;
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
