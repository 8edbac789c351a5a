#include "examine/threads/thread_stacks.h"

#include "target/thread_layout.h"

#define LEAST_STACK (16 << 10)
#define LARGEST_STACK (1ULL << 36)
#define FARTHEST_FROM_TOP (2ULL * HW_PAGE)
#define GLIBC_SELF 16 /* on x86-64, beside its first word, this one points at the control block */

uint64_t thread_control_block_in(const uint64_t *page, uint64_t address)
{
    for (size_t word = 1; processor->thread_local_step > 0 && word < PAGE_WORDS; word++)
        if (page[word] == GLIBC_MARK && page[word - 1] == address + 8 * (word - 1))
            return address + 8 * word - GLIBC_MARK_AT;
    for (size_t word = 0; word + GLIBC_SELF / 8 < PAGE_WORDS; word++)
        if (page[word] == address + 8 * word &&
            (page[word + GLIBC_SELF / 8] == page[word]
                 ? page[word + 1] != page[word] && page[word] % 64 == 0
                 : 8 * word + MUSL_CONTROL_BLOCK_SIZE <= HW_PAGE &&
                       page[word + 1] - page[word] - MUSL_CONTROL_BLOCK_SIZE < HW_PAGE && page[word + 2]))
            return page[word];
    return 0;
}

static bool is_glibcs(struct page_reader *reader, uint64_t control_block)
{
    return control_block % 8 == 0 && page_reader_word(reader, control_block + GLIBC_MARK_AT) == GLIBC_MARK;
}

/* Both libcs keep the start and the size of the mapping side by side, at a place that differs by version. */
struct address_range thread_stack_of(struct page_reader *reader, uint64_t control_block)
{
    if (!is_glibcs(reader, control_block) &&
        (control_block % 8 || page_reader_word(reader, control_block) != control_block))
        return (struct address_range){0};
    for (uint64_t at = control_block; at < control_block + GLIBC_CONTROL_BLOCK_SIZE; at += 8) {
        uint64_t start = page_reader_word(reader, at),
                 size = start && start % HW_PAGE == 0 ? page_reader_word(reader, at + 8) : 0;
        if (size >= LEAST_STACK && size < LARGEST_STACK &&
            start + size - control_block - 1 < FARTHEST_FROM_TOP)
            return (struct address_range){start, start + size};
    }
    return (struct address_range){0};
}

enum thread_fate glibc_thread_fate(struct page_reader *reader, uint64_t control_block)
{
    enum {
        EXITING = 0x10,
        TERMINATED = 0x20
    };
    if (!is_glibcs(reader, control_block))
        return THREAD_RUNNING;
    uint64_t flags = page_reader_word(reader, control_block + GLIBC_CANCEL_FLAGS);
    return flags & TERMINATED ? THREAD_RELEASED : flags & EXITING ? THREAD_UNJOINED : THREAD_RUNNING;
}
