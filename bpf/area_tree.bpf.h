/* A search of the current process's memory areas (VMAs) that takes no lock. The kernel's helper for that
 * fails with interrupts off, and old kernels have none. Another thread may change the tree meanwhile, so a
 * result can be wrong. All reads go through helpers, so it cannot do harm.
 *
 * From Linux 6.1 the areas are in a maple tree, whose nodes are arrays of words:
 *
 *     | parent | pivot 0 ... pivot N-1 | slot 0 ... slot N |
 *
 * Pivot I is the last address that slot I covers. A slot holds a child node or, in a leaf, an area. An
 * empty slot in a leaf is a gap between areas. Earlier kernels have a red-black tree. */
#pragma once

#include "arch.bpf.h"

#define MAX_MAPLE_DEPTH 8
#define MAX_RED_BLACK_DEPTH 40
/* A pointer to a node has the node's type in its low byte. */
#define MAPLE_TAG_MASK 255ULL
#define MAPLE_TYPE_SHIFT 3
#define MAPLE_TYPE_MASK 15
#define MAPLE_LEAF 1
/* Such a node also records the size of the gaps below it, and so has room for fewer pivots. */
#define MAPLE_WITH_GAPS 3
#define MAPLE_PIVOTS 15
#define MAPLE_PIVOTS_WITH_GAPS 9

static __always_inline __u64 maple_type(__u64 node)
{
    return node >> MAPLE_TYPE_SHIFT & MAPLE_TYPE_MASK;
}

static __always_inline __u64 maple_pivot_count(__u64 node)
{
    return maple_type(node) == MAPLE_WITH_GAPS ? MAPLE_PIVOTS_WITH_GAPS : MAPLE_PIVOTS;
}

static __always_inline __u64 maple_word(__u64 node, __u64 index)
{
    return kernel_word((node & ~MAPLE_TAG_MASK) + sizeof(__u64) * index);
}

static __always_inline __u64 maple_pivot(__u64 node, __u64 slot)
{
    return maple_word(node, 1 + slot);
}

static __always_inline __u64 maple_child(__u64 node, __u64 slot)
{
    return maple_word(node, 1 + maple_pivot_count(node) + slot);
}

/* The number of the slot that covers the address. */
__noinline __u64 find_maple_slot(__u64 node, __u64 address)
{
    __u64 slot = 0;
#pragma nounroll
    for (; slot < maple_pivot_count(node); slot++) {
        __u64 pivot = maple_pivot(node, slot);
        bool ends_pivots = slot && !pivot;
        if (pivot >= address || ends_pivots)
            break;
    }
    return slot;
}

/* A global function can return only one number. Areas and the starts of gaps are both aligned, so a gap is
 * returned as its start with this bit set. */
#define GAP_TAG 1

/* Gives the area at the address, a tagged gap, or 0 if the tree is too deep. */
__noinline __u64 search_maple_tree(__u64 address)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    __u64 node = bpf_core_field_exists(mm->mm_mt) ? (__u64)BPF_CORE_READ(mm, mm_mt.ma_root) : 0;
    __u64 slot_start = 0;
#pragma nounroll
    for (int depth = 0; depth < MAX_MAPLE_DEPTH; depth++) {
        __u64 slot = find_maple_slot(node, address);
        __u64 child = maple_child(node, slot);
        if (slot)
            slot_start = maple_pivot(node, slot - 1) + 1;
        if (maple_type(node) == MAPLE_LEAF)
            return child ? child : slot_start + GAP_TAG;
        node = child;
    }
    return 0;
}

/* Before Linux 6.1. Gives the last area that starts at or below the address, or 0. */
static __always_inline __u64 search_red_black_tree(struct mm_struct___red_black *mm, __u64 address)
{
    struct rb_node *node = BPF_CORE_READ(mm, mm_rb.rb_node);
    __u64 best = 0;
#pragma nounroll
    for (int depth = 0; depth < MAX_RED_BLACK_DEPTH && node; depth++) {
        struct vm_area_struct *area =
            (void *)node - bpf_core_field_offset(struct vm_area_struct___red_black, vm_rb);
        bool is_below = BPF_CORE_READ(area, vm_start) <= address;
        best = is_below ? (__u64)area : best;
        node = is_below ? BPF_CORE_READ(node, rb_right) : BPF_CORE_READ(node, rb_left);
    }
    return best;
}

/* The struct vm_area_struct that has the address or, in a gap, the nearest one below. 0 if there is none. */
__noinline __u64 area_at_or_below(__u64 address)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct mm_struct___red_black *mm = (void *)BPF_CORE_READ(task, mm);
    if (bpf_core_field_exists(mm->mm_rb))
        return search_red_black_tree(mm, address);
    __u64 found = search_maple_tree(address);
    if (!(found & GAP_TAG))
        return found;
    __u64 gap_start = found - GAP_TAG;
    if (!gap_start)
        return 0;
    found = search_maple_tree(gap_start - 1);
    return found & GAP_TAG ? 0 : found;
}

/* The area that has the address, or NULL. Unlike find_area() it answers while the map is locked, as it is
 * whenever a thread maps something or any tracer sets a uprobe. */
static __always_inline struct vm_area_struct *area_at(__u64 address)
{
    struct vm_area_struct *area = (void *)area_at_or_below(address);
    if (!area || address >= BPF_CORE_READ(area, vm_end))
        return NULL;
    return area;
}

static __always_inline struct vm_area_struct *anonymous_area_at(__u64 address)
{
    struct vm_area_struct *area = area_at(address);
    if (!area || BPF_CORE_READ(area, vm_file))
        return NULL;
    return area;
}
