#include "examine/byte_runs.h"

#include <ctype.h>

#define LEAST_TEXT 6
#define MAX_STRIDE 64
#define SMALL_NUMBERS 256ULL

struct run_finder {
    struct target *memory;
    uint64_t address, reach;
    struct byte_run longest;
};

/* -1 where nothing can be read. */
static int byte_at(struct target *memory, uint64_t address)
{
    uint8_t byte;
    return target_read(memory, address, &byte, 1) ? byte : -1;
}

static void offer(struct run_finder *finder, struct byte_run run, uint64_t least)
{
    if (run.end - run.start >= least && run.end - run.start > finder->longest.end - finder->longest.start)
        finder->longest = run;
}

static bool are_equal(struct target *memory, uint64_t a, uint64_t b)
{
    int byte = byte_at(memory, a);
    return byte >= 0 && byte == byte_at(memory, b);
}

/* The byte may be in the run's first period or in a later one. */
static void try_period(struct run_finder *finder, uint64_t period, uint64_t repeated)
{
    uint64_t start = repeated, end = repeated;
    while (end - finder->address < finder->reach && are_equal(finder->memory, end, end - period))
        end++;
    if (end == repeated)
        return;
    while (repeated - start < finder->reach && are_equal(finder->memory, start - 1, start - 1 - period))
        start--;
    offer(finder, (struct byte_run){start - period, end}, period + MIN(period, 8));
}

static bool is_text(int byte)
{
    return byte > 0 && (isprint(byte) || byte == '\n' || byte == '\t');
}

static void try_text(struct run_finder *finder)
{
    struct byte_run run = {finder->address, finder->address};
    while (run.end - finder->address < finder->reach && is_text(byte_at(finder->memory, run.end)))
        run.end++;
    run.end += !byte_at(finder->memory, run.end);
    while (run.end > finder->address && finder->address - run.start < finder->reach &&
           is_text(byte_at(finder->memory, run.start - 1)))
        run.start--;
    offer(finder, run, LEAST_TEXT);
}

static uint64_t number_at(struct target *memory, uint64_t address, uint64_t width)
{
    return width == sizeof(uint32_t) ? target_u32(memory, address) : target_word(memory, address);
}

static void try_count(struct run_finder *finder, uint64_t width, uint64_t first)
{
    struct target *memory = finder->memory;
    uint64_t last = first + width, step = number_at(memory, last, width) - number_at(memory, first, width);
    while (step && last - first < finder->reach &&
           number_at(memory, last + width, width) - number_at(memory, last, width) == step)
        last += width;
    while (step && finder->address - first < finder->reach &&
           number_at(memory, first, width) - number_at(memory, first - width, width) == step)
        first -= width;
    /* It may begin in the middle of a number. */
    uint64_t start = first, earlier = number_at(memory, first, width) - step;
    while (start + width - 1 > first &&
           byte_at(memory, start - 1) == (uint8_t)(earlier >> 8 * ((start - 1) % width)))
        start--;
    if (last - first >= 2 * width)
        offer(finder, (struct byte_run){start, last + width}, 0);
}

/* A row of numbers such as 1.5 has zeros in every word. Its pattern shows from a byte that is none. */
static uint64_t telling_byte(struct target *memory, uint64_t address)
{
    uint64_t start = address & ~7ULL, word = target_word(memory, start);
    bool is_repeated =
        word && (word == target_word(memory, start - 8) || word == target_word(memory, start + 8));
    return !byte_at(memory, address) && is_repeated && word >> 8 * (address % 8)
               ? address + (uint64_t)__builtin_ctzll(word >> 8 * (address % 8)) / 8
               : address;
}

struct byte_run byte_run_through(struct target *memory, uint64_t address, uint64_t reach)
{
    static const uint8_t periods[] = {1, 2, 4, 8, 12, 16, 24, 32};
    struct run_finder finder = {memory, address, reach, {address, address + 1}};
    /* Zeros are everywhere, and would match at any distance. */
    uint64_t telling = telling_byte(memory, address);
    for (size_t i = 0; i < (byte_at(memory, telling) ? COUNT_OF(periods) : 1); i++) {
        try_period(&finder, periods[i], telling);
        try_period(&finder, periods[i], telling + periods[i]);
    }
    try_text(&finder);
    for (uint64_t width = 4; width <= 8; width *= 2) {
        try_count(&finder, width, address / width * width);
        try_count(&finder, width, address / width * width - width);
    }
    return finder.longest;
}

bool word_continues_series(struct target *memory, uint64_t address, uint64_t limit)
{
    address &= ~7ULL;
    uint64_t word = target_word(memory, address);
    /* Counts and flags are often equal by chance. */
    bool is_rare = word + SMALL_NUMBERS > 2 * SMALL_NUMBERS;
    for (uint64_t stride = 8; word && stride <= MAX_STRIDE; stride += 8) {
        uint64_t before = target_word(memory, address - stride);
        if (address - stride < limit && before &&
            ((before == word && is_rare) ||
             word - before == before - target_word(memory, address - 2 * stride)))
            return true;
    }
    return false;
}
