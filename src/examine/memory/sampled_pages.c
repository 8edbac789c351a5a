#include "examine/memory/sampled_pages.h"

#define MAX_SAMPLES 4096
#define HUGE_PAGE (2ULL << 20)

static uint64_t stride_of(const struct sampled_pages *pages)
{
    return HW_GROWTH_STRIDE << pages->halvings;
}

static void keep(struct sampled_pages *pages, uint64_t address, uint32_t stack)
{
    if (address && address % stride_of(pages) == 0)
        map_put(&pages->stack_at, address)->value = stack;
}

static void thin_out(struct sampled_pages *pages)
{
    struct map all = pages->stack_at;
    pages->stack_at = (struct map){0};
    pages->halvings++;
    map_each(entry, &all)
        keep(pages, entry->key, (uint32_t)entry->value);
    map_free(&all);
}

void sampled_pages_note_fault(struct sampled_pages *pages, uint64_t address, uint32_t stack)
{
    address -= address % HW_GROWTH_STRIDE;
    pages->unswept++;
    if (!stack) {
        map_remove(&pages->stack_at, address);
        return;
    }
    keep(pages, address, stack);
    /* The other parts of a huge page will not fault. One is likely after a step of its size, and else a sweep
     * tells. */
    bool is_likely_huge = address == pages->last_fault + HUGE_PAGE;
    pages->last_fault = address;
    for (uint64_t at = address + HW_GROWTH_STRIDE; address % HUGE_PAGE == 0 && at % HUGE_PAGE;
         at += HW_GROWTH_STRIDE)
        if (is_likely_huge || !map_get(&pages->stack_at, at))
            keep(pages, at, stack);
    if (pages->stack_at.count > MAX_SAMPLES)
        thin_out(pages);
}

void sampled_pages_note_move(struct sampled_pages *pages, uint64_t from, uint64_t to, uint64_t size)
{
    VEC(struct map_entry) moved = {0};
    map_each(entry, &pages->stack_at)
        if (entry->key - from < size)
            vec_push(&moved, *entry);
    vec_each(entry, &moved)
        map_remove(&pages->stack_at, entry->key);
    uint64_t stride = stride_of(pages), first = (from + stride - 1) / stride * stride,
             new_first = (to + stride - 1) / stride * stride;
    vec_each(entry, &moved)
        keep(pages, entry->key - first + new_first, (uint32_t)entry->value);
    vec_free(&moved);
}

void sampled_pages_sweep(struct sampled_pages *pages, struct target *memory)
{
    u64_vec gone = {0};
    bool is_read = true;
    map_each(entry, &pages->stack_at) {
        uint8_t state;
        is_read = is_read && target_page_states(memory, entry->key, 1, &state);
        if (is_read && (state & PAGE_OF_FILE || !(state & (PAGE_RESIDENT | PAGE_SWAPPED))))
            vec_push(&gone, entry->key);
    }
    vec_each(address, &gone)
        map_remove(&pages->stack_at, *address);
    vec_free(&gone);
    pages->unswept = 0;
}

growth_vec sampled_pages_growth(const struct sampled_pages *pages, uint64_t most)
{
    struct map samples_of_stack = {0};
    growth_vec growth = {0};
    uint64_t bytes_a_sample = MIN(stride_of(pages), most / MAX(pages->stack_at.count, 1));
    map_each(entry, &pages->stack_at)
        map_put(&samples_of_stack, entry->value)->value++;
    map_each(entry, &samples_of_stack)
        vec_push(&growth,
                 (struct growth){.bytes = entry->value * bytes_a_sample, .stack = (uint32_t)entry->key});
    map_free(&samples_of_stack);
    return growth;
}
