/* Sending the list of a process's code files, as HW_CODE_AREA records.
 *
 * Userspace normally reads /proc/PID/maps while a thread of the process is paused. Without a pause, the
 * process may be gone or changed by then. So BPF sends the list itself when a process without probes dies, as
 * under the sentinel (the agent's watch), and whenever a library is loaded on an old kernel.
 *
 * An *area* is one mapping: a line of /proc/PID/maps, or a struct vm_area_struct. */
#pragma once

#include "send.bpf.h"

#define VM_MAYSHARE 0x80
#define MAX_AREAS 4096
#define MAX_PATH_PARTS 48
#define NAME_SIZE 256 /* of one part of a path, with its NUL */

/* The state of a listing. Its first two members are sent as one record. */
struct area_lister {
    struct hw_record record;
    struct hw_code_area area;
    char overrun[NAME_SIZE]; /* the last part of a long path may run over into this */
    __u64 next;              /* the highest address still to be looked at */
    __u32 length;            /* of the path so far */
    __u32 sent;
    bool is_busy, is_complete;
    /* How far up the path has been followed, and the process's root directory, where that ends. */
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

/* A hash of the device and the inode, which is never 0. On an overlay, a mapping has the file of the layer
 * below, so this is the same in all containers of one image. */
static __always_inline __u64 file_identity(struct file *mapped)
{
    struct inode *inode = BPF_CORE_READ(mapped, f_inode);
    __u64 device_hash = hw_mix(0, BPF_CORE_READ(inode, i_sb, s_dev));
    return hw_mix(device_hash, BPF_CORE_READ(inode, i_ino)) | 1;
}

/* Goes from the root of a mount to the directory that it is mounted on. Returns true if this was the topmost
 * mount, where the path ends. */
static __always_inline bool leave_mount(struct area_lister *lister, struct vfsmount *vfsmount)
{
    struct mount *mount = (void *)vfsmount - bpf_core_field_offset(struct mount, mnt);
    struct mount *parent = BPF_CORE_READ(mount, mnt_parent);
    lister->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
    lister->mount = (void *)parent + bpf_core_field_offset(struct mount, mnt);
    return parent == mount;
}

/* Appends the current name and a NUL to the path, and goes up one directory. So the file's own name comes
 * first, and userspace reverses the parts. */
LOOP_BODY(add_path_part, area_lister, lister)
{
    struct dentry *dentry = lister->dentry;
    struct vfsmount *mount = lister->mount;
    if (dentry == lister->root)
        return LOOP_STOP;
    if (dentry == BPF_CORE_READ(mount, mnt_root))
        return leave_mount(lister, mount);
    const void *name = BPF_CORE_READ(dentry, d_name.name);
    __u64 length = lister->length;
    if (length >= sizeof(lister->area.path))
        return LOOP_STOP;
    long added = bpf_probe_read_kernel_str(&lister->area.path[length], NAME_SIZE, name);
    lister->length += added > 0 ? added : 0;
    lister->dentry = BPF_CORE_READ(dentry, d_parent);
    return lister->dentry == dentry;
}

/* The caller has filled in the area's bounds and kind. */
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

static __always_inline bool is_in_range(__u64 address, __u64 start, __u64 end)
{
    /* An address below `start` wraps around to a large number, so one comparison tests both bounds. */
    return address - start < end - start;
}

/* Looks at the next area down, and sends it if userspace has a use for it. */
LOOP_BODY(list_next_area, area_lister, lister)
{
    struct task_struct *task = current_task();
    struct vm_area_struct *area = (void *)area_at_or_below(lister->next);
    lister->is_complete = !area;
    if (!area)
        return LOOP_STOP;
    struct file *file = BPF_CORE_READ(area, vm_file);
    __u64 start = BPF_CORE_READ(area, vm_start);
    __u64 end = BPF_CORE_READ(area, vm_end);
    __u64 flags = BPF_CORE_READ(area, vm_flags);
    lister->record.code_area.start = start;
    lister->area.end = end;
    lister->next = start - 1;
    bool is_program = is_in_range(BPF_CORE_READ(task, mm, start_code), start, end);
    lister->area.program = is_program ? file_identity(file) : 0;

    /* Code is not all that examine/image.c needs. It takes code for a module only if the file's start is
     * mapped where that module would begin, as a program may map some of its code a second time. */
    bool is_private_code = (flags & (VM_EXEC | VM_MAYSHARE)) == VM_EXEC;
    if (file && is_private_code)
        lister->area.kind = HW_AREA_OF_CODE;
    else if (may_probe && file && !BPF_CORE_READ(area, vm_pgoff))
        lister->area.kind = HW_AREA_AT_FILE_START;
    else if (may_probe && is_in_range(BPF_CORE_READ(task, mm, start_stack), start, end))
        lister->area.kind = HW_AREA_OF_STACK;
    else
        return LOOP_CONTINUE;
    send_area(lister, area, file);
    return LOOP_CONTINUE;
}

/* A global function, so that the verifier goes through its loop once. */
__noinline int list_areas(void)
{
    struct area_lister *lister = current_area_lister();
    if (lister)
        REPEAT(list_next_area, lister, MAX_AREAS, MAX_AREAS);
    return 0;
}

/* Sends the areas ahead of `record`. It goes from the highest down, so that a list that is cut short has the
 * libraries. Returns how many it has sent, or 0 if those were not all. */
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
    lister->record.flags = record->type == HW_CRASH ? HW_FOR_CRASH : 0;
    lister->sent = 0;
    lister->next = HIGHEST_USER_ADDRESS;
    lister->root = BPF_CORE_READ(task, fs, root.dentry);
    list_areas();
    __u32 sent = lister->is_complete ? lister->sent : 0;
    lister->is_busy = false;
    return sent;
}
