/* The functions of new.h, made of what Linux 5.10 has. new.h says what each is for. */
#pragma once

#define HAS_HELPER(name) bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_##name)
#define COPY_LOCKS 4096
/* A map's value can have 4 MiB at most. The values lie side by side, so userspace sees one struct. */
#define FREED_PART_WORDS (1 << 17)
#define FREED_PARTS (sizeof(struct hw_freed) / 8 / FREED_PART_WORDS + 1)

/* There is no task storage, so these two are keyed by the address of the task. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, HW_MAX_THREADS_ON_OLD_KERNELS);
    __type(key, __u64);
    __type(value, struct thread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, HW_MAX_THREADS_ON_OLD_KERNELS);
    __type(key, __u64);
    __type(value, struct hw_fault);
} faults SEC(".maps");

/* The first value of a new entry, which is too large for the stack. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct thread);
} zeros SEC(".maps");

/* With a spare part at the end: see freed_word(). */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, FREED_PARTS + 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, FREED_PART_WORDS * 8);
} freed SEC(".maps");

/* How many threads want each lock: see claim_copy(). */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, COPY_LOCKS);
    __type(key, __u32);
    __type(value, __u64);
} copy_locks SEC(".maps");

/* Only the other build uses it, but both have the same maps. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} no_programs SEC(".maps");

static __always_inline struct task_struct *current_task(void)
{
    return HAS_HELPER(task_pt_regs) ? bpf_get_current_task_btf() : (void *)bpf_get_current_task();
}

static __always_inline const struct pt_regs *registers_of(struct task_struct *task)
{
    if (HAS_HELPER(task_pt_regs))
        return (const struct pt_regs *)bpf_task_pt_regs(task);
    return BPF_CORE_READ(task, stack) + arch_registers_in_kernel_stack(page_size);
}

static __always_inline void *find_or_create(void *map, struct task_struct *task, bool may_create)
{
    void *value = bpf_map_lookup_elem(map, &task);
    if (value || !may_create)
        return value;
    const void *blank = bpf_map_lookup_elem(&zeros, &(__u32){0});
    if (!blank || bpf_map_update_elem(map, &task, blank, BPF_NOEXIST))
        return NULL;
    return bpf_map_lookup_elem(map, &task);
}

static __always_inline struct thread *thread_of(struct task_struct *task, bool may_create)
{
    return find_or_create(&threads, task, may_create);
}

static __always_inline struct thread *current_thread(void)
{
    return thread_of(current_task(), /*may_create=*/false);
}

static __always_inline struct hw_fault *fault_of(struct task_struct *task, bool may_create)
{
    return find_or_create(&faults, task, may_create);
}

static __always_inline void forget_fault(struct task_struct *task)
{
    bpf_map_delete_elem(&faults, &task);
}

static __always_inline void forget_task(struct task_struct *task)
{
    forget_fault(task);
    bpf_map_delete_elem(&threads, &task);
}

/* No atomic instruction returns a value, so there can be no counter. A random even number will do. */
static __always_inline __u32 new_epoch(void)
{
    __u32 epoch = bpf_get_prandom_u32() & ~1U;
    return epoch ? epoch : 2;
}

/* No program can sleep, so no thread can be paused. */
static __always_inline __u16 new_ticket(void)
{
    return 0;
}

/* With no cookies, a batch has the number of its tracefs event. */
static __always_inline __u16 batch_of(struct pt_regs *context)
{
    struct task_struct *task = current_task();
    struct uprobe_dispatch_data *dispatch = (void *)BPF_CORE_READ(task, utask, vaddr);
    return BPF_CORE_READ(dispatch, tu, tp.event, call.event.type);
}

static __always_inline void keep_own_stack(struct pt_regs *context)
{
}

/* The few copies that would straddle two parts share the spare one, where userspace does not look. The lookup
 * cannot fail, but the verifier must see a valid pointer in that case too. */
static __always_inline __u64 *freed_word(struct hw_freed *tables, __u64 index, __u64 reach)
{
    __u32 part = index / FREED_PART_WORDS;
    __u64 at = index % FREED_PART_WORDS;
    barrier_var(at);
    if (at > FREED_PART_WORDS - reach) {
        part = FREED_PARTS;
        at = 0;
    }
    __u64 *words = bpf_map_lookup_elem(&freed, &part);
    return (words ? words : (__u64 *)tables) + at;
}

