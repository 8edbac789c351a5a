#include "examine/memory/block_directory.h"

#define MAX_COPIES 256
#define DIGIT_BITS 12
#define DIGIT_VALUES (1U << DIGIT_BITS)

static void add_block(void *context, uint64_t address, uint64_t usable_size)
{
    struct block_directory *directory = context;
    vec_push(
        &directory->blocks,
        (struct directory_block){.address = address, .size = usable_size, .copy = directory->copies.count});
}

/* One pass of a radix sort. */
static void sort_by_digit(const struct directory_block *from, struct directory_block *to, size_t count,
                          unsigned shift)
{
    size_t next[DIGIT_VALUES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        next[(from[i].address >> shift) % DIGIT_VALUES + 1]++;
    for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
        next[digit] += next[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[next[(from[i].address >> shift) % DIGIT_VALUES]++] = from[i];
}

static void sort_blocks(struct block_directory *directory)
{
    size_t count = directory->blocks.count;
    struct directory_block *blocks = directory->blocks.items;
    uint64_t differing_bits = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        differing_bits |= blocks[i].address ^ blocks[0].address;
        is_sorted &= blocks[i - 1].address <= blocks[i].address;
    }
    if (is_sorted)
        return;
    struct directory_block *spare = must_alloc(count * sizeof(*spare));
    for (unsigned shift = 0; shift < 64 && differing_bits >> shift; shift += DIGIT_BITS) {
        sort_by_digit(blocks, spare, count, shift);
        struct directory_block *sorted = spare;
        spare = blocks;
        blocks = sorted;
    }
    free(spare);
    directory->blocks.items = blocks;
    directory->blocks.capacity = count;
}

/* Memory that was freed and used again during the walk may have been listed twice. */
static void drop_overlapping_blocks(struct block_directory *directory)
{
    size_t kept = 0;
    uint64_t end = 0;
    vec_each(block, &directory->blocks) {
        if (block->address < end)
            continue;
        end = block->address + block->size;
        directory->blocks.items[kept++] = *block;
    }
    directory->blocks.count = kept;
}

struct block_directory block_directory_read(struct examined_process *process, struct target *memory,
                                            struct page_reader *reader, const struct area_list *areas)
{
    struct block_directory directory = {0};
    struct heap_walk walk = {.process = process,
                             .memory = memory,
                             .reader = reader,
                             .areas = areas,
                             .visit_block = add_block,
                             .context = &directory};
    allocator_copy_vec copies = allocator_copies_find(&process->image);
    vec_each(copy, &copies) {
        if (directory.copies.count == MAX_COPIES)
            break;
        if (heap_walk_copy(&walk, copy) || copy->problem)
            vec_push(&directory.copies, *copy);
    }
    vec_free(&copies);
    directory.spans = walk.spans;
    vec_sort(&directory.spans, compare_u64);
    sort_blocks(&directory);
    drop_overlapping_blocks(&directory);
    return directory;
}

void block_directory_free(struct block_directory *directory)
{
    vec_free(&directory->blocks);
    vec_free(&directory->copies);
    vec_free(&directory->spans);
}

const struct directory_block *block_directory_find(const struct block_directory *directory, uint64_t address)
{
    size_t at_or_below = vec_count_up_to(&directory->blocks, address, address);
    if (at_or_below == 0)
        return NULL;
    const struct directory_block *block = &directory->blocks.items[at_or_below - 1];
    return address - block->address < block->size ? block : NULL;
}
