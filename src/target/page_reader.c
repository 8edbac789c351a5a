#include "target/page_reader.h"

#include <assert.h>

#define CACHED_PAGES 8192
#define PAGES_PER_GROUP 512 /* states are asked for in groups of adjacent pages */
#define CACHED_GROUPS 1024
#define MAX_READ_AHEAD 64 /* pages */

/* There are two caches, of pages and of groups of states. Both go by a number, which is the address divided
 * by the size, and each number has just one slot where it can be. A slot's tag says which it has now. */
struct page_reader {
    struct target *target;
    uint8_t readable_states; /* a page is read only if it has one of these flags */
    bool has_failed;
    uint64_t next_page;  /* the one after those that were last read */
    uint64_t read_ahead; /* how many pages to read at once, which grows while reads are in order */
    uint64_t group_tags[CACHED_GROUPS];
    uint64_t page_tags[CACHED_PAGES];
    uint8_t states[CACHED_GROUPS][PAGES_PER_GROUP];
    uint64_t pages[CACHED_PAGES][PAGE_WORDS];
};

/* An empty slot has the tag 0. */
static uint64_t tag_of(uint64_t number)
{
    return number + 1;
}

struct page_reader *page_reader_open(struct target *target, bool reads_swap)
{
    struct page_reader *reader = must_alloc(sizeof(*reader));
    reader->target = target;
    reader->readable_states = reads_swap ? PAGE_RESIDENT | PAGE_SWAPPED : PAGE_RESIDENT;
    return reader;
}

void page_reader_close(struct page_reader *reader)
{
    free(reader);
}

void page_reader_forget(struct page_reader *reader)
{
    memset(reader->group_tags, 0, sizeof(reader->group_tags));
    memset(reader->page_tags, 0, sizeof(reader->page_tags));
    reader->has_failed = false;
}

void page_reader_forget_range(struct page_reader *reader, uint64_t start, uint64_t end)
{
    if (end <= start)
        return;
    uint64_t first = start / HW_PAGE, last = (end - 1) / HW_PAGE;
    if (last - first >= (uint64_t)CACHED_GROUPS * PAGES_PER_GROUP) {
        memset(reader->group_tags, 0, sizeof(reader->group_tags));
        memset(reader->page_tags, 0, sizeof(reader->page_tags));
        return;
    }
    for (uint64_t page = first; page <= last; page++) {
        if (reader->page_tags[page % CACHED_PAGES] == tag_of(page))
            reader->page_tags[page % CACHED_PAGES] = 0;
        /* Asking for states is the slower part, and it is the absent pages that are likely to have changed.
         */
        size_t slot = page / PAGES_PER_GROUP % CACHED_GROUPS;
        if (!(reader->states[slot][page % PAGES_PER_GROUP] & PAGE_RESIDENT))
            reader->group_tags[slot] = 0;
    }
}

bool page_reader_has_failed(const struct page_reader *reader)
{
    return reader->has_failed;
}

uint8_t page_reader_state(struct page_reader *reader, uint64_t address)
{
    uint64_t page = address / HW_PAGE;
    uint64_t group = page / PAGES_PER_GROUP;
    size_t slot = group % CACHED_GROUPS;
    if (reader->group_tags[slot] != tag_of(group)) {
        reader->group_tags[slot] = tag_of(group);
        uint64_t start = group * PAGES_PER_GROUP * HW_PAGE;
        target_page_states(reader->target, start, PAGES_PER_GROUP, reader->states[slot]);
    }
    return reader->states[slot][page % PAGES_PER_GROUP];
}

/* Whether a page that nobody has asked for may be read along with one that was. It must be resident, and as
 * shared as that. A file's pages are never read ahead, because they may be a device's. */
static bool may_read_along(uint8_t state, uint8_t state_of_wanted)
{
    if ((state & PAGE_OF_FILE) || (state_of_wanted & PAGE_SWAPPED))
        return false;
    const uint8_t compared = PAGE_RESIDENT | PAGE_UNSHARED;
    return (state & compared) == (state_of_wanted & compared);
}

/* Returns how many pages to read, starting with this one. */
static size_t plan_read(struct page_reader *reader, uint64_t page)
{
    bool is_in_order = page == reader->next_page;
    reader->read_ahead = is_in_order ? MIN(2 * reader->read_ahead + 1, MAX_READ_AHEAD) : 1;
    size_t slots_to_end = CACHED_PAGES - page % CACHED_PAGES;
    size_t limit = MIN(reader->read_ahead, slots_to_end);
    uint8_t state = page_reader_state(reader, page * HW_PAGE);
    size_t count = 1;
    while (count < limit && may_read_along(page_reader_state(reader, (page + count) * HW_PAGE), state))
        count++;
    return count;
}

static bool read_into_cache(struct page_reader *reader, uint64_t first_page, size_t count)
{
    size_t slot = first_page % CACHED_PAGES;
    assert(slot + count <= CACHED_PAGES);
    /* Even a read that fails may overwrite the slots. */
    memset(&reader->page_tags[slot], 0, count * sizeof(*reader->page_tags));
    if (!target_read_pages(reader->target, first_page * HW_PAGE, count, reader->pages[slot]))
        return false;
    for (size_t i = 0; i < count; i++)
        reader->page_tags[slot + i] = tag_of(first_page + i);
    reader->next_page = first_page + count;
    return true;
}

static bool fetch_page(struct page_reader *reader, uint64_t page)
{
    size_t count = plan_read(reader, page);
    if (read_into_cache(reader, page, count))
        return true;
    /* The fault may lie with one of the later pages. */
    return count > 1 && read_into_cache(reader, page, 1);
}

const uint64_t *page_reader_page(struct page_reader *reader, uint64_t address)
{
    uint64_t page = address / HW_PAGE;
    size_t slot = page % CACHED_PAGES;
    if (reader->page_tags[slot] == tag_of(page))
        return reader->pages[slot];
    if (!(page_reader_state(reader, address) & reader->readable_states))
        return NULL;
    if (!fetch_page(reader, page)) {
        reader->has_failed = true;
        return NULL;
    }
    return reader->pages[slot];
}

uint64_t page_reader_word(struct page_reader *reader, uint64_t address)
{
    const uint64_t *words = page_reader_page(reader, address);
    return words ? words[address % HW_PAGE / sizeof(*words)] : 0;
}

struct residency page_reader_count(struct page_reader *reader, uint64_t start, uint64_t end)
{
    struct residency sum = {0};
    for (uint64_t at = start; at < end;) {
        uint64_t in_this_page = MIN(end - at, HW_PAGE - at % HW_PAGE);
        uint8_t state = page_reader_state(reader, at);
        if (state & PAGE_RESIDENT) {
            sum.resident += in_this_page;
            if (state & PAGE_UNSHARED)
                sum.unshared += in_this_page;
        }
        at += in_this_page;
    }
    return sum;
}
