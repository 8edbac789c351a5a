#include "examine/freed_bytes.h"

#include "arch/processor.h"
#include "examine/blame.h"
#include "examine/glibc_chunks.h"
#include "examine/surroundings.h"

#define LEAST_THREADS_CACHE 576
#define SLACK_WORDS 3 /* that a chunk may have beyond its block */
#define LEAST_POINTER 0x10000
#define CACHE_COUNTS_MASK 0x001f001f001f001fULL

static uint64_t bytes_in_word(const struct freed_change *change, size_t word)
{
    uint64_t left = change->size - 8 * word;
    return left < 8 ? (1ULL << 8 * left) - 1 : ~0ULL;
}

static uint64_t difference_at(const struct freed_change *change, size_t word)
{
    return (change->now[word] ^ change->copy[word]) & bytes_in_word(change, word);
}

static bool is_one_byte(const struct freed_change *change, size_t word)
{
    return !((change->now[word] ^ (change->now[word] & 0xff) * 0x0101010101010101ULL) &
             bytes_in_word(change, word));
}

static size_t word_count(const struct freed_change *change)
{
    return (change->size + 7) / 8;
}

static bool is_link(uint64_t word, uint64_t alignment)
{
    return !word || (word % alignment == 0 && word >= LEAST_POINTER && word < processor->user_addresses);
}

/* A thread's cache has a random key in the second word, and clears that as the block leaves, perhaps after
 * the probe. */
static bool has_caches_key(const struct freed_change *change)
{
    return change->size > 8 &&
           (!change->now[1] || (!is_link(change->now[1], 8) && change->now[1] != change->copy[1]));
}

/* A chunk that is in a bin ends with the size of all that it has been merged with. One in a thread's cache
 * does not. */
static bool is_merged_size(const struct heap_exam *exam, const struct freed_change *change, uint64_t size)
{
    uint64_t own = least_chunk(change->block->size), start = change->address + own - size;
    bool is_latest = change->block->lifetime == exam->space->heap.last_lifetime;
    bool has_link = is_latest || (is_link(mangled_link(change->now[0], change->address), 16) &&
                                  change->now[0] != change->copy[0]);
    bool looks_cached =
        change->is_reused && (change->now[-1] & ~CHUNK_FLAGS) == own && has_caches_key(change) && has_link;
    if (size % 16 || size < own || size > start)
        return false;
    if (!looks_cached || size - own <= 16)
        return true;
    /* A later free may have merged a fast bin's chunks, and left their first words as they were. And a
     * realloc that grows into a merged chunk gives the rest of it to the cache. */
    return !is_latest &&
           (!exam->space->heap.is_complete || !surroundings_have_been_in_use(exam, change, start));
}

static bool is_last_of_chunk(const struct freed_change *change, size_t word)
{
    return 8 * word + 16 == least_chunk(change->block->size);
}

/* A large free chunk has two more links. */
static bool is_glibcs_own(const struct heap_exam *exam, const struct freed_change *change, size_t word)
{
    const uint64_t *now = change->now;
    if (is_last_of_chunk(change, word) && is_merged_size(exam, change, now[word]))
        return true;
    return word < 4 && is_link(now[2], 8) &&
           (word_count(change) < 4 || (is_link(now[3], 8) && !now[2] == !now[3]));
}

static bool has_bad_link(const struct freed_change *change)
{
    uint64_t link = change->now[0];
    if (!is_of_glibc(change))
        return !is_link(link, 8);

    bool is_from_cache = change->is_reused && change->block->size <= 1024 && change->has_mangled_links &&
                         (!link || has_caches_key(change));
    uint64_t leads_to = mangled_link(link, change->address);
    bool is_near = !leads_to || leads_to >> 32 == change->address >> 32 || leads_to >> 40 ||
                   change->address >> 40 == 0 || leads_to >> 32 == 0;
    return !(is_link(leads_to, 16) && is_near) && (is_from_cache || !is_link(link, 8));
}

/* When musl frees a group of slots it clears the pointer at its start. The first slot's header follows. */
static bool may_be_freed_group(const struct freed_change *change, size_t word)
{
    return word + 1 >= change->size / 8 || difference_at(change, word + 1);
}

/* musl may make a group of smaller slots out of a free one, with a pointer at its start and up to nine bytes
 * of its own before each. */
