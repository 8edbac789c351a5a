/* A search of the current process's mappings that takes no lock. The kernel's helper for that fails with
 * interrupts off, and old kernels have none. */
#pragma once

#include "arch.bpf.h"

#define MAX_MAPLE_DEPTH 8
#define MAX_RED_BLACK_DEPTH 40
/* A pointer to a node has the node's type in its low byte. */
#define MAPLE_NODE_MASK 255ULL
#define MAPLE_LEAF 1
#define MAPLE_WITH_GAPS 3
#define MAPLE_MOST_PIVOTS 15

static __always_inline __u64 maple_pivots(__u64 node)
{
    return (node >> 3 & 15) == MAPLE_WITH_GAPS ? 9 : MAPLE_MOST_PIVOTS;
}

/* A node has its parent, then pivots, then slots. A pivot is the last address of its slot, and a zero after
 * the first ends the list. */
__noinline __u64 find_maple_slot(__u64 node, __u64 address)
{
    __u64 slot = 0;
#pragma nounroll
    for (; slot < maple_pivots(node); slot++) {
        __u64 pivot = kernel_word((node & ~MAPLE_NODE_MASK) + 8 * (1 + slot));
        if (pivot >= address || (slot && !pivot))
            break;
    }
    return slot;
}

/* Gives the area at the address or, for a gap, the address below that plus one, which is odd. */
__noinline __u64 search_maple_tree(__u64 address)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    __u64 node = bpf_core_field_exists(mm->mm_mt) ? (__u64)BPF_CORE_READ(mm, mm_mt.ma_root) : 0, lowest = 0;
#pragma nounroll
    for (int depth = 0; depth < MAX_MAPLE_DEPTH; depth++) {
        __u64 slot = find_maple_slot(node, address), start = node & ~MAPLE_NODE_MASK;
        __u64 child = kernel_word(start + 8 * (1 + maple_pivots(node) + slot));
        lowest = slot ? kernel_word(start + 8 * slot) + 1 : lowest;
        if ((node >> 3 & 15) == MAPLE_LEAF)
            return child ?: lowest + 1;
        node = child;
    }
    return 0;
}

/* Before Linux 6.1. */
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

/* A struct vm_area_struct, or 0. */
__noinline __u64 area_at_or_below(__u64 address)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct mm_struct___red_black *mm = (void *)BPF_CORE_READ(task, mm);
    if (bpf_core_field_exists(mm->mm_rb))
        return search_red_black_tree(mm, address);
    __u64 found = search_maple_tree(address);
    if (found & 1 && found > 1)
        found = search_maple_tree(found - 2);
    return found & 1 ? 0 : found;
}
