#include "binary/line_table.h"

#define NO_LINE (-128)
#define ENTRY_START 0x80

/* Pairs of an address step and a line step. 3.9's says where the new line starts, 3.10's where it ends. */
static uint32_t lookup_in_pairs(bool is_range, const uint8_t *table, size_t size, uint32_t line,
                                int64_t offset)
{
    int64_t address = 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        int step = table[at + 1] < 128 ? table[at + 1] : table[at + 1] - 256;
        if ((is_range ? address : address + table[at]) > offset)
            break;
        address += table[at];
        line += is_range && step == NO_LINE ? 0 : (uint32_t)step;
    }
    return line;
}

/* Six bits a byte, the sign last. */
static uint32_t read_step(const uint8_t *bytes, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < MIN(size, 5); i++) {
        value |= (uint32_t)(bytes[i] & 63) << 6 * i;
        if (!(bytes[i] & 64))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Each entry's first byte has its form and how many instructions it covers. */
static uint32_t lookup_in_locations(const uint8_t *table, size_t size, uint32_t line, int64_t offset)
{
    enum {
        ONE_LINE = 10,
        NO_COLUMNS = 13,
        LONG = 14
    };
    int64_t address = 0;
    for (size_t at = 0; at < size && address <= offset; at++) {
        if (!(table[at] & ENTRY_START))
            continue;
        unsigned form = table[at] >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG)
            line += read_step(table + at + 1, size - at - 1);
        else if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
        address += 2L * ((table[at] & 7) + 1);
    }
    return line;
}

uint32_t line_table_lookup(unsigned minor_version, const uint8_t *table, size_t size, uint32_t first_line,
                           int64_t offset)
{
    if (minor_version >= 11)
        return lookup_in_locations(table, size, first_line, offset);
    return lookup_in_pairs(minor_version == 10, table, size, first_line, offset);
}
