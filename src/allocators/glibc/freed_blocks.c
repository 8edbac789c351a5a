#include "allocators/glibc/freed_blocks.h"

#include "allocators/common/metadata.h"
#include "allocators/glibc/chunks.h"
#include "examine/heap/neighbour_blocks.h"

/* The words of a freed block that can hold links. */
enum {
    FORWARD_LINK,
    BACK_LINK, /* or the tcache's key */
    FORWARD_SIZE_LINK,
    BACK_SIZE_LINK,
};

/* The smallest tcache of any version, in bytes: 64 bins, each with a one-byte count and a link. */
#define LEAST_TCACHE_SIZE 576
/* The most words of counts that any version has at the start of a tcache. */
#define MOST_COUNT_WORDS 19
/* How many words a chunk may have beyond its block. */
#define SLACK_WORDS 3
/* A small free chunk that has never been a block is followed by a block within so many bytes. */
#define NEAREST_BLOCK_ABOVE (256 << 10)

static bool has_tcache_key(const struct freed_change *change)
{
    return change->size > HW_WORD && tcache_key_was_written(change->now[BACK_LINK], change->copy[BACK_LINK],
                                                            change->size, processor->user_addresses);
}

static bool may_have_mangled_link(const struct freed_change *change)
{
    return chunk_may_have_mangled_link(change->now[FORWARD_LINK], change->address, processor->user_addresses);
}

static bool has_first_word_changed(const struct freed_change *change)
{
    return change->now[FORWARD_LINK] != change->copy[FORWARD_LINK];
}

/* Whether the first word may be a fill pattern. In a block that malloc has just taken from the tcache it
 * cannot be, because the key is cleared after any fill. */
static bool may_start_with_fill(const struct freed_change *change)
{
    bool is_key_cleared = change->is_reused && change->size > HW_WORD && !change->now[BACK_LINK];
    return change_repeats_one_byte(change, FORWARD_LINK) && !is_key_cleared;
}

/* A pointer that the program has stored over a mangled link gets a chunk's alignment one time in sixteen. But
 * it then mostly leads far away from every block, while a small free chunk always has one close by. */
static bool leads_out_of_every_heap(const struct heap_exam *exam, const struct freed_change *change)
{
    uint64_t target = chunk_mangle_link(change->now[FORWARD_LINK], change->address);
    if (!exam->space->heap.is_complete || !may_have_mangled_link(change) ||
        !chunk_is_far_link(change->address, target))
        return false;
    return !ledger_find_before(exam->ledger, target + NEAREST_BLOCK_ABOVE, /*only_live=*/false).block;
}

enum link_state glibc_check_link(const struct heap_exam *exam, const struct freed_change *change)
{
    uint64_t link = change->now[FORWARD_LINK];
    bool must_be_mangled = change->is_reused && change->has_mangled_links &&
                           tcache_must_have_linked(link, change->block->size, has_tcache_key(change));
    if (must_be_mangled && link && has_first_word_changed(change) && leads_out_of_every_heap(exam, change))
        return LINK_CORRUPT;
    if (!chunk_has_bad_link(link, change->address, must_be_mangled, processor->user_addresses))
        return LINK_SOUND;
    /* A zero, or the block's old contents, may be what a merge with the chunk below has left. */
    bool may_be_left_by_merge = !link || !has_first_word_changed(change);
    bool may_be_link = may_have_mangled_link(change) || (!must_be_mangled && word_is_link(link, HW_WORD));
    if (may_be_left_by_merge || may_be_link || may_start_with_fill(change))
        return LINK_ODD;
    return LINK_CORRUPT;
}

/* Whether the word lies where the block's chunk has its footer, when it is in a doubly linked bin. */
static bool is_place_of_footer(const struct freed_change *change, size_t word)
{
    return CHUNK_TO_BLOCK + HW_WORD * word == chunk_size_for(change->block->size);
}

static bool is_latest_free(const struct heap_exam *exam, const struct freed_change *change)
{
    return change->block->lifetime == exam->space->heap.last_lifetime;
}

