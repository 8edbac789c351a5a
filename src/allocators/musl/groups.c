#include "allocators/musl/groups.h"

#include "allocators/musl/slots.h"
#include "examine/memory/heap_walk.h"

#define UNIT 16
#define MUSL_PAGE 4096

/* The global state starts with the secret. Its pointer to the first page of records is this far behind, or
 * one word more where the page size is not a constant. */
#define STATE_FIRST_PAGE 56

/* Offsets in a page of records, and in a record. */
#define PAGE_NEXT 8
#define PAGE_RECORDS 24
#define RECORD_GROUP 16
#define RECORD_AVAILABLE 24 /* two bitmaps of free slots */
#define RECORD_FREED 28
#define RECORD_SHAPE 32
#define RECORD_SIZE 40

/* In the second byte of a header, the upper three bits: the spare bytes behind the block, or one of these. */
#define HEADER_KIND_SHIFT 5
#define KIND_MANY_SPARE 5 /* their number is at the slot's end */
#define KIND_GROUP 6      /* the slot holds a group, whose blocks come with its own record */
#define KIND_DISPLACED                                                                                       \
    7 /* the block starts further on in the slot, by as many units as the header's offset */

struct group {
    uint64_t start, slot_count, slot_size;
    uint64_t mapped_size; /* 0 if it lies in a slot of another group */
    uint32_t free_slots;
};

/* In units. */
static const uint16_t slot_sizes[] = {1,    2,    3,    4,    5,    6,    7,    8,    9,    10,   12,   15,
                                      18,   20,   25,   31,   36,   42,   50,   63,   72,   84,   102,  127,
                                      146,  170,  204,  255,  292,  340,  409,  511,  584,  682,  818,  1023,
                                      1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191};

/* Its `slot_size` is 0 if the record is not in use. */
static struct group read_group(const struct heap_walk *walk, uint64_t record)
{
    /* From the lowest bit: the last slot's index in 5, a flag, the size class in 6, and the mapped pages. */
    uint64_t shape = heap_walk_word(walk, record + RECORD_SHAPE);
    uint64_t size_class = shape >> 6 & 63;
    struct group group = {
        .start = heap_walk_word(walk, record + RECORD_GROUP),
        .slot_count = (shape & 31) + 1,
        .mapped_size = (shape >> 12) * MUSL_PAGE,
        .free_slots = (uint32_t)(heap_walk_field(walk, record + RECORD_AVAILABLE, sizeof(uint32_t)) |
                                 heap_walk_field(walk, record + RECORD_FREED, sizeof(uint32_t))),
    };
    if (heap_walk_word(walk, group.start) != record)
        return group;
    if (group.slot_count == 1 && group.mapped_size)
        group.slot_size = group.mapped_size - UNIT;
    else if (size_class < COUNT_OF(slot_sizes))
        group.slot_size = (uint64_t)slot_sizes[size_class] * UNIT;
    return group;
}

static uint64_t read_header(const struct heap_walk *walk, uint64_t block)
{
    return heap_walk_field(walk, block - SLOT_HEADER_SIZE, SLOT_HEADER_SIZE);
}

static unsigned kind_in_header(uint64_t header)
{
    return (uint8_t)(header >> 8) >> HEADER_KIND_SHIFT;
}

static void add_slot(struct heap_walk *walk, uint64_t slot, uint64_t slot_size)
{
    uint64_t header = read_header(walk, slot);
    uint64_t offset = kind_in_header(header) == KIND_DISPLACED ? (header >> 16) * UNIT : 0;
    if (offset >= slot_size)
        return;
    uint64_t block = slot + offset;
    uint64_t end = slot + slot_size - SLOT_HEADER_SIZE;
    uint64_t kind = kind_in_header(read_header(walk, block));
    if (kind == KIND_GROUP)
        return;
    uint64_t spare =
        kind < KIND_MANY_SPARE ? kind : heap_walk_field(walk, end - sizeof(uint32_t), sizeof(uint32_t));
    if (spare <= end - block)
        heap_walk_add_block(walk, block, end - block - spare);
}

static void add_group(struct heap_walk *walk, const struct group *group)
{
    /* The loader gives musl the spare bytes at the ends of a library's data. Those make no span. */
    if (group->mapped_size && !heap_walk_add_span(walk, group->start, group->mapped_size))
        return;
    for (uint64_t i = 0; i < group->slot_count; i++)
        if (!(group->free_slots >> i & 1))
            add_slot(walk, group->start + UNIT + i * group->slot_size, group->slot_size);
}

static void add_record_pages(struct heap_walk *walk, uint64_t page, uint64_t secret)
{
    struct map seen = {0};
    while (page && heap_walk_word(walk, page) == secret && !map_get(&seen, page) && heap_walk_step(walk)) {
        map_put(&seen, page)->value = true;
        for (uint64_t record = page + PAGE_RECORDS; record + RECORD_SIZE <= page + MUSL_PAGE;
             record += RECORD_SIZE) {
            struct group group = read_group(walk, record);
            if (group.slot_size)
                add_group(walk, &group);
        }
        page = heap_walk_word(walk, page + PAGE_NEXT);
    }
    map_free(&seen);
}

static bool try_as_secret(void *context, uint64_t place, uint64_t word)
{
    struct heap_walk *walk = context;
    for (uint64_t offset = STATE_FIRST_PAGE; offset <= STATE_FIRST_PAGE + HW_WORD; offset += HW_WORD) {
        uint64_t page = heap_walk_word(walk, place + offset);
        if (page % MUSL_PAGE == 0 && heap_walk_is_anonymous(walk, page) &&
            heap_walk_word(walk, page) == word) {
            add_record_pages(walk, page, word);
            return false;
        }
    }
    return true;
}

void musl_walk_heap(struct heap_walk *walk)
{
    heap_walk_search_globals(walk, try_as_secret, walk);
}
