/* A freed block whose bytes differ from the copy that was made at its free, and the form of the rules that
 * judge it. freed_bytes.h applies the rules, and each allocator's descriptor supplies its own.
 *
 * Bytes are compared a word at a time, and a `word` argument is an index into the block. */
#pragma once

#include <assert.h>

#include "arch/processor.h"
#include "examine/heap/heap_exam_state.h"

/* It owns nothing. */
struct freed_change {
    uint64_t address;
    const struct block *block;
    const struct allocator_kind *kind;
    const uint64_t *copy, *now; /* the block's first bytes at its free, and at present */
    uint64_t size;              /* how many those are; both arrays have room for whole words */
    bool has_mangled_links;     /* BPF has seen that this process's allocator disguises its links */
    /* The allocator is just handing the block out again. Then now[-1] is the word before the block. */
    bool is_reused;
};

/* A change that has passed every other test, and will be reported unless a `change_rule` explains it. */
struct suspect_change {
    const struct heap_exam *exam;
    const struct freed_change *change;
    const struct lifetime *lifetime; /* the one that the free ended */
    size_t first_word;               /* the first that no `word_rule` explains */
    bool may_have_changed_class;     /* see `struct neighbour_blocks` */
};

/* A way in which the allocator writes single words of a block that stays free. */
struct word_rule {
    const char *name;
    bool (*explains)(const struct heap_exam *exam, const struct freed_change *change, size_t word);
};

/* A way in which the allocator uses a freed block's memory for itself, with no call that a probe sees. */
struct change_rule {
    const char *name;
    bool (*explains)(const struct suspect_change *suspect);
};

/* This includes a last word of which only a part belongs to the block. */
static inline size_t change_word_count(const struct freed_change *change)
{
    return (change->size + HW_WORD - 1) / HW_WORD;
}

static inline size_t change_whole_words(const struct freed_change *change)
{
    return change->size / HW_WORD;
}

static inline uint64_t change_word_address(const struct freed_change *change, size_t word)
{
    return change->address + HW_WORD * word;
}

/* The bits of the word that belong to the block. */
static inline uint64_t change_word_mask(const struct freed_change *change, size_t word)
{
    assert(word < change_word_count(change));
    uint64_t bytes_left = change->size - HW_WORD * word;
    return bytes_left < HW_WORD ? (1ULL << (8 * bytes_left)) - 1 : ~0ULL;
}

/* The bits of the word that have changed. */
static inline uint64_t change_difference(const struct freed_change *change, size_t word)
{
    return (change->now[word] ^ change->copy[word]) & change_word_mask(change, word);
}

/* Whether all the block's bytes in this word now have the given value. */
static inline bool change_is_filled_with(const struct freed_change *change, size_t word, uint8_t byte)
{
    uint64_t filled = byte * 0x0101010101010101ULL;
    return !((change->now[word] ^ filled) & change_word_mask(change, word));
}

static inline bool change_repeats_one_byte(const struct freed_change *change, size_t word)
{
    return change_is_filled_with(change, word, (uint8_t)change->now[word]);
}

/* Whether the block was already free when a certain call was made. `last_lifetime` is the latest lifetime
 * that had ended by then, or 0 if there has been no such call. */
static inline bool change_was_free_at(const struct freed_change *change, uint32_t last_lifetime)
{
    return last_lifetime && !counter_is_after(change->block->lifetime, last_lifetime);
}

/* Whether the word is null, or an address of the target's with this alignment. */
static inline bool word_is_link(uint64_t word, uint64_t alignment)
{
    return hw_is_link(word, alignment, processor->user_addresses);
}

/* Whether BPF lets the word pass as the link of this block, under an allocator with size classes. */
static inline bool word_is_plain_link(uint64_t word, uint64_t block)
{
    return hw_is_plain_link(word, block, processor->user_addresses);
}