static bool is_musls_own(const struct freed_change *change, size_t word)
{
    uint64_t now = change->now[word];
    return change->walker == &musl_walker && (word % 2 || !(difference_at(change, word) << 8) ||
                                              (now ? is_link(now, 8) : may_be_freed_group(change, word)));
}

/* The first word that the allocator has no business with, or SIZE_MAX. */
static size_t find_changed_word(const struct heap_exam *exam, const struct freed_change *change)
{
    for (size_t word = change->walker->link_size / 8; word < word_count(change); word++) {
        if (difference_at(change, word) && !is_musls_own(change, word) &&
            !(is_of_glibc(change) && is_glibcs_own(exam, change, word)))
            return word;
    }
    return SIZE_MAX;
}

/* Memory that went back to the kernel is zero by the page. */
static bool is_cleared(const struct freed_change *change, size_t first)
{
    uint64_t page = (change->address + 8 * first) / HW_PAGE;
    bool is_zero = !(change->now[first] & bytes_in_word(change, first));
    for (size_t word = change->walker->link_size / 8; word < change->size / 8; word++)
        is_zero &= !change->now[word] ||
                   (is_of_glibc(change) && (word < 4 || word + 1 == word_count(change))) ||
                   (change->address + 8 * word) / HW_PAGE != page;
    return is_zero;
}

/* Allocators can be told to fill blocks with a byte, as they free them or as they hand them out. */
static bool is_filled(const struct heap_exam *exam, const struct freed_change *change, size_t first)
{
    uint64_t fill = (change->now[first] & 0xff) * 0x0101010101010101ULL;
    /* The next page may have gone back to the kernel since. */
    uint64_t page = (change->address + 8 * first) / HW_PAGE;
    for (size_t word = first;
         word < word_count(change) && (change->now[word] || (change->address + 8 * word) / HW_PAGE == page);
         word++)
        if ((change->now[word] ^ fill) & bytes_in_word(change, word) &&
            !(word > first && is_of_glibc(change) &&
              (is_last_of_chunk(change, word) || is_glibcs_own(exam, change, word))))
            return false;
    return true;
}

static bool is_cleared_or_filled(const struct heap_exam *exam, const struct freed_change *change,
                                 size_t first)
{
    size_t earliest = MIN(first, is_of_glibc(change) ? 4U : change->walker->link_size / 8U);
    return is_cleared(change, first) || (change->now[first] & 0xff && is_filled(exam, change, earliest));
}

static bool is_like_metadata(uint64_t word, uint64_t place)
{
    return is_link(word, 8) || is_link(mangled_link(word, place), 16) || is_chunk_header(word) ||
           !(word & ~CACHE_COUNTS_MASK);
}

static bool are_changes_like_metadata(const struct freed_change *change, size_t first)
{
    for (size_t word = first; word < change->size / 8; word++)
        if (difference_at(change, word) && !is_like_metadata(change->now[word], change->address + 8 * word))
            return false;
    return true;
}

static bool is_likely_header(uint64_t word)
{
    return is_chunk_header(word) && word >> 32 == 0;
}

/* Whether the word may be one of a free chunk's first two. Its header may equal what lay there before. */
static bool follows_header(const struct freed_change *change, size_t word)
{
    return word >= 2 && is_likely_header(change->now[word - word % 2 - 1]);
}

static bool has_new_header(const struct freed_change *change, size_t end)
{
    for (size_t word = 1; word < end; word += 2)
        if (difference_at(change, word) && is_likely_header(change->now[word]))
            return true;
    return false;
}

/* A cache takes the front of the block. Old bytes may remain behind it: in the rest of its chunk, or behind
 * the next header. */
static bool may_be_threads_cache(const struct freed_change *change, size_t first)
{
    size_t end = 2;
    while (end < change->size / 8 && is_like_metadata(change->now[end], change->address + 8 * end))
        end++;
    if (has_new_header(change, end))
        return true;
    bool is_all = end >= change->size / 8;
    bool is_enough = first < end && (8 * end >= LEAST_THREADS_CACHE || end + SLACK_WORDS >= change->size / 8);
    return (is_all || is_enough) &&
           (!(change->now[first] & ~CACHE_COUNTS_MASK) || is_link(change->now[first], 16));
}

