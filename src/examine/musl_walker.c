/* musl's slots. Four bytes before each block say where its group is, and a zero byte stands behind it. */
#include "examine/blame.h"

#define HEADER 4
#define UNIT 16
#define GROUP_OF_META 16

static bool has_lost_marker(const struct heap_exam *exam, struct located_block found)
{
    uint8_t marker;
    return target_read(exam->memory, found.address + found.block->size, &marker, 1) && marker;
}

/* A group starts with a pointer to its record, which points back. An aligned block may have a longer offset.
 */
static bool has_lost_header(const struct heap_exam *exam, uint64_t address)
{
    uint32_t header = target_u32(exam->memory, address - HEADER);
    uint64_t units = header & 0xff ? target_u32(exam->memory, address - 2 * HEADER) : header >> 16,
             group = address - UNIT * units - UNIT;
    return exam->memory->is_whole &&
           target_word(exam->memory, target_word(exam->memory, group) + GROUP_OF_META) != group;
}

/* A static program that never frees gets a simpler allocator, with no headers at all. */
static bool have_others_headers(const struct heap_exam *exam, uint64_t address)
{
    enum {
        BLOCKS_TRIED = 16
    };
    struct located_block other = {address + HW_PAGE, NULL};
    for (int i = 0;
         i < BLOCKS_TRIED && (other = ledger_find_before(exam->ledger, other.address, false)).block; i++)
        if (!has_lost_header(exam, other.address))
            return true;
    return exam->is_in_allocator && exam->focus;
}

static bool blame_end_of(struct heap_exam *exam, struct located_block found)
{
    exam->damage = (struct damage){.address = found.address + found.block->size, .block = found.address};
    return true;
}

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    struct located_block self = {address, block}, lower;
    /* A free that has come far enough spoils the header itself. */
    bool is_marked_free = block->is_freed && target_u32(exam->memory, address - HEADER) >> 8 == 0xff;
    if (is_marked_free || !has_lost_header(exam, address))
        return has_lost_marker(exam, self) && blame_end_of(exam, self);
    if (!have_others_headers(exam, address))
        return false;
    while ((lower = find_lower_neighbour(exam, self.address)).block && has_lost_header(exam, lower.address))
        self = lower;
    if (lower.block && has_lost_marker(exam, lower))
        return blame_end_of(exam, lower);
    exam->damage =
        (struct damage){.address = self.address - HEADER, .block = self.address, .cause = CAUSE_UNDERFLOW};
    return true;
}

const struct heap_walker musl_walker = {"musl", 0, HEADER, .check_block = check_block};
