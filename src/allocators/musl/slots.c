#include "allocators/musl/slots.h"

#include "allocators/common/size_classes.h"
#include "allocators/spare.h"
#include "examine/heap/blame.h"
#include "examine/heap/byte_runs.h"
#include "examine/heap/vouching.h"

#define UNIT 16
#define GROUP_TO_FIRST_SLOT UNIT
#define RECORD_TO_GROUP_POINTER 16
#define FREED_INDEX 0xff
#define NEIGHBOURS_TRIED 16
/* A write before a block's start seldom reaches further back. */
#define UNDERFLOW_REACH 16

struct slot_header {
    uint8_t has_long_offset;
    uint8_t index;
    uint16_t offset;
};

static_assert(sizeof(struct slot_header) == SLOT_HEADER_SIZE, "it is read from the target as it is");

/* All is zero where nothing can be read. */
static struct slot_header read_header(const struct heap_exam *exam, uint64_t address)
{
    uint32_t bytes = target_u32(exam->memory, address - SLOT_HEADER_SIZE);
    struct slot_header header;
    memcpy(&header, &bytes, sizeof(header));
    return header;
}

static bool is_marked_free(const struct heap_exam *exam, uint64_t address)
{
    struct slot_header header = read_header(exam, address);
    return header.index == FREED_INDEX && header.offset == 0;
}

static bool is_end_marker_damaged(const struct heap_exam *exam, struct located_block found)
{
    uint8_t marker;
    return target_read(exam->memory, found.address + found.block->size, &marker, sizeof(marker)) &&
           marker != 0;
}

/* Where the block's header says that its group starts. */
static uint64_t find_group(const struct heap_exam *exam, uint64_t address)
{
    struct slot_header header = read_header(exam, address);
    uint64_t offset = header.offset;
    if (header.has_long_offset)
        offset = target_u32(exam->memory, address - SLOT_HEADER_SIZE - sizeof(uint32_t));
    return address - UNIT * offset - GROUP_TO_FIRST_SLOT;
}

/* A sound header leads to a group whose record points back at it. With only the bytes that BPF copied, that
 * cannot be followed, and the header passes. */
static bool is_header_damaged(const struct heap_exam *exam, uint64_t address)
{
    if (!exam->memory->is_whole)
        return false;
    uint64_t group = find_group(exam, address);
    uint64_t record = target_word(exam->memory, group);
    return target_word(exam->memory, record + RECORD_TO_GROUP_POINTER) != group;
}

/* A static program that never frees gets a simpler allocator, with no headers at all. So a header is missed
 * only if a block nearby has one, or the thread has crashed in a free. */
static bool are_headers_in_use(const struct heap_exam *exam, uint64_t address)
{
    struct located_block other = ledger_find_before(exam->ledger, address + HW_PAGE, /*only_live=*/false);
    for (int i = 0; i < NEIGHBOURS_TRIED && other.block; i++) {
        if (!is_header_damaged(exam, other.address))
            return true;
        other = ledger_find_before(exam->ledger, other.address, /*only_live=*/false);
    }
    return exam->is_in_allocator && exam->focus;
}

/* The live block that starts so soon behind this one that a write before its start could reach this one's
 * end, if its header is damaged. */
static struct located_block find_damaged_upper_neighbour(const struct heap_exam *exam,
                                                         struct located_block found)
{
    uint64_t end = found.address + found.block->size;
    for (uint64_t at = hw_round_up(end + SLOT_HEADER_SIZE, UNIT); at <= end + UNDERFLOW_REACH; at += UNIT) {
        const struct block *block = ledger_find(exam->ledger, at);
        if (block && !block->is_freed && is_header_damaged(exam, at))
            return (struct located_block){at, block};
    }
    return (struct located_block){0};
}

/* If the block's end marker is gone, this reports an overflow of it or an underflow of the next. */
static bool check_end_marker(struct heap_exam *exam, struct located_block found)
{
    if (!is_end_marker_damaged(exam, found))
        return false;
    struct located_block upper = find_damaged_upper_neighbour(exam, found);
    if (upper.block) {
        uint64_t header = upper.address - SLOT_HEADER_SIZE;
        return blame_header(exam, header, header, found, upper);
    }
    exam->damage = (struct damage){
        .address = found.address + found.block->size, .block = found.address, .cause = CAUSE_OVERFLOW};
    return true;
}

/* A write to the start of a group makes the headers of all its slots look damaged. It lies before the first
 * slot, so this returns that one's block in place of a later one. */
static uint64_t prefer_first_of_group(const struct heap_exam *exam, uint64_t address)
{
    uint64_t first = find_group(exam, address) + GROUP_TO_FIRST_SLOT;
    const struct block *block = ledger_find(exam->ledger, first);
    return block && !block->is_freed && is_header_damaged(exam, first) ? first : address;
}