/* Whether the block looks as if it were being handed out of a tcache, where it has had no footer. */
static bool seems_to_leave_tcache(const struct heap_exam *exam, const struct freed_change *change)
{
    if (!change->is_reused || !has_tcache_key(change))
        return false;
    uint64_t header = change->now[-1]; /* the word before the block */
    if (chunk_size_in(header) != chunk_size_for(change->block->size))
        return false;
    return is_latest_free(exam, change) || (has_first_word_changed(change) && may_have_mangled_link(change));
}

/* A chunk in a bin ends with its size, which includes all the chunks below that it has been merged with. */
static bool is_footer(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    if (!is_place_of_footer(change, word))
        return false;
    uint64_t merged_size = change->now[word];
    uint64_t own_size = chunk_size_for(change->block->size);
    uint64_t merged_start = change->address + own_size - merged_size;
    bool is_possible_size =
        merged_size % CHUNK_ALIGNMENT == 0 && merged_size >= own_size && merged_size <= merged_start;
    if (!is_possible_size)
        return false;
    /* glibc does not split off an excess too small to be a chunk, so a chunk may be one step larger. */
    bool is_own_size = merged_size - own_size <= CHUNK_ALIGNMENT;
    if (is_own_size || !seems_to_leave_tcache(exam, change))
        return true;

    /* The looks of a tcache can deceive. A later free may have merged a fast bin's chunks and left their
     * first words as they were, and a realloc that grows into a merged chunk gives the rest to the tcache. So
     * the merge is ruled out only if there has been no later free, or a block in its way has stayed live. */
    if (is_latest_free(exam, change))
        return false;
    return !exam->space->heap.is_complete || !neighbour_blocks_stayed_live(exam, change, merged_start);
}

/* A chunk that is large, or has become so by a merge, has two more links. Either both are null or neither. */
static bool is_size_link(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    (void)exam;
    assert(word >= FORWARD_SIZE_LINK);
    uint64_t forward = change->now[FORWARD_SIZE_LINK];
    if (word > BACK_SIZE_LINK || !word_is_link(forward, HW_WORD))
        return false;
    if (change_word_count(change) <= BACK_SIZE_LINK)
        return true;
    uint64_t back = change->now[BACK_SIZE_LINK];
    return word_is_link(back, HW_WORD) && (forward == 0) == (back == 0);
}

const struct word_rule glibc_word_rules[] = {
    {"footer", is_footer},
    {"size-links", is_size_link},
    {0},
};

bool glibc_overwrites_fill(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    return is_place_of_footer(change, word) || is_size_link(exam, change, word);
}

/* Stricter than chunk_is_arena_header(), which many pointers would pass. */
static bool is_likely_header(uint64_t word)
{
    return chunk_is_arena_header(word) && word <= UINT32_MAX;
}

/* Whether a header has appeared among the first words. Headers lie in the odd words of a block. */
static bool has_new_header(const struct freed_change *change, size_t word_count)
{
    for (size_t word = 1; word < word_count; word += 2)
        if (change_difference(change, word) && is_likely_header(change->now[word]))
            return true;
    return false;
}

/* Whether the word may be one of the two links of a chunk that starts inside the block. That chunk's header
 * need not show as a change, because the same value may have lain there before. */
static bool follows_header(const struct freed_change *change, size_t word)
{
    size_t first_link = word - word % 2;
    return first_link > 0 && is_likely_header(change->now[first_link - 1]);
}

/* Whether two of the word's four 16-bit fields are equal, as in nearly every word of a tcache's counts. */
static bool has_equal_counts(uint64_t value)
{
    uint16_t counts[4];
    memcpy(counts, &value, sizeof(counts));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (size_t j = 0; j < i; j++)
            if (counts[i] == counts[j])
                return true;
    return false;
}

/* Whether a tcache could have left this word, whatever the settings. glibc.malloc.tcache_count allows any
 * count, and under MALLOC_PERTURB_ a tcache is filled when its thread ends. */
static bool may_be_word_of_any_tcache(const struct freed_change *change, size_t word)
{
    if (word_looks_like_metadata(change, word) || change_repeats_one_byte(change, word))
        return true;
    /* A new tcache is cleared, so a word that is as it was at the free can only be from an earlier one. */
    return word < MOST_COUNT_WORDS &&
           (change_difference(change, word) || has_equal_counts(change->now[word]));
}

/* A tcache is cut from the front of a free chunk. So if the block has been part of one, all of it up to some
 * point is a tcache's words. Old bytes may remain behind that, in the rest of its chunk or behind a new
 * header. */
