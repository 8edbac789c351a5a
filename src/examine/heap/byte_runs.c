#include "examine/heap/byte_runs.h"

#include <assert.h>
#include <ctype.h>

#define WORD sizeof(uint64_t)
#define UNREADABLE (-1)
#define LEAST_TEXT 6
/* The largest structure whose fields word_continues_series() follows. */
#define MAX_STRIDE 64
#define LARGEST_SMALL_NUMBER 256

struct run_finder {
    struct target *memory;
    uint64_t address, reach;
    struct byte_run longest;
};

/* The byte, or UNREADABLE. */
static int byte_at(struct target *memory, uint64_t address)
{
    uint8_t byte;
    return target_read(memory, address, &byte, sizeof(byte)) ? byte : UNREADABLE;
}

static uint64_t length_of(struct byte_run run)
{
    return run.end - run.start;
}

static void keep_if_longest(struct run_finder *finder, struct byte_run run, uint64_t least_length)
{
    if (length_of(run) >= least_length && length_of(run) > length_of(finder->longest))
        finder->longest = run;
}

/* Whether the byte equals the one that lies a period before it. */
static bool is_repetition(struct target *memory, uint64_t address, uint64_t period)
{
    int byte = byte_at(memory, address);
    return byte != UNREADABLE && byte == byte_at(memory, address - period);
}

/* Looks for a pattern of `period` bytes, in which the byte at `repeated` lies behind the first period. */
static void try_pattern(struct run_finder *finder, uint64_t period, uint64_t repeated)
{
    uint64_t end = repeated;
    while (end - finder->address < finder->reach && is_repetition(finder->memory, end, period))
        end++;
    if (end == repeated)
        return;
    uint64_t second_period = repeated;
    while (repeated - second_period < finder->reach &&
           is_repetition(finder->memory, second_period - 1, period))
        second_period--;
    /* A long period need not repeat whole, but a word of it must. */
    uint64_t least_length = period + MIN(period, WORD);
    keep_if_longest(finder, (struct byte_run){.start = second_period - period, .end = end}, least_length);
}

/* An array of numbers such as 1.5 has zero bytes in every word, and its pattern shows only from another byte.
 * In such an array this returns the word's next byte that is not zero, and otherwise `address` itself. */
static uint64_t skip_zeros_in_number(struct target *memory, uint64_t address)
{
    uint64_t word_start = address / WORD * WORD;
    uint64_t word = target_word(memory, word_start);
    uint64_t rest_of_word = word >> (8 * (address - word_start));
    if (byte_at(memory, address) != 0 || !rest_of_word)
        return address;
    bool is_in_array =
        word == target_word(memory, word_start - WORD) || word == target_word(memory, word_start + WORD);
    return is_in_array ? address + (uint64_t)__builtin_ctzll(rest_of_word) / 8 : address;
}

static void try_patterns(struct run_finder *finder)
{
    static const uint8_t periods[] = {1, 2, 4, 8, 12, 16, 24, 32};
    uint64_t sample = skip_zeros_in_number(finder->memory, finder->address);
    /* Zeros are everywhere and would match at any distance, so they count only side by side. */
    size_t period_count = byte_at(finder->memory, sample) == 0 ? 1 : COUNT_OF(periods);
    for (size_t i = 0; i < period_count; i++) {
        /* The sample may be in a later period of the run, or in its first. */
        try_pattern(finder, periods[i], sample);
        try_pattern(finder, periods[i], sample + periods[i]);
    }
}

static bool is_text_at(struct target *memory, uint64_t address)
{
    int byte = byte_at(memory, address);
    return byte > 0 && (isprint(byte) || byte == '\n' || byte == '\t');
}

/* Looks for printable text, with the NUL that ends it. */
static void try_text(struct run_finder *finder)
{
    struct byte_run run = {.start = finder->address, .end = finder->address, .is_text = true};
    while (run.end - finder->address < finder->reach && is_text_at(finder->memory, run.end))
        run.end++;
    if (byte_at(finder->memory, run.end) == 0)
        run.end++;
    if (!length_of(run))
        return;
    while (finder->address - run.start < finder->reach && is_text_at(finder->memory, run.start - 1))
        run.start--;
    keep_if_longest(finder, run, LEAST_TEXT);
}

static uint64_t number_at(struct target *memory, uint64_t address, uint64_t width)
{
    assert(width == sizeof(uint32_t) || width == sizeof(uint64_t));
    return width == sizeof(uint32_t) ? target_u32(memory, address) : target_word(memory, address);
}

/* The difference between the number at this address and the next one. */
static uint64_t step_after(struct target *memory, uint64_t address, uint64_t width)
{
    return number_at(memory, address + width, width) - number_at(memory, address, width);
}

/* Looks for three or more numbers of `width` bytes that count by a fixed step, among them the one at `first`
 * and the next. */
static void try_count(struct run_finder *finder, uint64_t width, uint64_t first)
{
    struct target *memory = finder->memory;
    uint64_t step = step_after(memory, first, width);
    if (!step)
        return;
    uint64_t last = first + width;
    while (last - first < finder->reach && step_after(memory, last, width) == step)
        last += width;
    while (finder->address - first < finder->reach && step_after(memory, first - width, width) == step)
        first -= width;
    uint64_t numbers = (last - first) / width + 1;
    if (numbers < 3)
        return;

    /* The write may have begun in the middle of the number before. */
    uint64_t previous = number_at(memory, first, width) - step;
    uint64_t start = first;
    for (uint64_t byte = width - 1; byte > 0; byte--) {
        if (byte_at(memory, start - 1) != (uint8_t)(previous >> (8 * byte)))
            break;
        start--;
    }
    keep_if_longest(finder, (struct byte_run){.start = start, .end = last + width}, 0);
}

struct byte_run byte_run_through(struct target *memory, uint64_t address, uint64_t reach)
{
    struct run_finder finder = {.memory = memory,
                                .address = address,
                                .reach = reach,
                                .longest = {.start = address, .end = address + 1}};
    try_patterns(&finder);
    try_text(&finder);
    for (uint64_t width = sizeof(uint32_t); width <= sizeof(uint64_t); width *= 2) {
        /* The byte may be in the first number of a pair, or in the second. */
        uint64_t number = address / width * width;
        try_count(&finder, width, number);
        try_count(&finder, width, number - width);
    }
    return finder.longest;
}

static bool is_small_number(uint64_t word)
{
    return (int64_t)word >= -LARGEST_SMALL_NUMBER && (int64_t)word <= LARGEST_SMALL_NUMBER;
}

bool word_continues_series(struct target *memory, uint64_t address, uint64_t limit)
{
    address = address / WORD * WORD;
    uint64_t word = target_word(memory, address);
    if (!word)
        return false;
    for (uint64_t stride = WORD; stride <= MAX_STRIDE; stride += WORD) {
        uint64_t previous = target_word(memory, address - stride);
        if (address - stride >= limit || !previous)
            continue;
        /* Counts and flags are often equal by chance, so a small number must occur three times. */
        bool is_repeated = word == previous && !is_small_number(word);
        bool has_same_step = word - previous == previous - target_word(memory, address - 2 * stride);
        if (is_repeated || has_same_step)
            return true;
    }
    return false;
}
