/* A copy of the heap of a process that is dying of a fault.
 *
 * No program can sleep at a fault, so the thread cannot wait for userspace to read its memory. Userspace must
 * not keep the address space alive either, because that would keep the process's files locked and busy after
 * its parent has seen it die. So the memory goes into the ring, ahead of the HW_CRASH record:
 *
 *     HW_COPIED_AREA, HW_COPIED_PAGE, HW_COPIED_PAGE, ..., HW_COPIED_AREA, ..., HW_CRASH
 *
 * Where all private memory fits, the copy has every area and every page that the process has written. If it
 * does not fit, the copy has only the pages around one pointer. src/target/memory_copy.h reads it. */
#pragma once

#include "code_areas.bpf.h"
#include "out_of_memory.bpf.h"

#define VM_READ 1
#define VM_WRITE 2
#define VM_SHARED 8

/* The copy is made with interrupts off. Each page takes about a microsecond, whether or not it
 * is resident. */
#define MAX_PAGES_TRIED 32768
#define MAX_COPIED_AREAS 4096
/* This much of the ring stays free for the crash record, which has the stack. */
#define ROOM_FOR_CRASH_RECORD (1ULL << 20)
/* The size of a partial copy. */
#define BYTES_AROUND_POINTER (4ULL << 20)

struct memory_copier {
    struct hw_record crash;
    __u64 next_area;     /* the highest address still to be looked at */
    __u64 first_page;    /* of the range that is being copied */
    __u64 private_pages; /* in the areas seen so far, resident or not */
    bool is_sending;     /* false while the areas are only being measured */
    bool has_seen_all_areas;
    bool is_ring_full;
};

/* On the stack, the verifier would follow each of its values through the loops. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct memory_copier);
} memory_copiers SEC(".maps");

#if OLD_KERNEL

/* The verifier would go through every round of the loops. copy_heap() sends a part of the heap instead. */
static __always_inline void send_memory_copy(struct hw_record *crash, __u64 pointer)
{
}

#else

static __always_inline __u64 room_for_copy(void)
{
    __u64 taken = bytes_in_ring() + ROOM_FOR_CRASH_RECORD;
    return taken < ring_size ? ring_size - taken : 0;
}

