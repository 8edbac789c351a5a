#include "examine/python/python_contexts.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_TABLE_SIZE (1 << 16)
#define MAX_LIVE_VALUES 64
#define CODE_UNIT_SIZE 2
/* The bytes of the longest instruction that calls an __enter__, with its inline cache. */
#define LONGEST_CALL 8

/* Before 3.11. */
#define OPCODE_SETUP_WITH 143
#define BLOCK_LEVEL 8 /* the offset in a block of its depth of the value stack */

/* An entry of the exception table that a code object has from 3.11. */
struct handler {
    int64_t start, end;     /* the bytes of code that it covers */
    uint64_t depth;         /* to which it cuts the value stack */
    bool keeps_instruction; /* the "lasti" flag, which the handler of a `with` has, and that of a `try` lacks
                             */
};

struct table_reader {
    struct target *memory;
    uint64_t at, end;
};

/* A number has six bits in each byte, the highest first. */
static uint32_t read_number(struct table_reader *table)
{
    enum {
        VALUE_BITS = 6,
        VALUE_MASK = 0x3f,
        HAS_MORE = 0x40
    };
    uint32_t number = 0;
    uint8_t byte = HAS_MORE;
    while (byte & HAS_MORE && table->at < table->end) {
        if (!target_read(table->memory, table->at, &byte, 1)) {
            table->at = table->end;
            break;
        }
        table->at++;
        number = number << VALUE_BITS | (byte & VALUE_MASK);
    }
    return number;
}

static struct handler read_handler(struct table_reader *table)
{
    int64_t start = CODE_UNIT_SIZE * (int64_t)read_number(table);
    int64_t length = CODE_UNIT_SIZE * (int64_t)read_number(table);
    read_number(table); /* where the handler's own code is */
    uint32_t depth_and_flag = read_number(table);
    return (struct handler){.start = start,
                            .end = start + length,
                            .depth = depth_and_flag >> 1,
                            .keeps_instruction = depth_and_flag & 1};
}

/* Returns the handler that covers the offset or else the next one, or zeros if there is neither. The entries
 * are in order, and do not overlap. */
static struct handler find_handler(struct target *memory, const struct python_frame_layout *frame,
                                   int64_t offset)
{
    struct table_reader table = {
        .memory = memory, .at = frame->table, .end = frame->table + MIN(frame->table_size, MAX_TABLE_SIZE)};
    while (table.at < table.end) {
        struct handler handler = read_handler(&table);
        if (handler.end > offset)
            return handler;
    }
    return (struct handler){0};
}

static bool has_block_stack(const struct python_frame_layout *frame)
{
    return frame->block_count != 0;
}

static uint64_t depth_of_innermost_block(struct target *memory, const struct python_frame_layout *frame)
{
    uint32_t count = target_u32(memory, frame->block_count);
    if (count == 0 || count > PYTHON_MAX_BLOCKS)
        return 0;
    uint64_t first_block = frame->block_count + WORD_SIZE;
    return target_u32(memory, first_block + (count - 1) * PYTHON_BLOCK_SIZE + BLOCK_LEVEL);
}

static uint64_t live_depth(struct target *memory, const struct python_frame_layout *frame)
{
    if (has_block_stack(frame))
        return depth_of_innermost_block(memory, frame);
    struct handler handler = find_handler(memory, frame, frame->offset);
    return handler.start <= frame->offset ? handler.depth : 0;
}

u64_vec python_frame_live_values(struct target *memory, const struct python_frame_layout *frame)
{
    u64_vec values = {0};
    uint64_t depth = live_depth(memory, frame);
    for (uint64_t i = 0; i < MIN(depth, MAX_LIVE_VALUES); i++)
        vec_push(&values, target_word(memory, frame->values + i * WORD_SIZE) & ~HW_PYTHON_REFERENCE_TAGS);
    return values;
}

bool python_frame_is_entering(struct target *memory, const struct python_frame_layout *frame)
{
    if (has_block_stack(frame)) {
        uint8_t opcode = (uint8_t)target_u32(memory, frame->table + (uint64_t)frame->offset);
        return opcode == OPCODE_SETUP_WITH;
    }
    /* The opcodes change with each version. But in all of them, the handler of a `with` covers the code from
     * just behind the call, and keeps more of the value stack than is live now. */
    for (uint64_t length = CODE_UNIT_SIZE; length <= LONGEST_CALL; length += CODE_UNIT_SIZE) {
        int64_t behind_call = (int64_t)((uint64_t)frame->offset + length);
        struct handler handler = find_handler(memory, frame, behind_call);
        if (handler.start == behind_call)
            return handler.keeps_instruction && handler.depth > live_depth(memory, frame);
    }
    return false;
}
