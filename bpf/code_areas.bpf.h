/* A process's files of code, sent where userspace might come too late to find them in /proc. */
#pragma once

#include "send.bpf.h"

#define VM_MAYSHARE 0x80
#define MAX_AREAS 4096
#define MAX_PATH_PARTS 48
#define NAME_SIZE 256

struct area_lister {
    struct hw_record record;
    struct hw_code_area area;
    char overrun[NAME_SIZE];
    __u64 next; /* the highest address still to be looked at */
    __u32 length, sent;
    bool is_busy, is_complete;
    struct dentry *dentry, *root;
    struct vfsmount *mount;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct area_lister);
} area_listers SEC(".maps");

static __always_inline struct area_lister *current_area_lister(void)
{
    return bpf_map_lookup_elem(&area_listers, &(__u32){0});
}

/* On an overlay, a mapping has the file of the layer below, which all containers of one image share. */
static __always_inline __u64 file_identity(struct file *mapped)
{
    struct inode *inode = BPF_CORE_READ(mapped, f_inode);
    return hw_mix(hw_mix(0, BPF_CORE_READ(inode, i_sb, s_dev)), BPF_CORE_READ(inode, i_ino)) | 1;
}

LOOP_BODY(add_path_part, area_lister, lister)
{
    struct dentry *dentry = lister->dentry;
    struct vfsmount *visible = lister->mount;
    if (dentry == lister->root)
        return 1;
    if (dentry == BPF_CORE_READ(visible, mnt_root)) {
        struct mount *mount = (void *)visible - bpf_core_field_offset(struct mount, mnt),
                     *parent = BPF_CORE_READ(mount, mnt_parent);
        lister->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
        lister->mount = (void *)parent + bpf_core_field_offset(struct mount, mnt);
        return parent == mount;
    }
    const void *name = BPF_CORE_READ(dentry, d_name.name);
    __u64 length = lister->length;
    if (length >= sizeof(lister->area.path))
        return 1;
    long added = bpf_probe_read_kernel_str(&lister->area.path[length], NAME_SIZE, name);
    lister->length += added > 0 ? added : 0;
    lister->dentry = BPF_CORE_READ(dentry, d_parent);
    return lister->dentry == dentry;
}

static __always_inline void send_area(struct area_lister *lister, struct vm_area_struct *area,
                                      struct file *file)
{
    lister->area.offset = BPF_CORE_READ(area, vm_pgoff) * page_size;
    lister->area.file_size = BPF_CORE_READ(file, f_inode, i_size);
    lister->area.inode = BPF_CORE_READ(file, f_inode, i_ino);
    lister->area.device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
    lister->dentry = BPF_CORE_READ(file, f_path.dentry);
    lister->mount = BPF_CORE_READ(file, f_path.mnt);
    lister->length = 0;
    if (lister->area.kind == HW_AREA_OF_CODE)
        REPEAT(add_path_part, lister, MAX_PATH_PARTS, MAX_PATH_PARTS);
    lister->record.code_area.path_size = lister->length;
    lister->sent++;
    if (bpf_ringbuf_output(&ring, lister, sizeof(lister->record) + sizeof(lister->area), BPF_RB_NO_WAKEUP))
        __sync_fetch_and_add(&control.lost, 1);
}

LOOP_BODY(list_next_area, area_lister, lister)
{
    struct task_struct *task = current_task();
    struct vm_area_struct *area = (void *)area_at_or_below(lister->next);
    lister->is_complete = !area;
    if (!area)
        return 1;
    struct file *file = BPF_CORE_READ(area, vm_file);
    __u64 start = lister->record.code_area.start = BPF_CORE_READ(area, vm_start),
          end = lister->area.end = BPF_CORE_READ(area, vm_end), flags = BPF_CORE_READ(area, vm_flags);
    lister->next = start - 1;
    lister->area.program =
        BPF_CORE_READ(task, mm, start_code) - start < end - start ? file_identity(file) : 0;
    if (file && (flags & (VM_EXEC | VM_MAYSHARE)) == VM_EXEC)
        lister->area.kind = HW_AREA_OF_CODE;
    else if (may_probe && file && !BPF_CORE_READ(area, vm_pgoff))
        lister->area.kind = HW_AREA_AT_FILE_START;
    else if (may_probe && BPF_CORE_READ(task, mm, start_stack) - start < end - start)
        lister->area.kind = HW_AREA_OF_STACK;
    else
        return 0;
    send_area(lister, area, file);
    return 0;
}

/* A global function, so that the verifier goes through its loop once. */
__noinline int list_areas(void)
{
    struct area_lister *lister = current_area_lister();
    if (lister)
        REPEAT(list_next_area, lister, MAX_AREAS, MAX_AREAS);
    return 0;
}

/* From the top down, where the libraries are, and ahead of `record`. Returns how many there were, or 0 if
 * that was not all. */
static __always_inline __u32 send_code_areas(const struct hw_record *record)
{
    struct area_lister *lister = current_area_lister();
    struct task_struct *task = current_task();
    /* A thread that this one has preempted may be using it. */
    if (!lister || lister->is_busy)
        return 0;
    lister->is_busy = true;
    lister->record = *record;
    lister->record.type = HW_CODE_AREA;
    lister->sent = 0;
    lister->next = HIGHEST_USER_ADDRESS;
    lister->root = BPF_CORE_READ(task, fs, root.dentry);
    list_areas();
    __u32 sent = lister->is_complete ? lister->sent : 0;
    lister->is_busy = false;
    return sent;
}