LOOP_BODY(send_page_if_resident, memory_copier, copier)
{
    __u64 address = copier->first_page + (__u64)index * HW_PAGE;
    __u8 first_byte;
    if (hw_read_memory(&first_byte, 1, address))
        return LOOP_CONTINUE;

    struct {
        struct hw_record record;
        __u8 bytes[HW_PAGE];
    } *out = room_for_copy() < HW_PAGE ? NULL : bpf_ringbuf_reserve(&ring, sizeof(*out), 0);
    if (!out) {
        copier->is_ring_full = true;
        return LOOP_STOP;
    }
    out->record = copier->crash;
    out->record.type = HW_COPIED_PAGE;
    out->record.area.start = address;
    out->record.area.size = HW_PAGE;
    if (hw_read_memory(out->bytes, HW_PAGE, address))
        bpf_ringbuf_discard(out, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
    return LOOP_CONTINUE;
}

static __always_inline void send_resident_pages(struct memory_copier *copier, __u64 start, __u64 end)
{
    copier->first_page = start;
    REPEAT(send_page_if_resident, copier, (end - start) / HW_PAGE, MAX_PAGES_TRIED);
}

/* The kernel gives an area an anon_vma at the first write. Code has one only for our own breakpoints. */
static __always_inline bool has_private_data(struct vm_area_struct *area)
{
    __u64 flags = BPF_CORE_READ(area, vm_flags);
    bool is_code_of_file = flags & VM_EXEC && BPF_CORE_READ(area, vm_file);
    return BPF_CORE_READ(area, anon_vma) && !(flags & VM_SHARED) && !is_code_of_file;
}

static __always_inline void send_area_bounds(struct memory_copier *copier, struct vm_area_struct *area)
{
    __u64 flags = BPF_CORE_READ(area, vm_flags);
    if (!(flags & VM_READ))
        return;
    struct hw_record *out = bpf_ringbuf_reserve(&ring, sizeof(*out), 0);
    if (!out) {
        copier->is_ring_full = true;
        return;
    }
    *out = copier->crash;
    out->type = HW_COPIED_AREA;
    out->area.start = BPF_CORE_READ(area, vm_start);
    out->area.size = BPF_CORE_READ(area, vm_end) - out->area.start;
    out->flags = 0;
    if (flags & VM_WRITE)
        out->flags |= HW_AREA_WRITABLE;
    if (flags & VM_EXEC)
        out->flags |= HW_AREA_CODE;
    if (BPF_CORE_READ(area, vm_file))
        out->flags |= HW_AREA_OF_FILE;
    bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
}

LOOP_BODY(visit_next_area, memory_copier, copier)
{
    struct vm_area_struct *area = (void *)area_at_or_below(copier->next_area);
    if (!area) {
        copier->has_seen_all_areas = true;
        return LOOP_STOP;
    }
    __u64 start = BPF_CORE_READ(area, vm_start);
    __u64 end = BPF_CORE_READ(area, vm_end);
    bool is_copied = has_private_data(area);
    copier->next_area = start - 1;
    if (is_copied)
        copier->private_pages += (end - start) / HW_PAGE;
    if (copier->private_pages > MAX_PAGES_TRIED)
        return LOOP_STOP;
    if (!copier->is_sending)
        return LOOP_CONTINUE;
    send_area_bounds(copier, area);
    if (is_copied)
        send_resident_pages(copier, start, end);
    /* The verifier wants proof that a loop's body returns 0 or 1. */
    return *(volatile __u8 *)&copier->is_ring_full & 1;
}

/* Returns whether it got through all areas within the limits. */
static __always_inline bool visit_all_areas(struct memory_copier *copier, bool is_sending)
{
    copier->next_area = HIGHEST_USER_ADDRESS;
    copier->private_pages = 0;
    copier->is_sending = is_sending;
    copier->has_seen_all_areas = false;
    REPEAT(visit_next_area, copier, MAX_COPIED_AREAS, MAX_COPIED_AREAS);
    return copier->has_seen_all_areas;
}

/* A page that cannot be read normally has never been written. That does not hold once pages have gone to
 * swap, or once NUMA balancing has unmapped some to see who touches them. */
static __always_inline bool may_have_hidden_pages(struct mm_struct *mm)
{
    struct mm_struct___numa_balancing *balanced = (void *)mm;
    if (memory_counter(mm, SWAPPED_PAGES))
        return true;
    if (!bpf_core_field_exists(balanced->numa_scan_seq))
        return false;
    return BPF_CORE_READ(balanced, numa_scan_seq) || BPF_CORE_READ(balanced, numa_scan_offset);
}

/* Three quarters of the copy lie before the pointer, as the start of an overflow does. */
static __always_inline void send_pages_around(struct memory_copier *copier, __u64 pointer)
{
    const __u64 bytes_before = BYTES_AROUND_POINTER / 4 * 3;
    struct vm_area_struct *area = anonymous_area_at(pointer);
    if (!area)
        return;
    __u64 start = BPF_CORE_READ(area, vm_start);
    __u64 end = BPF_CORE_READ(area, vm_end);
    if (pointer - start > bytes_before)
        start = (pointer - bytes_before) / HW_PAGE * HW_PAGE;
    if (end - start > BYTES_AROUND_POINTER)
        end = start + BYTES_AROUND_POINTER;
    send_resident_pages(copier, start, end);
}

/* `pointer` is the argument of the thread's last allocator call, or 0. Sets HW_WHOLE_COPY in the crash record
 * if that is what has been sent. */
static __always_inline void send_memory_copy(struct hw_record *crash, __u64 pointer)
{
    struct mm_struct *mm = current_task()->mm;
    struct memory_copier *copier = bpf_map_lookup_elem(&memory_copiers, &(__u32){0});
    if (!copier)
        return;
    copier->crash = *crash;
    copier->is_ring_full = false;
    bool fits = memory_counter(mm, ANONYMOUS_PAGES) * page_size < room_for_copy() &&
                visit_all_areas(copier, /*is_sending=*/false);
    if (fits) {
        if (visit_all_areas(copier, /*is_sending=*/true) && !may_have_hidden_pages(mm))
            crash->flags |= HW_WHOLE_COPY;
        return;
    }
    if (!anonymous_area_at(pointer))
        pointer = BPF_CORE_READ(mm, brk) - 1;
    send_pages_around(copier, pointer);
}

#endif
