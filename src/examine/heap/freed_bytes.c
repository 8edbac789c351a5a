#include "examine/heap/freed_bytes.h"

#include "examine/heap/blame.h"
#include "examine/heap/link_origin.h"
#include "examine/heap/neighbour_blocks.h"
#include "examine/heap/overflow_start.h"
#include "examine/heap/vouching.h"

#define NO_WORD SIZE_MAX
/* A stray byte so close to the next block may also have come from an underflow of that one. */
#define UNDERFLOW_REACH 24

static struct change_verdict innocent(const char *rule)
{
    assert(rule);
    return (struct change_verdict){.rule = rule};
}

/* The name of the allocator's rule that explains this word, or NULL. */
static const char *find_word_rule(const struct heap_exam *exam, const struct freed_change *change,
                                  size_t word)
{
    for (const struct word_rule *rule = change->kind->judgement.word_rules; rule && rule->name; rule++)
        if (rule->explains(exam, change, word))
            return rule->name;
    return NULL;
}

/* The first word behind the links that has changed, and that no rule explains. If there is none it returns
 * NO_WORD, and `rule` then names the last rule that was needed. */
static size_t find_unexplained_word(const struct heap_exam *exam, const struct freed_change *change,
                                    const char **rule)
{
    *rule = "links-only";
    for (size_t word = change->kind->traits.link_size / HW_WORD; word < change_word_count(change); word++) {
        if (!change_difference(change, word))
            continue;
        *rule = find_word_rule(exam, change, word);
        if (!*rule)
            return word;
    }
    return NO_WORD;
}

static bool is_only_link_changed(const struct heap_exam *exam, const struct freed_change *change)
{
    const char *rule;
    return find_unexplained_word(exam, change, &rule) == NO_WORD;
}

static bool are_in_one_page(const struct freed_change *change, size_t word, size_t other_word)
{
    return change_word_address(change, word) / HW_PAGE == change_word_address(change, other_word) / HW_PAGE;
}

/* The first word that never holds a link. */
static size_t first_word_behind_links(const struct freed_change *change)
{
    return change->kind->traits.largest_link_size / HW_WORD;
}

/* Whether the block's part of the page with the first changed word is all zeros, apart from links and a
 * footer. Memory looks so once it has gone back to the kernel. */
static bool is_page_zeroed(const struct freed_change *change, size_t first)
{
    if (!change_is_filled_with(change, first, 0))
        return false;
    for (size_t word = first_word_behind_links(change); word < change_whole_words(change); word++) {
        bool may_be_footer = change->kind->traits.has_boundary_tags && word + 1 == change_word_count(change);
        if (change->now[word] && !may_be_footer && are_in_one_page(change, word, first))
            return false;
    }
    return true;
}

/* Whether the block is filled with one byte. Allocators can be told to do that as they free a block or as
 * they hand it out, as by MALLOC_PERTURB_. `first` is the first changed word. */
static bool has_fill_pattern(const struct heap_exam *exam, const struct freed_change *change, size_t first)
{
    const struct allocator_judgement *judgement = &change->kind->judgement;
    if (!(uint8_t)change->now[first])
        return false;
    /* A fill also covers the words that happened to hold that byte before. */
    size_t start = MIN(first, first_word_behind_links(change));
    uint8_t fill = (uint8_t)change->now[start];
    for (size_t word = start; word < change_word_count(change); word++) {
        /* The next page may have gone back to the kernel since. */
        if (!change->now[word] && !are_in_one_page(change, word, start))
            break;
        if (change_is_filled_with(change, word, fill))
            continue;
        bool is_written_over_fill =
            word > start && judgement->overwrites_fill && judgement->overwrites_fill(exam, change, word);
        if (!is_written_over_fill)
            return false;
    }
    return true;
}

static const char *find_fill_rule(const struct heap_exam *exam, const struct freed_change *change,
                                  size_t first)
{
    if (is_page_zeroed(change, first))
        return "zeroed-page";
    return has_fill_pattern(exam, change, first) ? "fill-pattern" : NULL;
}

static const char *find_change_rule(const struct suspect_change *suspect)
{
    for (const struct change_rule *rule = suspect->change->kind->judgement.change_rules; rule->name; rule++)
        if (rule->explains(suspect))
            return rule->name;
    return NULL;
}

static enum link_state check_link(const struct heap_exam *exam, const struct freed_change *change)
{
    const struct allocator_judgement *judgement = &change->kind->judgement;
    /* While the block is free, an unchanged first word may only mean that it has been merged into another. */
    bool is_untouched = change->now[0] == change->copy[0] && !change->is_reused;
    if (!judgement->check_link || is_untouched)
        return LINK_SOUND;
    return judgement->check_link(exam, change);
}

static uint64_t first_changed_byte(const struct freed_change *change, size_t word)
{
    uint64_t difference = change_difference(change, word);
    assert(difference);
    return change_word_address(change, word) + (uint64_t)__builtin_ctzll(difference) / 8;
}

/* For a change in a block that no later block has had. Returns the name of what keeps that from being proof,
 * or NULL. Vouching goes last, because it may have to ask the process. */
