/* The sentinel: what the tracepoints report of processes that have no probes.
 *
 * A dying process is gone before userspace could read its mappings, so they are listed here. The kernel's
 * helpers cannot do that with interrupts off, so this reads the tree of areas (Linux 6.1 on) by itself. */
#pragma once

#include "state.bpf.h"

#define VM_EXEC 4
#define MAX_AREAS 4096
#define MAX_TREE_DEPTH 8
#define MAX_PATH_PARTS 48
#define NAME_SIZE 256
/* A pointer to a node has the node's type in its low byte. */
#define MAPLE_NODE_MASK 255ULL
#define MAPLE_LEAF 1
#define MAPLE_WITH_GAPS 3

const volatile bool is_sentinel;
const volatile bool has_scope;

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} scope SEC(".maps");

/* By inode: the programs whose next start userspace wants to hear of. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, HW_AWAITED_PROGRAMS);
    __type(key, __u64);
    __type(value, __u8);
} awaited SEC(".maps");

struct area_scratch {
    struct hw_record record;
    struct hw_code_area area;
    char overrun[NAME_SIZE];
    __u64 node[32]; /* the parent, then pivots, then slots */
    __u64 next;     /* the highest address still to be looked at */
    __u64 at, lowest;
    bool is_leaf;
    __u32 length;
    struct dentry *dentry, *root;
    struct vfsmount *mount;
};

/* Signals are sent with interrupts off, so nothing else uses this CPU's. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct area_scratch);
} area_scratch SEC(".maps");

struct area_lister {
    struct area_scratch *scratch;
};

static __always_inline bool is_watched(void)
{
    return is_sentinel && control.enabled && (!has_scope || bpf_current_task_under_cgroup(&scope, 0) == 1);
}

static long descend_area_tree(__u32 depth, struct area_lister *lister)
{
    struct area_scratch *scratch = lister->scratch;
    __u32 type = scratch->at >> 3 & 15, pivots = type == MAPLE_WITH_GAPS ? 9 : 15, slot = 0;
    if (bpf_probe_read_kernel(scratch->node, sizeof(scratch->node), (void *)(scratch->at & ~MAPLE_NODE_MASK)))
        return 1;
    /* A pivot is the last address of its slot. A zero after the first ends the list. */
    for (; slot < pivots && scratch->node[1 + slot] < scratch->next && (scratch->node[1 + slot] || !slot);
         slot++)
        scratch->lowest = scratch->node[1 + slot] + 1;
    scratch->at = scratch->node[(1 + pivots + slot) & 31];
    scratch->is_leaf = type == MAPLE_LEAF;
    return scratch->is_leaf;
}

static long add_path_part(__u32 index, struct area_lister *lister)
{
    struct area_scratch *scratch = lister->scratch;
    struct dentry *dentry = scratch->dentry;
    struct vfsmount *visible = scratch->mount;
    if (dentry == scratch->root)
        return 1;
    if (dentry == BPF_CORE_READ(visible, mnt_root)) {
        struct mount *mount = (void *)visible - bpf_core_field_offset(struct mount, mnt),
                     *parent = BPF_CORE_READ(mount, mnt_parent);
        scratch->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
        scratch->mount = (void *)parent + bpf_core_field_offset(struct mount, mnt);
        return parent == mount;
    }
    __u64 length = scratch->length;
    if (length >= sizeof(scratch->area.path))
        return 1;
    long added =
        bpf_probe_read_kernel_str(&scratch->area.path[length], NAME_SIZE, BPF_CORE_READ(dentry, d_name.name));
    scratch->length += added > 0 ? added : 0;
    scratch->dentry = BPF_CORE_READ(dentry, d_parent);
    return scratch->dentry == dentry;
}

static long list_next_area(__u32 index, struct area_lister *lister)
{
    struct area_scratch *scratch = lister->scratch;
    struct task_struct *task = bpf_get_current_task_btf();
    scratch->at = (__u64)BPF_CORE_READ(task, mm, mm_mt.ma_root);
    scratch->lowest = 0;
    scratch->is_leaf = false;
    bpf_loop(MAX_TREE_DEPTH, descend_area_tree, lister, 0);
    count_if_failed(!scratch->is_leaf);
    if (!scratch->is_leaf)
        return 1;
    scratch->next = scratch->lowest - 1;

    struct vm_area_struct *area = (void *)scratch->at;
    struct file *file = area && BPF_CORE_READ(area, vm_flags) & VM_EXEC ? BPF_CORE_READ(area, vm_file) : NULL;
    if (file) {
        scratch->record.address = BPF_CORE_READ(area, vm_start);
        scratch->area.offset = BPF_CORE_READ(area, vm_pgoff) * HW_PAGE;
        scratch->area.file_size = BPF_CORE_READ(file, f_inode, i_size);
        scratch->area.is_program = file == BPF_CORE_READ(task, mm, exe_file) ||
                                   BPF_CORE_READ(file, f_inode) == BPF_CORE_READ(task, mm, exe_file, f_inode);
        scratch->area.inode = BPF_CORE_READ(file, f_inode, i_ino);
        scratch->dentry = BPF_CORE_READ(file, f_path.dentry);
        scratch->mount = BPF_CORE_READ(file, f_path.mnt);
        scratch->length = 0;
        bpf_loop(MAX_PATH_PARTS, add_path_part, lister, 0);
        scratch->record.size = scratch->length;
        if (bpf_ringbuf_output(&ring, scratch, sizeof(scratch->record) + sizeof(scratch->area),
                               BPF_RB_NO_WAKEUP))
            __sync_fetch_and_add(&control.lost, 1);
    }
    return !scratch->lowest;
}

/* From the top down, where the libraries are. */
static __always_inline void send_code_areas(const struct hw_record *crash)
{
    __u32 zero = 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct area_scratch *scratch = bpf_map_lookup_elem(&area_scratch, &zero);
    if (!scratch)
        return;
    struct area_lister lister = {scratch};
    scratch->record = *crash;
    scratch->record.type = HW_CODE_AREA;
    scratch->next = HIGHEST_USER_ADDRESS;
    scratch->root = BPF_CORE_READ(task, fs, root.dentry);
    scratch->area.parent = visible_pid(BPF_CORE_READ(task, real_parent));
    BPF_CORE_READ_STR_INTO(&scratch->area.name, task, group_leader, comm);
    bpf_loop(MAX_AREAS, list_next_area, &lister, 0);
}