static bool may_start_with_tcache(const struct freed_change *change, size_t first, bool has_any_settings)
{
    size_t whole_words = change_whole_words(change);
    size_t end = BACK_LINK + 1;
    while (end < whole_words && (has_any_settings ? may_be_word_of_any_tcache(change, end)
                                                  : word_looks_like_metadata(change, end)))
        end++;
    if (has_new_header(change, MIN(end, change_word_count(change))))
        return true;

    uint64_t first_changed = change->now[first];
    bool is_count_or_link =
        word_looks_like_counts(first_changed) || word_is_link(first_changed, CHUNK_ALIGNMENT);
    if (!is_count_or_link && !(has_any_settings && may_be_word_of_any_tcache(change, first)))
        return false;
    if (end >= whole_words)
        return true;
    bool is_long_enough = HW_WORD * end >= LEAST_TCACHE_SIZE || end + SLACK_WORDS >= whole_words;
    return first < end && is_long_enough;
}

/* Each thread allocates its tcache during one of its first calls, with no call that a probe sees. If any
 * thread has made such a call since the free, the bytes have to rule a tcache out. Among threads we may also
 * not have heard of that call yet, so bytes that look like a tcache with the default settings are never proof
 * there. */
static bool may_hold_new_tcache(const struct suspect_change *suspect)
{
    const struct freed_change *change = suspect->change;
    if (change_was_free_at(change, suspect->exam->first_small_call_after))
        return may_start_with_tcache(change, suspect->first_word, true);
    return suspect->exam->space->has_had_threads && may_start_with_tcache(change, suspect->first_word, false);
}

/* An aligned allocation takes a larger chunk than it needs, and frees what is left at both ends. A realloc
 * frees its excess too. Such a remainder gets a header, links and perhaps a fill, and if another thread is
 * making the call we have not heard of its result yet. */
static bool may_hold_remainder(const struct suspect_change *suspect)
{
    const struct freed_change *change = suspect->change;
    size_t first = suspect->first_word;
    if (!suspect->exam->is_other_thread_splitting && !neighbour_blocks_may_be_aligned(suspect))
        return false;
    if (has_new_header(change, change_word_count(change)) || follows_header(change, first))
        return true;
    return change_repeats_one_byte(change, first) || changes_look_like_metadata(change, first);
}

/* Whether the block at `address` came from a realloc that grew in place after the free, and may for a moment
 * have reached as far as the freed block. */
static bool has_grown_over(const struct heap_exam *exam, uint64_t address, const struct block *grown,
                           const struct lifetime *freed)
{
    const struct lifetime *before = heap_find_lifetime(exam->history, grown->lifetime);
    if (!before || !counter_is_after(before->number, freed->number))
        return false;
    /* A realloc frees the old block and allocates the new one from the same stack. */
    bool is_growth_in_place = before->free_stack == grown->stack && before->block.size < grown->size;
    uint64_t reach = chunk_size_for(before->block.size) + chunk_size_for(grown->size) + CHUNK_MIN_SIZE;
    return is_growth_in_place && freed->address - address < reach;
}

/* If the new chunk that a realloc takes lies just behind the old one, glibc joins the two and frees the
 * excess. So a block that has grown in place may have been as long as its old and its new size together. */
static bool may_have_joined_realloc(const struct suspect_change *suspect)
{
    const struct heap_exam *exam = suspect->exam;
    const struct lifetime *freed = suspect->lifetime;
    for (const struct lifetime *later = heap_exam_older_lifetime(exam, NULL); later && later != freed;
         later = heap_exam_older_lifetime(exam, later)) {
        /* The grown block has either been freed since, or is still live at the address of its
         * old lifetime. */
        if (has_grown_over(exam, later->address, &later->block, freed))
            return true;
        const struct block *present = ledger_find(exam->ledger, later->address);
        if (present && !present->is_freed && has_grown_over(exam, later->address, present, freed))
            return true;
    }
    return false;
}

const struct change_rule glibc_change_rules[] = {
    {"new-tcache", may_hold_new_tcache},
    {"split-remainder", may_hold_remainder},
    {"joined-by-realloc", may_have_joined_realloc},
    {0},
};
