/* The operations whose implementation depends on the kernel, for Linux 6.1 and later. They are explained
 * here, and old.h has the same for earlier kernels. Both files define the same maps, so that one skeleton
 * serves both builds. */
#pragma once

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct hw_fault);
} faults SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct hw_freed));
} freed SEC(".maps");

/* Always empty: see keep_own_stack(). */
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} no_programs SEC(".maps");

static __always_inline struct task_struct *current_task(void)
{
    return bpf_get_current_task_btf();
}

/* The task's user registers, as they were at its last entry into the kernel. */
static __always_inline const struct pt_regs *registers_of(struct task_struct *task)
{
    return (const struct pt_regs *)bpf_task_pt_regs(task);
}

/* NULL if the task has none and none could be made. */
static __always_inline struct thread *thread_of(struct task_struct *task, bool may_create)
{
    return bpf_task_storage_get(&threads, task, NULL, may_create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
}

/* The task's latest fault, in the same way. */
static __always_inline struct hw_fault *fault_of(struct task_struct *task, bool may_create)
{
    return bpf_task_storage_get(&faults, task, NULL, may_create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
}

static __always_inline void forget_fault(struct task_struct *task)
{
    bpf_task_storage_delete(&faults, task);
}

/* To be called at its exit. Here the kernel frees task storage by itself. */
static __always_inline void forget_task(struct task_struct *task)
{
}

/* BPF's code epochs are even, and userspace's odd. */
static __always_inline __u32 new_epoch(void)
{
    return __sync_fetch_and_add(&control.last_epoch, 2) + 2;
}

/* The top bit is set, so that no ticket is 0. */
static __always_inline __u16 new_ticket(void)
{
    const __u16 top_bit = 0x8000;
    return __sync_fetch_and_add(&control.last_ticket, 1) | top_bit;
}

/* The batch of the probe that has fired: see struct hw_site. */
static __always_inline __u16 batch_of(struct pt_regs *context)
{
    return bpf_get_attach_cookie(context);
}

/* From Linux 6.13 a program with a large frame runs on a per-CPU stack, which a preempting thread would
 * overwrite. A program that contains a tail call keeps the thread's own. This one goes nowhere. */
static __always_inline void keep_own_stack(struct pt_regs *context)
{
    bpf_tail_call(context, &no_programs, 0);
}

/* Word number `index` of struct hw_freed. The caller may use `reach` words from there on. */
static __always_inline __u64 *freed_word(struct hw_freed *tables, __u64 index, __u64 reach)
{
    return (__u64 *)tables + index;
}

/* Locks a slot for the copy of a freed block, by its first word. Fails if another thread has locked it. */
static __always_inline bool claim_copy(__u64 *copy)
{
    return __sync_lock_test_and_set(copy, HW_COPY_BUSY) != HW_COPY_BUSY;
}

/* Unlocks the slot, and marks it as holding the block that has this key. */
static __always_inline void release_copy(__u64 *copy, __u64 key)
{
    *(volatile __u64 *)copy = key;
}

static long keep_area(struct task_struct *task, struct vm_area_struct *area, __u64 *found)
{
    *found = number_of(area);
    return 0;
}

/* Finds the area of the current process that has the address. Returns 0, or -ENOENT if nothing is mapped
 * there, or another error if that cannot be told now. */
static __always_inline long find_area(__u64 address, struct vm_area_struct **found)
{
    return bpf_find_vma(current_task(), address, keep_area, found, 0);
}

/* A record whose size is known only at run time: a head, and then struct hw_chunk[]. It is reserved, filled,
 * and then submitted or discarded. It must be discarded even if it could not be reserved. */
typedef struct bpf_dynptr long_record;

static __always_inline bool long_record_reserve(long_record *out, __u32 head, __u32 chunks)
{
    return !bpf_ringbuf_reserve_dynptr(&ring, head + chunks * sizeof(struct hw_chunk), 0, out);
}

/* A pointer to `size` bytes of the head, or NULL. The size must be a constant. */
#define long_record_head(out, offset, size) bpf_dynptr_data(out, offset, size)

/* Fills a part of the head. `most` is a constant that `size` never exceeds. */
static __always_inline void long_record_write(long_record *out, __u32 offset, void *from, __u32 size,
                                              __u32 most)
{
    bpf_dynptr_write(out, offset, from, size, 0);
}

struct chunk_copy {
    long_record *out;
    __u64 address;
    __u32 offset;
};

static long copy_chunk(__u32 index, struct chunk_copy *copy)
{
    struct hw_chunk *chunk =
        bpf_dynptr_data(copy->out, copy->offset + index * sizeof(*chunk), sizeof(*chunk));
    if (!chunk)
        return 0;
    __u64 address = copy->address ? copy->address + index * HW_CHUNK : 0;
    fill_chunk(chunk, address);
    return 0;
}

/* Fills `chunks` chunks at `offset` with the process's memory from `address` on. With an address of 0 they
 * are all empty. A plain loop would take the verifier of Linux 6.12 past its million instructions. */
static __always_inline void long_record_copy(long_record *out, __u32 offset, __u64 address, __u32 chunks)
{
    bpf_loop(chunks, copy_chunk, &(struct chunk_copy){out, address, offset}, 0);
}

static __always_inline bool long_record_submit(long_record *out, __u64 flags)
{
    bpf_ringbuf_submit_dynptr(out, flags);
    return true;
}

static __always_inline void long_record_discard(long_record *out)
{
    bpf_ringbuf_discard_dynptr(out, BPF_RB_FORCE_WAKEUP);
}