static bool was_freed_by(const struct freed_change *change, uint32_t lifetime)
{
    return lifetime && (int32_t)(lifetime - change->block->lifetime) >= 0;
}

/* Allocators also make blocks for themselves, such as a new thread's cache, which no probe shows. */
static bool may_be_allocators_doing(const struct heap_exam *exam, const struct freed_change *change,
                                    size_t first, const struct surroundings *around)
{
    bool has_threads = exam->space->has_had_threads;
    /* An allocator takes more than an aligned block needs, and may keep records in both ends. */
    bool follows_aligned = was_freed_by(change, exam->aligned_after);
    if (change->walker == &musl_walker && follows_aligned)
        return true;
    if (!is_of_glibc(change))
        return !around->has_witness &&
               (has_threads || !change->is_reused || are_changes_like_metadata(change, first));
    return ((has_threads || was_freed_by(change, exam->first_small_call_after)) &&
            may_be_threads_cache(change, first)) ||
           ((follows_aligned || exam->is_other_thread_cutting) &&
            (has_new_header(change, word_count(change)) || follows_header(change, first) ||
             is_one_byte(change, first) || are_changes_like_metadata(change, first)));
}

struct change_verdict freed_bytes_judge(const struct heap_exam *exam, const struct freed_change *change,
                                        uint64_t *searched)
{
    const struct change_verdict none = {0};
    const struct block *block = change->block;
    const struct lifetime *lifetime = heap_find_lifetime(exam->history, block->lifetime);
    if (!lifetime || !change->size || block->is_unsure || heap_may_have_reused(&exam->space->heap, block))
        return none;
    size_t first = find_changed_word(exam, change);
    bool is_in_link = change->walker->link_size && has_bad_link(change) &&
                      (change->now[0] != change->copy[0] || change->is_reused);
    bool may_be_fill = is_one_byte(change, 0) && !(change->is_reused && change->size > 8 && !change->now[1]);
    /* Only glibc's links are known for sure, and a zero or an old value there may be what a merge has left.
     */
    bool is_link_proof = is_in_link && is_of_glibc(change) &&
                         !is_link(mangled_link(change->now[0], change->address), 16) && change->now[0] &&
                         change->now[0] != change->copy[0] && !may_be_fill;
    bool is_proof = is_link_proof || (first != SIZE_MAX && !is_cleared_or_filled(exam, change, first));
    if (!is_proof && !is_in_link)
        return none;
    struct surroundings around = surroundings_survey(exam, change, lifetime, searched);
    if (around.is_touched)
        return none;
    if (is_proof && (may_be_allocators_doing(exam, change, is_link_proof ? 0 : first, &around) ||
                     (is_of_glibc(change) && surroundings_have_grown_into(exam, lifetime))))
        is_proof = false;
    if (!is_proof && !(is_in_link && change->is_reused))
        return none;
    size_t word = is_in_link ? 0 : first;
    uint64_t changed =
        change->address + 8 * word +
        (word || !change->walker->link_size ? (uint64_t)__builtin_ctzll(difference_at(change, word)) / 8 : 0);
    return (struct change_verdict){changed, !is_proof};
}

void freed_bytes_blame(struct heap_exam *exam, const struct freed_change *change,
                       struct change_verdict verdict)
{
    struct located_block freed = {change->address, change->block},
                         lower = find_lower_neighbour(exam, change->address);
    uint64_t header = change->address - CHUNK_HEADER;
    uint64_t link = is_of_glibc(change) ? mangled_link(change->now[0], change->address) : change->now[0];
    if (verdict.address == change->address &&
        (blame_first_holder(exam, link) || blame_first_holder(exam, change->now[0])))
        return;
    if (is_of_glibc(change) && lower.block && !is_chunk_header(target_word(exam->memory, header)))
        blame_header(exam, header, header, lower, freed);
    else
        blame_free_memory(exam, verdict.address, freed,
                          change->is_reused ? EVIDENCE_CHANGED_BY_REUSE : EVIDENCE_CHANGED_BY_END);
    uint64_t next = change->address + (is_of_glibc(change) ? least_chunk(change->block->size) : 0);
    const struct block *upper = next - verdict.address <= 24 ? ledger_find(exam->ledger, next) : NULL;
    if (upper && !upper->is_freed && exam->damage.block == change->address)
        exam->damage.other_block = next;
}
