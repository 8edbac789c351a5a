#include "binary/line_table.h"

/* Before 3.11, the table is a list of byte pairs: a step in the bytecode, and a signed step in the lines. */
#define PAIR_SIZE 2
#define NO_LINE (-128)

static int signed_byte(uint8_t byte)
{
    return byte < 128 ? byte : byte - 256;
}

/* In 3.9 the line changes after the pair's step in the bytecode. */
static uint32_t lookup_in_line_starts(const uint8_t *table, size_t size, uint32_t line, int64_t offset)
{
    int64_t start = 0;
    for (size_t at = 0; at + PAIR_SIZE <= size; at += PAIR_SIZE) {
        start += table[at];
        if (start > offset)
            break;
        line += (uint32_t)signed_byte(table[at + 1]);
    }
    return line;
}

/* In 3.10 the line changes first, and the step in the bytecode is the length of the range that has
 * that line. */
static uint32_t lookup_in_ranges(const uint8_t *table, size_t size, uint32_t line, int64_t offset)
{
    int64_t start = 0;
    for (size_t at = 0; at + PAIR_SIZE <= size && start <= offset; at += PAIR_SIZE) {
        int line_step = signed_byte(table[at + 1]);
        if (line_step != NO_LINE)
            line += (uint32_t)line_step;
        start += table[at];
    }
    return line;
}

/* Since 3.11 the table is a list of entries of varying length. Only an entry's first byte has the top bit:
 *
 *     1 FFFF NNN    F: the entry's form    N: how many instructions it covers, less one
 *
 * The form says how the line changes. Forms that are not named here leave it as it is. */
#define ENTRY_START 0x80
#define FORM_SHIFT 3
#define FORM_MASK 0xf
#define LENGTH_MASK 0x7
#define INSTRUCTION_SIZE 2

enum form {
    /* These three add 0, 1 and 2 to the line. */
    FORM_FIRST_ONE_LINE = 10,
    FORM_LAST_ONE_LINE = 12,
    /* With these two, the step follows as a signed varint. */
    FORM_NO_COLUMNS = 13,
    FORM_LONG = 14,
};

/* CPython's varints have six bits a byte, the lowest first. The lowest bit of the whole is the sign. */
#define VARINT_BITS 6
#define VARINT_CONTINUES (1 << VARINT_BITS)
#define MAX_VARINT_BYTES 5

/* A negative number comes in two's complement, ready to be added. */
static uint32_t read_signed_varint(const uint8_t *bytes, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < MIN(size, MAX_VARINT_BYTES); i++) {
        uint32_t bits = bytes[i] & (VARINT_CONTINUES - 1);
        value |= bits << (VARINT_BITS * i);
        if (!(bytes[i] & VARINT_CONTINUES))
            break;
    }
    bool is_negative = value & 1;
    uint32_t magnitude = value >> 1;
    return is_negative ? -magnitude : magnitude;
}

/* `size` is what is left of the table from `entry` on. */
static uint32_t line_step_of_entry(const uint8_t *entry, size_t size)
{
    unsigned form = (entry[0] >> FORM_SHIFT) & FORM_MASK;
    if (form == FORM_NO_COLUMNS || form == FORM_LONG)
        return read_signed_varint(entry + 1, size - 1);
    if (form >= FORM_FIRST_ONE_LINE && form <= FORM_LAST_ONE_LINE)
        return form - FORM_FIRST_ONE_LINE;
    return 0;
}

static uint32_t lookup_in_locations(const uint8_t *table, size_t size, uint32_t line, int64_t offset)
{
    int64_t start = 0;
    for (size_t at = 0; at < size && start <= offset; at++) {
        if (!(table[at] & ENTRY_START))
            continue;
        int64_t instructions = (table[at] & LENGTH_MASK) + 1;
        line += line_step_of_entry(table + at, size - at);
        start += instructions * INSTRUCTION_SIZE;
    }
    return line;
}

uint32_t line_table_lookup(unsigned minor_version, const uint8_t *table, size_t size, uint32_t first_line,
                           int64_t offset)
{
    if (minor_version >= 11)
        return lookup_in_locations(table, size, first_line, offset);
    if (minor_version == 10)
        return lookup_in_ranges(table, size, first_line, offset);
    return lookup_in_line_starts(table, size, first_line, offset);
}
