#include "examine/threads/thread_stacks.h"

#include "target/thread_layout.h"

#define WORD_SIZE sizeof(uint64_t)
#define SMALLEST_STACK (16 << 10)
#define LARGEST_STACK (1ULL << 36)
/* A control block starts no further than this below the end of its stack's mapping. */
#define FARTHEST_FROM_TOP (2ULL * HW_PAGE)

#define GLIBC_CONTROL_BLOCK_ALIGNMENT 64
/* Bits at GLIBC_CANCEL_FLAGS. */
#define GLIBC_EXITING 0x10
#define GLIBC_TERMINATED 0x20

/* The first words of a control block on x86-64, by index. */
enum {
    HEAD_SELF, /* its own address */
    HEAD_DTV,
    HEAD_THIRD, /* in glibc its own address again, and in musl a link to another thread */
    HEAD_WORDS
};

/* `head` points at a word that holds its own address. */
static bool is_control_block_head(const uint64_t head[HEAD_WORDS])
{
    uint64_t self = head[HEAD_SELF];
    bool may_be_glibc = head[HEAD_THIRD] == self;
    if (may_be_glibc)
        return head[HEAD_DTV] != self && self % GLIBC_CONTROL_BLOCK_ALIGNMENT == 0;
    /* musl puts the DTV shortly after the control block. */
    bool fits_in_page = self % HW_PAGE + MUSL_CONTROL_BLOCK_SIZE <= HW_PAGE;
    uint64_t gap_before_dtv = head[HEAD_DTV] - (self + MUSL_CONTROL_BLOCK_SIZE);
    return fits_in_page && gap_before_dtv < HW_PAGE && head[HEAD_THIRD] != 0;
}

static uint64_t find_by_self_pointer(const uint64_t *page, uint64_t address)
{
    for (size_t i = 0; i + HEAD_WORDS <= PAGE_WORDS; i++)
        if (page[i] == address + i * WORD_SIZE && is_control_block_head(&page[i]))
            return page[i];
    return 0;
}

/* Looks for glibc's empty list of robust mutexes: a word that points at itself, and then the mark. */
static uint64_t find_by_robust_list(const uint64_t *page, uint64_t address)
{
    for (size_t i = 0; i + 1 < PAGE_WORDS; i++) {
        uint64_t list = address + i * WORD_SIZE;
        if (page[i + 1] == GLIBC_MARK && page[i] == list)
            return list - GLIBC_ROBUST_LIST;
    }
    return 0;
}

uint64_t thread_control_block_in(const uint64_t *page, uint64_t address)
{
    assert(address % HW_PAGE == 0);
    /* Where the block lies below the thread pointer, as on arm64, glibc's does not start with its address. */
    bool is_below_thread_pointer = processor->thread_local_step > 0;
    uint64_t found = is_below_thread_pointer ? find_by_robust_list(page, address) : 0;
    return found ? found : find_by_self_pointer(page, address);
}

static bool is_glibc_control_block(struct page_reader *reader, uint64_t address)
{
    return address % WORD_SIZE == 0 && page_reader_word(reader, address + GLIBC_MARK_AT) == GLIBC_MARK;
}

static bool points_at_itself(struct page_reader *reader, uint64_t address)
{
    return address % WORD_SIZE == 0 && page_reader_word(reader, address) == address;
}

static bool may_be_stack_of(uint64_t control_block, uint64_t start, uint64_t size)
{
    uint64_t last_byte = start + size - 1;
    return size >= SMALLEST_STACK && size < LARGEST_STACK && last_byte - control_block < FARTHEST_FROM_TOP;
}

/* Both libcs keep the start and the size of the mapping side by side in the control block. The offset differs
 * by version, so this searches for a pair that fits. */
struct address_range thread_stack_of(struct page_reader *reader, uint64_t control_block)
{
    if (!is_glibc_control_block(reader, control_block) && !points_at_itself(reader, control_block))
        return (struct address_range){0};
    for (uint64_t at = control_block; at < control_block + GLIBC_CONTROL_BLOCK_SIZE; at += WORD_SIZE) {
        uint64_t start = page_reader_word(reader, at);
        if (!start || start % HW_PAGE != 0)
            continue;
        uint64_t size = page_reader_word(reader, at + WORD_SIZE);
        if (may_be_stack_of(control_block, start, size))
            return (struct address_range){start, start + size};
    }
    return (struct address_range){0};
}

enum thread_fate glibc_thread_fate(struct page_reader *reader, uint64_t control_block)
{
    if (!is_glibc_control_block(reader, control_block))
        return THREAD_RUNNING;
    uint64_t flags = page_reader_word(reader, control_block + GLIBC_CANCEL_FLAGS);
    if (flags & GLIBC_TERMINATED)
        return THREAD_RELEASED;
    return flags & GLIBC_EXITING ? THREAD_UNJOINED : THREAD_RUNNING;
}
