#include "examine/python/python_contexts.h"

#define MAX_TABLE (1 << 16)
#define MAX_LIVE_VALUES 64
#define REFERENCE_TAG 3ULL
#define SETUP_WITH 143
#define BLOCK_SIZE 12
#define BLOCK_LEVEL 8
#define MAX_BLOCKS 20
/* The longest instruction that calls an __enter__, with its cache. */
#define LONGEST_CALL 8

struct handler {
    int64_t start, end;     /* in bytes of code */
    uint64_t depth;         /* of the value stack that it keeps */
    bool keeps_instruction; /* as that of a `with` does, and that of a `try` does not */
};

struct table_reader {
    struct target *memory;
    uint64_t at, end;
};

/* Six bits to a byte, the highest first. */
static uint32_t next_number(struct table_reader *table)
{
    uint32_t number = 0;
    for (uint8_t byte = 0x40; byte & 0x40 && table->at < table->end; table->at++) {
        if (!target_read(table->memory, table->at, &byte, 1)) {
            table->at = table->end;
            break;
        }
        number = number << 6 | (byte & 0x3f);
    }
    return number;
}

/* The first whose range ends after the offset. Ranges do not overlap, and are in order. */
static struct handler find_handler(struct target *memory, const struct python_frame_layout *frame,
                                   int64_t offset)
{
    struct table_reader table = {memory, frame->table, frame->table + MIN(frame->table_size, MAX_TABLE)};
    while (table.at < table.end) {
        struct handler handler = {.start = 2 * (int64_t)next_number(&table)};
        handler.end = handler.start + 2 * (int64_t)next_number(&table);
        next_number(&table);
        uint32_t depth_and_flag = next_number(&table);
        handler.depth = depth_and_flag >> 1;
        handler.keeps_instruction = depth_and_flag & 1;
        if (handler.end > offset)
            return handler;
    }
    return (struct handler){0};
}

static uint64_t live_depth(struct target *memory, const struct python_frame_layout *frame)
{
    if (frame->block_count) {
        uint32_t blocks = target_u32(memory, frame->block_count);
        return blocks && blocks <= MAX_BLOCKS
                   ? target_u32(memory, frame->block_count + 8 + (blocks - 1ULL) * BLOCK_SIZE + BLOCK_LEVEL)
                   : 0;
    }
    struct handler handler = find_handler(memory, frame, frame->offset);
    return handler.start <= frame->offset ? handler.depth : 0;
}

u64_vec python_frame_live_values(struct target *memory, const struct python_frame_layout *frame)
{
    u64_vec values = {0};
    for (uint64_t depth = live_depth(memory, frame); values.count < MIN(depth, MAX_LIVE_VALUES);)
        vec_push(&values, target_word(memory, frame->values + 8 * values.count) & ~REFERENCE_TAG);
    return values;
}

bool python_frame_is_entering(struct target *memory, const struct python_frame_layout *frame)
{
    if (frame->block_count)
        return (uint8_t)target_u32(memory, frame->table + (uint64_t)frame->offset) == SETUP_WITH;
    for (uint64_t step = 2; step <= LONGEST_CALL; step += 2) {
        int64_t next = (int64_t)((uint64_t)frame->offset + step);
        struct handler handler = find_handler(memory, frame, next);
        if (handler.start == next)
            return handler.keeps_instruction && handler.depth > live_depth(memory, frame);
    }
    return false;
}