/* Slots share locks. Neighbours get different ones. */
static __always_inline volatile __u64 *lock_of(const __u64 *copy)
{
    const __u64 least_slot_size = 32;
    __u32 index = number_of(copy) / least_slot_size % COPY_LOCKS;
    return bpf_map_lookup_elem(&copy_locks, &index);
}

/* There is no atomic exchange. Each thread counts itself in, and has the lock if it then finds itself alone.
 * Of two that come at once, both may give up. */
static __always_inline bool claim_copy(__u64 *copy)
{
    volatile __u64 *lock = lock_of(copy);
    if (!lock)
        return false;
    __sync_fetch_and_add(lock, 1);
    if (*lock == 1) {
        *(volatile __u64 *)copy = HW_COPY_BUSY;
        return true;
    }
    __sync_fetch_and_add(lock, -1);
    return false;
}

static __always_inline void release_copy(__u64 *copy, __u64 key)
{
    volatile __u64 *lock = lock_of(copy);
    *(volatile __u64 *)copy = key;
    if (lock)
        __sync_fetch_and_add(lock, -1);
}

/* Whether some thread holds the mmap lock for writing. */
static __always_inline bool is_changing_areas(void)
{
    const long write_locked = 1;
    struct task_struct *task = current_task();
    return BPF_CORE_READ(task, mm, mmap_lock.count.counter) & write_locked;
}

/* The search takes no lock, and may miss an area if the tree changes under it. So an address counts as
 * unmapped only after two searches. */
static __always_inline long find_area(__u64 address, struct vm_area_struct **found)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        struct vm_area_struct *area = (void *)area_at_or_below(address);
        if (is_changing_areas())
            return -EBUSY;
        *found = area;
        if (area && address < BPF_CORE_READ(area, vm_end))
            return 0;
    }
    return -ENOENT;
}

/* The ring takes only records of a constant size, so this one goes in parts: see struct hw_part. */
typedef struct {
    struct {
        struct hw_part part;
        char bytes[HW_LONGEST_HEAD];
    } *head;
} long_record;

static __always_inline struct hw_part part_of_record(enum hw_record_type type, __u32 size)
{
    return (struct hw_part){type, size, bpf_get_current_pid_tgid()};
}

static __always_inline bool long_record_reserve(long_record *out, __u32 head, __u32 chunks)
{
    out->head = bpf_ringbuf_reserve(&ring, sizeof(*out->head), 0);
    if (out->head)
        out->head->part = part_of_record(HW_FIRST_PART, head);
    return out->head;
}

static __always_inline void *long_record_head(long_record *out, __u64 offset, __u32 size)
{
    barrier_var(offset);
    return offset <= HW_LONGEST_HEAD - size ? out->head->bytes + offset : NULL;
}

static __always_inline void long_record_write(long_record *out, __u32 offset, void *from, __u64 size,
                                              __u32 most)
{
    void *to = long_record_head(out, offset, most);
    barrier_var(size);
    if (to && size <= most)
        bpf_probe_read_kernel(to, size, from);
}

/* Returns whether the ring is full. */
__noinline int send_chunk_as_part(__u64 address)
{
    struct {
        struct hw_part part;
        struct hw_chunk chunk;
    } *out = bpf_ringbuf_reserve(&ring, sizeof(*out), 0);
    if (!out)
        return true;
    out->part = part_of_record(HW_MIDDLE_PART, sizeof(out->chunk));
    fill_chunk(&out->chunk, address);
    bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
    return false;
}

__noinline int send_chunks_as_parts(__u64 address, __u64 count)
{
#pragma nounroll
    for (__u64 i = 0; i < HW_CRASH_HEAP_CHUNKS && i < count && !send_chunk_as_part(address + i * HW_CHUNK);
         i++)
        continue;
    return 0;
}

/* The chunks go out at once, each as a part of its own, so the offset is of no use. */
static __always_inline void long_record_copy(long_record *out, __u32 offset, __u64 address, __u32 chunks)
{
    send_chunks_as_parts(address, address ? chunks : 0);
}

static __always_inline bool long_record_submit(long_record *out, __u64 flags)
{
    struct hw_part last = part_of_record(HW_LAST_PART, 0);
    bpf_ringbuf_submit(out->head, BPF_RB_NO_WAKEUP);
    return !bpf_ringbuf_output(&ring, &last, sizeof(last), flags);
}

static __always_inline void long_record_discard(long_record *out)
{
    if (out->head)
        bpf_ringbuf_discard(out->head, BPF_RB_FORCE_WAKEUP);
}