static const char *find_lack_of_proof(const struct suspect_change *suspect)
{
    const struct freed_change *change = suspect->change;
    if (change_was_free_at(change, suspect->exam->process->unseen.taken_after))
        return "control-call";
    const char *rule = find_change_rule(suspect);
    if (rule)
        return rule;
    return vouching_holds(suspect->exam, change->block->allocator, "a freed block") ? NULL
                                                                                    : "not-vouched-for";
}

struct change_verdict freed_bytes_judge(const struct heap_exam *exam, const struct freed_change *change,
                                        uint64_t *searched)
{
    const struct block *block = change->block;
    assert(block->is_freed && change->size <= HW_COPIED_BYTES);
    if (!allocator_judges_freed_blocks(change->kind))
        return innocent("unknown-layout");
    const struct lifetime *lifetime = heap_find_lifetime(exam->history, block->lifetime);
    bool may_be_live = block->is_unsure || heap_may_have_reused(&exam->space->heap, block);
    if (!lifetime || !change->size || may_be_live)
        return innocent("unknown-history");

    /* The bytes come first, since most changes end here. `byte_rule` is NULL if the list does not use them.
     */
    const char *byte_rule = NULL;
    size_t first = 0;
    enum link_state link = check_link(exam, change);
    if (link != LINK_CORRUPT) {
        first = find_unexplained_word(exam, change, &byte_rule);
        if (first != NO_WORD)
            byte_rule = find_fill_rule(exam, change, first);
    }
    if (byte_rule && link == LINK_SOUND)
        return innocent(byte_rule);

    struct neighbour_blocks neighbours = neighbour_blocks_survey(exam, change, lifetime, searched);
    /* A page that has served another class in between has got new links, so only a block that had this very
     * memory can explain an odd one. */
    bool is_only_link_in_question = link == LINK_ODD && change->is_reused && !neighbours.has_overlapped;
    if (neighbours.may_have_overlapped && is_only_link_in_question)
        return (struct change_verdict){
            .address = change->address, .is_unconfirmed = true, .rule = "odd-link"};
    if (neighbours.may_have_overlapped)
        return innocent("later-block");
    struct suspect_change suspect = {
        .exam = exam,
        .change = change,
        .lifetime = lifetime,
        .first_word = first,
        .may_have_changed_class = neighbours.may_have_changed_class,
    };
    const char *lack = byte_rule ? "odd-link" : find_lack_of_proof(&suspect);
    if (!lack && link == LINK_CORRUPT && is_only_link_changed(exam, change) &&
        link_origin_may_be_inherited(exam, lifetime))
        lack = "inherited-link";
    uint64_t stray = link == LINK_SOUND ? first_changed_byte(change, first) : change->address;
    if (!lack)
        return (struct change_verdict){.address = stray};
    if (!change->is_reused)
        return innocent(lack);
    if (link != LINK_SOUND)
        return (struct change_verdict){.address = stray, .is_unconfirmed = true, .rule = lack};
    return (struct change_verdict){.unproven_address = stray, .rule = lack};
}

/* The block may only have been given a bad link that another block had before it. */
static bool blame_inherited_link(struct heap_exam *exam, const struct freed_change *change)
{
    const struct allocator_blocks *blocks = &change->kind->blocks;
    uint64_t stored = change->now[0];
    if (blocks->decode_link && link_origin_blame_odd_link(exam, blocks->decode_link(stored, change->address)))
        return true;
    return link_origin_blame_odd_link(exam, stored);
}

/* Names the block above as a second suspect, if the stray byte lies just below it. */
static void suspect_upper_neighbour(struct heap_exam *exam, const struct freed_change *change, uint64_t stray)
{
    if (!change->kind->traits.has_boundary_tags || exam->damage.block != change->address)
        return;
    uint64_t next = change->address + allocator_block_stride(change->kind, change->block->size);
    const struct block *upper = next - stray <= UNDERFLOW_REACH ? ledger_find(exam->ledger, next) : NULL;
    if (upper && !upper->is_freed)
        exam->damage.other_block = next;
}

void freed_bytes_blame(struct heap_exam *exam, const struct freed_change *change,
                       struct change_verdict verdict)
{
    assert(verdict.address - change->address < change->size);
    /* The search for a link's origin goes through the whole ledger, and correct programs have many links that
     * are merely odd. So for those it waits until a crash. */
    if (verdict.address == change->address && !verdict.is_unconfirmed && blame_inherited_link(exam, change))
        return;
    struct located_block freed = {change->address, change->block};
    struct located_block lower = find_lower_neighbour(exam, change->address);
    /* A write that has also destroyed the header probably came from below. */
    if (lower.block && !allocator_accepts_header(change->kind, exam->memory, change->address)) {
        uint64_t header = change->address - change->kind->traits.header_size;
        blame_header(exam, header, header, lower, freed);
    } else {
        blame_free_memory(exam, verdict.address, freed,
                          change->is_reused ? EVIDENCE_CHANGED_BY_REUSE : EVIDENCE_CHANGED_BY_END);
    }
    suspect_upper_neighbour(exam, change, verdict.address);
    overflow_start_blame(exam);
}