/* Whether the bytes in the header have come all the way from the lower block's end, and that is further than
 * an underflow reaches. Small numbers can do so and leave a zero in the end marker. */
static bool comes_from_afar(const struct heap_exam *exam, struct located_block lower, uint64_t header)
{
    uint64_t end = lower.address + lower.block->size;
    return end + UNDERFLOW_REACH < header + SLOT_HEADER_SIZE &&
           byte_run_through(exam->memory, header, HW_PAGE).start <= end;
}

static bool find_damage_around(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    /* A free that has come far enough overwrites the header itself. */
    bool is_being_freed = block->is_freed && is_marked_free(exam, address);
    if (is_being_freed || !is_header_damaged(exam, address))
        return check_end_marker(exam, (struct located_block){address, block});
    if (!are_headers_in_use(exam, address))
        return false;

    /* An overflow of the block below the group destroys its start too. */
    struct located_block below_group = find_lower_neighbour(exam, find_group(exam, address));
    if (below_group.block && !is_header_damaged(exam, below_group.address) &&
        check_end_marker(exam, below_group))
        return true;
    address = prefer_first_of_group(exam, address);
    /* An overflow may run over several blocks. It began in the highest one whose own header is sound. */
    struct located_block lower = find_lower_neighbour(exam, address);
    while (lower.block && is_header_damaged(exam, lower.address)) {
        address = lower.address;
        lower = find_lower_neighbour(exam, address);
    }
    struct located_block upper = {address, ledger_find(exam->ledger, address)};
    uint64_t header = address - SLOT_HEADER_SIZE;
    /* An overflow has to cross the end marker. Only one of zeros can do that and leave no trace. */
    if (lower.block && (is_end_marker_damaged(exam, lower) || !target_u32(exam->memory, header)))
        return blame_header(exam, header, header, lower, upper);
    if (lower.block && comes_from_afar(exam, lower, header))
        exam->damage = (struct damage){
            .address = header, .block = lower.address, .other_block = address, .cause = CAUSE_OVERFLOW};
    else
        exam->damage = (struct damage){.address = header, .block = address, .cause = CAUSE_UNDERFLOW};
    return true;
}

bool musl_check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    if (!find_damage_around(exam, address, block))
        return false;
    if (vouching_holds(exam, block->allocator, "the memory beside a block"))
        return true;
    exam->damage = (struct damage){0};
    return false;
}

/* Up to 1.2.0 musl had another malloc. A static program is known by a symbol that only the new one has. The
 * shared library exports no such name, so the nearest sign is a function that came in 1.2.2. */
const char *musl_find_build_doubt(const struct elf_file *file)
{
    bool is_shared_library = build_has_text(file, "__dls3", NULL, 0);
    if (is_shared_library && !build_has_text(file, "reallocarray", NULL, 0))
        return "it is older than 1.2.2, and may have the old malloc";
    return NULL;
}

uint64_t musl_measure_room(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    /* A damaged end marker is left to musl_check_block(). musl dies of it at the free. */
    bool is_in_sound_slot = exam->memory->is_whole && !is_header_damaged(exam, address) &&
                            !is_end_marker_damaged(exam, (struct located_block){address, block});
    return is_in_sound_slot ? block->size + hw_watched_spare_bytes(HW_SPARE_OF_SLOT, block->size) : 0;
}

/* musl may make a group of smaller slots out of a freed block. The three word rules are for what
 * that leaves. */

/* Each new slot has up to nine of musl's bytes before it. Slots start at even words, so those are an odd word
 * and the last byte of the word before that. */
static bool is_inner_header(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    (void)exam;
    bool has_only_last_byte_changed = change_difference(change, word) << 8 == 0;
    return word % 2 || has_only_last_byte_changed;
}

/* The group starts with the pointer to its record. */
static bool is_group_pointer(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    (void)exam;
    return change->now[word] && word_is_link(change->now[word], HW_WORD);
}

/* When the group is freed in turn, that pointer is cleared. The header of its first slot is in the next word,
 * which has then changed too, if it lies within the block. */
static bool is_cleared_group_pointer(const struct heap_exam *exam, const struct freed_change *change,
                                     size_t word)
{
    (void)exam;
    if (change->now[word])
        return false;
    return word + 1 >= change_whole_words(change) || change_difference(change, word + 1);
}

const struct word_rule musl_word_rules[] = {
    {"inner-header", is_inner_header},
    {"group-pointer", is_group_pointer},
    {"cleared-group-pointer", is_cleared_group_pointer},
    {0},
};

/* An aligned allocation takes a larger slot than it needs, and keeps records in the parts at both ends. */
static bool may_hold_aligned_slot(const struct suspect_change *suspect)
{
    return change_was_free_at(suspect->change, suspect->exam->aligned_after);
}

const struct change_rule musl_change_rules[] = {
    {"aligned-slot", may_hold_aligned_slot},
    REUSED_PAGE_RULE,
    {0},
};
