#include "target/page_reader.h"

#define CACHED_PAGES 8192
#define STATES_A_ROW 512
#define CACHED_ROWS 1024
#define MAX_READ_AHEAD 64

struct page_reader {
    struct target *target;
    uint8_t readable;
    bool has_failed;
    uint64_t next_page, read_ahead;                                /* for reads that follow each other */
    uint64_t row_numbers[CACHED_ROWS], page_numbers[CACHED_PAGES]; /* plus one */
    uint8_t rows[CACHED_ROWS][STATES_A_ROW];
    uint64_t pages[CACHED_PAGES][PAGE_WORDS];
};

struct page_reader *page_reader_open(struct target *target, bool reads_swap)
{
    struct page_reader *reader = must_alloc(sizeof(*reader));
    reader->target = target;
    reader->readable = PAGE_RESIDENT | (reads_swap ? PAGE_SWAPPED : 0);
    return reader;
}

void page_reader_close(struct page_reader *reader)
{
    free(reader);
}

void page_reader_forget(struct page_reader *reader)
{
    memset(reader->row_numbers, 0, sizeof(reader->row_numbers));
    memset(reader->page_numbers, 0, sizeof(reader->page_numbers));
    reader->has_failed = false;
}

bool page_reader_has_failed(const struct page_reader *reader)
{
    return reader->has_failed;
}

uint8_t page_reader_state(struct page_reader *reader, uint64_t address)
{
    uint64_t page = address / HW_PAGE, row = page / STATES_A_ROW, slot = row % CACHED_ROWS;
    if (reader->row_numbers[slot] != row + 1) {
        reader->row_numbers[slot] = row + 1;
        target_page_states(reader->target, row * STATES_A_ROW * HW_PAGE, STATES_A_ROW, reader->rows[slot]);
    }
    return reader->rows[slot][page % STATES_A_ROW];
}

static bool fetch(struct page_reader *reader, uint64_t page)
{
    uint64_t slot = page % CACHED_PAGES, count = 1;
    reader->read_ahead = page == reader->next_page ? MIN(2 * reader->read_ahead + 1, MAX_READ_AHEAD) : 1;
    /* A file's pages are never read ahead: the next may be a device's. */
    while (count < MIN(reader->read_ahead, CACHED_PAGES - slot) &&
           (page_reader_state(reader, (page + count) * HW_PAGE) &
            (PAGE_RESIDENT | PAGE_OF_FILE | PAGE_UNSHARED)) ==
               (page_reader_state(reader, page * HW_PAGE) & ~PAGE_OF_FILE))
        count++;
    memset(&reader->page_numbers[slot], 0, count * sizeof(*reader->page_numbers));
    if (!target_read_pages(reader->target, page * HW_PAGE, count, reader->pages[slot])) {
        if (count == 1 || !target_read_pages(reader->target, page * HW_PAGE, 1, reader->pages[slot]))
            return false;
        count = 1;
    }
    for (uint64_t i = 0; i < count; i++)
        reader->page_numbers[slot + i] = page + i + 1;
    reader->next_page = page + count;
    return true;
}

const uint64_t *page_reader_page(struct page_reader *reader, uint64_t address)
{
    uint64_t page = address / HW_PAGE, slot = page % CACHED_PAGES;
    if (reader->page_numbers[slot] == page + 1)
        return reader->pages[slot];
    if (!(page_reader_state(reader, address) & reader->readable))
        return NULL;
    if (fetch(reader, page))
        return reader->pages[slot];
    reader->has_failed = true;
    return NULL;
}

uint64_t page_reader_word(struct page_reader *reader, uint64_t address)
{
    const uint64_t *page = page_reader_page(reader, address);
    return page ? page[address % HW_PAGE / 8] : 0;
}

struct residency page_reader_count(struct page_reader *reader, uint64_t start, uint64_t end)
{
    struct residency sum = {0};
    for (uint64_t next; start < end; start = next) {
        next = MIN(end, (start / HW_PAGE + 1) * HW_PAGE);
        uint8_t state = page_reader_state(reader, start);
        sum.resident += state & PAGE_RESIDENT ? next - start : 0;
        sum.unshared += state & PAGE_RESIDENT && state & PAGE_UNSHARED ? next - start : 0;
    }
    return sum;
}
