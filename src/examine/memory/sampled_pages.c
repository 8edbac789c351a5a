#include "examine/memory/sampled_pages.h"

#include "arch/processor.h"
#include "base/rounding.h"

#define MAX_SAMPLES 4096
#define HUGE_PAGE (2ULL << 20)

static uint64_t stride_of(const struct sampled_pages *pages)
{
    return HW_GROWTH_STRIDE << pages->halvings;
}

static void add_if_sample(struct sampled_pages *pages, uint64_t address, uint32_t stack)
{
    assert(stack != 0);
    if (address && address % stride_of(pages) == 0)
        map_put(&pages->stack_at, address)->value = stack;
}

static void double_stride(struct sampled_pages *pages)
{
    struct map old_samples = pages->stack_at;
    pages->stack_at = (struct map){0};
    pages->halvings++;
    map_each(sample, &old_samples)
        add_if_sample(pages, sample->key, (uint32_t)sample->value);
    map_free(&old_samples);
}

/* A fault at an address where a huge page could start may have brought in all of one, whose other samples
 * would then never fault. So they are added too, and a sweep drops them if they are not resident. They
 * replace known samples only if the previous fault was one huge page lower, which makes a huge
 * page likely. */
static void add_rest_of_huge_page(struct sampled_pages *pages, uint64_t start, uint32_t stack)
{
    bool is_likely_huge = start == pages->last_fault + HUGE_PAGE;
    for (uint64_t offset = HW_GROWTH_STRIDE; offset < HUGE_PAGE; offset += HW_GROWTH_STRIDE)
        if (is_likely_huge || !map_get(&pages->stack_at, start + offset))
            add_if_sample(pages, start + offset, stack);
}

static void note_sampled_fault(struct sampled_pages *pages, uint64_t address, uint32_t stack)
{
    if (!stack) {
        map_remove(&pages->stack_at, address);
        return;
    }
    add_if_sample(pages, address, stack);
    if (address % HUGE_PAGE == 0)
        add_rest_of_huge_page(pages, address, stack);
    pages->last_fault = address;
}

static void note_huge_page(struct sampled_pages *pages, uint64_t start, uint32_t stack)
{
    for (uint64_t address = start; address - start < HUGE_PAGE; address += HW_GROWTH_STRIDE) {
        if (stack)
            add_if_sample(pages, address, stack);
        else
            map_remove(&pages->stack_at, address);
    }
}

void sampled_pages_note_fault(struct sampled_pages *pages, uint64_t address, uint32_t stack)
{
    pages->unswept++;
    /* BPF reports a fault on any other page than a sample only if it has brought in a huge page. */
    if (address % HW_GROWTH_STRIDE >= page_size())
        note_huge_page(pages, round_down(address, HUGE_PAGE), stack);
    else
        note_sampled_fault(pages, round_down(address, HW_GROWTH_STRIDE), stack);
    if (pages->stack_at.count > MAX_SAMPLES)
        double_stride(pages);
}

static uint64_t first_sample_from(const struct sampled_pages *pages, uint64_t address)
{
    return round_up(address, stride_of(pages));
}

void sampled_pages_note_move(struct sampled_pages *pages, uint64_t from, uint64_t to, uint64_t size)
{
    VEC(struct map_entry) moved = {0};
    map_each(sample, &pages->stack_at)
        if (sample->key - from < size)
            vec_push(&moved, *sample);
    vec_each(sample, &moved)
        map_remove(&pages->stack_at, sample->key);
    /* The pages may have moved by any distance, but samples must move by a multiple of the stride. */
    uint64_t distance = first_sample_from(pages, to) - first_sample_from(pages, from);
    vec_each(sample, &moved)
        add_if_sample(pages, sample->key + distance, (uint32_t)sample->value);
    vec_free(&moved);
}

void sampled_pages_sweep(struct sampled_pages *pages, struct target *memory)
{
    u64_vec dropped = {0};
    map_each(sample, &pages->stack_at) {
        uint8_t state;
        /* If the process has ended, its samples are left as they were at the end. */
        if (!target_page_states(memory, sample->key, 1, &state))
            break;
        bool is_there = state & (PAGE_RESIDENT | PAGE_SWAPPED);
        if (!is_there || state & PAGE_OF_FILE)
            vec_push(&dropped, sample->key);
    }
    vec_each(address, &dropped)
        map_remove(&pages->stack_at, *address);
    vec_free(&dropped);
    pages->unswept = 0;
}

growth_vec sampled_pages_growth(const struct sampled_pages *pages, uint64_t most)
{
    growth_vec growth = {0};
    if (!pages->stack_at.count)
        return growth;
    uint64_t bytes_per_sample = MIN(stride_of(pages), most / pages->stack_at.count);
    struct map count_by_stack = {0};
    map_each(sample, &pages->stack_at)
        map_put(&count_by_stack, sample->value)->value++;
    map_each(entry, &count_by_stack)
        vec_push(&growth,
                 (struct growth){.bytes = entry->value * bytes_per_sample, .stack = (uint32_t)entry->key});
    map_free(&count_by_stack);
    return growth;
}
