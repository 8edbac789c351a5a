#include "examine/heap/link_origin.h"

#include "examine/heap/blame.h"
#include "examine/heap/broken_link.h"
#include "examine/heap/freed_change.h"
#include "examine/heap/link_log.h"
#include "examine/heap/origin_blame.h"
#include "examine/heap/vouching.h"

/* Each freed block that may hold the link costs a pass through the ledger. */
#define MOST_HOLDERS_TRIED 16
/* Each shared list has the blocks of one run of pages, which is taken to be no longer than this. */
#define SHARED_LIST_REACH (64ULL << 10)

static enum origin_search forget_damage(struct heap_exam *exam, enum origin_search result)
{
    exam->damage = (struct damage){0};
    return result;
}

/* Telling the origin from a block that has inherited its link. */

static bool was_taken_with(const struct heap_exam *exam, struct past_block taken, uint64_t link)
{
    uint64_t logged;
    return link_log_find_link_of_taken(exam, taken, &logged) && logged == link;
}

/* Whether the block may have had the link as it was handed out, without that being among the odd links. */
static bool was_taken_unchecked(const struct heap_exam *exam, struct past_block taken, uint64_t link)
{
    uint64_t logged;
    if (link_log_find_link_of_taken(exam, taken, &logged))
        return logged == link;
    return !taken.previous || was_overwritten_by_call(exam, taken) || word_is_plain_link(link, taken.address);
}

static struct origin origin_before(struct past_block taken, uint32_t moment, uint64_t link)
{
    return (struct origin){.address = taken.address, .freed = taken.previous, .until = moment, .link = link};
}

/* Whether the thread freed another block of the same class between the moment and this free. */
static bool has_free_between(const struct heap_exam *exam, uint32_t moment, const struct lifetime *freed)
{
    const struct lifetime *past = heap_exam_older_lifetime(exam, freed);
    for (; past && counter_is_after(past->allocations_before_free, moment);
         past = heap_exam_older_lifetime(exam, past))
        if (past->free_tid == freed->free_tid &&
            compare_size_classes(heap_exam_kind_of(exam, &freed->block), past->block.size,
                                 freed->block.size) == CLASS_MATCHES)
            return true;
    return false;
}

/* The block that the thread had taken unchecked just before it freed this one, so that this one has got its
 * link. There may be none. `moment` is set to that of its allocation. */
static struct past_block find_giver_of_link(const struct heap_exam *exam, const struct lifetime *heir,
                                            uint64_t link, uint32_t *moment)
{
    struct class_user user = {heap_exam_kind_of(exam, &heir->block), heir->free_tid, heir->block.size};
    *moment = heir->allocations_before_free;
    struct past_block taken = past_block_last_taken(exam, user, moment);
    if (!taken.block || !was_taken_unchecked(exam, taken, link) || has_free_between(exam, *moment, heir))
        return (struct past_block){0};
    return taken;
}

bool link_origin_may_be_inherited(const struct heap_exam *exam, const struct lifetime *holder)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, &holder->block);
    if (!kind || !kind->traits.has_boundary_tags)
        return false;
    uint32_t moment = holder->allocations_before_free;
    struct past_block giver =
        past_block_last_taken(exam, (struct class_user){kind, holder->free_tid, holder->block.size}, &moment);
    if (!giver.block)
        return !heap_exam_has_time(exam);
    if (!was_overwritten_by_call(exam, giver) || has_free_between(exam, moment, holder))
        return false;
    if (!giver.previous)
        return !exam->space->heap.is_complete;
    const struct block *freed = &giver.previous->block;
    return freed->stack != holder->block.stack &&
           compare_size_classes(kind, freed->size, holder->block.size) == CLASS_MATCHES;
}

/* Whether the block starts inside another of its class. The allocator has then followed a bad link to it. */
static bool is_misplaced(const struct heap_exam *exam, struct past_block taken)
{
    struct located_block below = ledger_find_before(exam->ledger, taken.address, /*only_live=*/false);
    return below.block && below.address + below.block->size > taken.address &&
           compare_size_classes(heap_exam_kind_of(exam, taken.block), below.block->size, taken.block->size) ==
               CLASS_MATCHES;
}

/* Blocks side by side that have each inherited the link look like an array that has overflowed. */
static bool is_trail_of_heirs(const struct heap_exam *exam, uint64_t link)
{
    return target_word(exam->memory, exam->damage.block) == link &&
           target_word(exam->memory, exam->damage.address - HW_WORD) != link;
}

/* Whether the blamed block is only one word long, which it may have got as a link. */
static bool may_be_heir_itself(const struct heap_exam *exam, uint64_t link)
{
    const struct damage *damage = &exam->damage;
    return damage->block + HW_WORD == damage->address && ledger_find(exam->ledger, damage->block)->is_freed &&
           target_word(exam->memory, damage->block) == link;
}

/* The damage has been put down to the first known holder. That has inherited the link if the thread had just
 * taken the origin unchecked, so this looks at what it took last. That block may have inherited it in turn.
 */
static enum origin_search rule_out_inheritance(struct heap_exam *exam, const struct lifetime *holder,
                                               uint64_t link)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, &holder->block);
    bool may_inherit = kind && !kind->traits.has_boundary_tags && !kind->traits.frees_to_other_list;
    if (!exam->damage.has_trail && link_origin_may_be_inherited(exam, holder))
        return forget_damage(exam, ORIGIN_UNDECIDED);
    if (!may_inherit)
        return ORIGIN_BLAMED;

    struct damage of_holder = exam->damage;
    const struct lifetime *heir = holder;
    for (int i = 0; heir && i < MOST_HOLDERS_TRIED; i++) {
        uint32_t moment;
        struct past_block giver = find_giver_of_link(exam, heir, link, &moment);
        if (!giver.block)
            break;
        if (is_misplaced(exam, giver))
            return forget_damage(exam, ORIGIN_UNDECIDED);
        of_holder.is_right_after_free = false;
        bool is_blamed = blame_origin(exam, origin_before(giver, moment, link));
        bool has_trail = is_blamed && exam->damage.has_trail;
        if (has_trail && !is_trail_of_heirs(exam, link))
            return may_be_heir_itself(exam, link) ? forget_damage(exam, ORIGIN_UNDECIDED) : ORIGIN_BLAMED;
        /* A block that is new has inherited nothing. */
        if (!giver.previous && was_taken_with(exam, giver, link))
            return is_blamed ? ORIGIN_BLAMED : ORIGIN_UNDECIDED;
        /* Only an overflow can have hit memory that no block has had, and there is no trace of one. But after
         * an attach or lost events, a block may have been there that is not on record. */
        bool is_rival = giver.previous ? giver.previous->block.stack != holder->block.stack
                                       : !exam->space->heap.is_complete;
        if (is_rival && !of_holder.has_trail)
            return forget_damage(exam, ORIGIN_UNDECIDED);
        /* An overflow of random bytes leaves no trace either, so that block is the likeliest second cause. */
        bool may_be_overflow = !giver.previous && exam->damage.cause == CAUSE_OVERFLOW && exam->damage.block;
        if (may_be_overflow && of_holder.cause == CAUSE_WRITE_AFTER_FREE && !exam->damage.lifetime)
            of_holder.other_block = exam->damage.block;
        heir = giver.previous;
    }
    /* A search that has run out of time has found no giver, but there may be one. */
    if (!heap_exam_has_time(exam) && !of_holder.has_trail)
        return forget_damage(exam, ORIGIN_UNDECIDED);
    exam->damage = of_holder;
    return ORIGIN_BLAMED;
}

/* Holders that BPF has seen. */

static size_t oldest_odd_link(const struct odd_links *odd)
{
    return odd->count - MIN(odd->count, ODD_LINKS_KEPT);
}

/* It is not on record which allocator had the block, so each one's encoding is tried. */
static bool leads_to(const struct odd_link *holder, uint64_t link)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.decode_link && (*kind)->blocks.decode_link(holder->stored, holder->block) == link)
            return true;
    return holder->stored == link;
}

static const struct odd_link *find_first_odd_link(const struct heap_exam *exam, uint64_t link)
{
    const struct odd_links *odd = exam->odd_links;
    if (!odd || !link)
        return NULL;
    for (size_t i = oldest_odd_link(odd); i < odd->count; i++)
        if (leads_to(&odd->latest[i % ODD_LINKS_KEPT], link))
            return &odd->latest[i % ODD_LINKS_KEPT];
    return NULL;
}

static enum origin_search blame_odd_link(struct heap_exam *exam, const struct odd_link *holder)
{
    struct damage *damage = &exam->damage;
    *damage = (struct damage){.address = holder->block,
                              .block = holder->block,
                              .other_block = holder->other_block,
                              .lifetime = holder->lifetime,
                              .cause = CAUSE_WRITE_AFTER_FREE,
                              .evidence = EVIDENCE_FREE_LIST};
    const struct lifetime *freed = heap_find_lifetime(exam->history, holder->lifetime);
    damage->is_right_after_free = holder->is_right_after_free && !holder->has_trail;
    if (damage->is_right_after_free && holder->overflowed) {
        damage->other_block = holder->overflowed;
    } else if (holder->overflowed) {
        /* Damage that shows at the first call after the free may well be a stale write, whatever it
         * resembles. */
        if (freed && holder->moment - freed->allocations_before_free <= 1)
            damage->other_block = holder->block;
        damage->cause = CAUSE_OVERFLOW;
        damage->block = holder->overflowed;
        damage->has_trail = holder->has_trail;
    }
    if (!settle_cause(exam, (struct origin){holder->block, freed, holder->moment, holder->stored},
                      holder->moment))
        return forget_damage(exam, ORIGIN_UNDECIDED);
    bool is_other_known = damage->other_block && ledger_find(exam->ledger, damage->other_block);
    if (!is_other_known || !can_name_other_block(exam, holder->lifetime, holder->moment))
        damage->other_block = 0;
    return freed ? rule_out_inheritance(exam, freed, holder->stored) : ORIGIN_BLAMED;
}

bool link_origin_blame_odd_link(struct heap_exam *exam, uint64_t link)
{
    const struct odd_link *holder = find_first_odd_link(exam, link);
    return holder && blame_odd_link(exam, holder) == ORIGIN_BLAMED;
}

static bool is_in_copies(const struct target *memory, uint64_t word)
{
    for (size_t i = 0; i < memory->copy_count; i++)
        if (memory->copies[i].address && memmem(memory->copies[i].bytes, HW_CHUNK, &word, sizeof(word)))
            return true;
    return false;
}

bool link_origin_blame_followed_link(struct heap_exam *exam)
{
    const struct odd_links *odd = exam->odd_links;
    size_t count = odd ? MIN(odd->count, ODD_LINKS_KEPT) : 0;
    for (size_t i = 0; i < count; i++) {
        const struct odd_link *holder = &odd->latest[i];
        for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
            if (!(*kind)->blocks.decode_link)
                continue;
            /* A value that could be a pointer may be in memory for other reasons. */
            uint64_t link = (*kind)->blocks.decode_link(holder->stored, holder->block);
            if (link > processor->user_addresses && is_in_copies(exam->memory, link))
                return link_origin_blame_odd_link(exam, link);
        }
    }
    return false;
}

/* A link with only its low bytes overwritten still leads into the heap. The allocator follows it, and crashes
 * later on whatever it finds there. This is the process's first odd link, if it has had no other, or if the
 * allocator has handed out a block where this one leads. */
static const struct odd_link *find_link_into_heap(const struct heap_exam *exam,
                                                  const struct allocator_kind *kind)
{
    const struct odd_links *odd = exam->odd_links;
    if (!odd || !odd->count || odd->count > ODD_LINKS_KEPT)
        return NULL;
    const struct odd_link *first = &odd->latest[0];
    bool was_followed = ledger_find(exam->ledger, first->stored);
    for (size_t i = 1; !was_followed && i < odd->count; i++)
        if (odd->latest[i].stored != first->stored)
            return NULL;
    const struct block *block = ledger_find(exam->ledger, first->block);
    if (heap_exam_kind_of(exam, block) != kind || !heap_exam_can_read(exam, first->stored))
        return NULL;
    return vouching_find_doubt(exam, block->allocator) ? NULL : first;
}

/* Holders that are still free. */

struct holder_search {
    const struct heap_exam *exam;
    const struct allocator_kind *kind;
    size_t tried;
    const struct lifetime *first; /* the one that was freed first */
};

/* A block_visitor. */
static bool keep_first_holder(void *context, uint64_t address, const struct block *block)
{
    struct holder_search *search = context;
    const struct heap_exam *exam = search->exam;
    if (!block->is_freed || address == exam->focus || heap_exam_kind_of(exam, block) != search->kind)
        return true;
    if (target_word(exam->memory, address) != exam->bad_pointer)
        return heap_exam_has_time(exam);
    const struct lifetime *freed = heap_find_lifetime(exam->history, block->lifetime);
    bool is_earlier = freed && (!search->first || counter_is_after(search->first->number, freed->number));
    if (is_earlier && find_freed_block(exam, address).address == address)
        search->first = freed;
    return ++search->tried < MOST_HOLDERS_TRIED;
}

static bool is_freed_elsewhere(const struct lifetime *past)
{
    return past->free_tid != past->block.tid;
}

/* A block that comes back through a list that threads share has its link rewritten on the way. So it can
 * pass a bad link on without ever being seen to hold it. This looks for a block that may have done that: one
 * from another place in the program that was freed earlier. */
static bool has_rival_on_shared_list(const struct heap_exam *exam, const struct lifetime *holder,
                                     bool only_from_elsewhere)
{
    for (const struct lifetime *past = heap_exam_older_lifetime(exam, holder); past;
         past = heap_exam_older_lifetime(exam, past)) {
        if (only_from_elsewhere && !is_freed_elsewhere(past))
            continue;
        bool is_near = past->address + SHARED_LIST_REACH - holder->address < 2 * SHARED_LIST_REACH;
        if (is_near && past->address != holder->address && past->block.stack != holder->block.stack &&
            compare_size_classes(heap_exam_kind_of(exam, &holder->block), past->block.size,
                                 holder->block.size) != CLASS_DIFFERS)
            return true;
    }
    return false;
}

static struct origin origin_after(const struct heap_exam *exam, const struct lifetime *freed)
{
    return (struct origin){
        .address = freed->address, .freed = freed, .until = moment_now(exam), .link = exam->bad_pointer};
}

static enum origin_search blame_free_holder(struct heap_exam *exam, const struct lifetime *holder)
{
    if (!blame_origin(exam, origin_after(exam, holder)))
        return ORIGIN_UNDECIDED;
    /* A free works on the thread's own lists, but an allocation may have been walking a shared one. */
    bool may_inherit = !heap_exam_kind_of(exam, &holder->block)->traits.frees_to_other_list;
    bool may_be_on_shared_list = may_inherit && !exam->focus && !exam->damage.has_trail;
    /* A block that its own thread has freed mostly stays in that thread's cache. */
    if (may_be_on_shared_list && has_rival_on_shared_list(exam, holder, is_freed_elsewhere(holder)))
        return forget_damage(exam, ORIGIN_UNDECIDED);
    return rule_out_inheritance(exam, holder, exam->bad_pointer);
}

/* Origins that were never seen with the link. */

static bool is_still_free(const struct heap_exam *exam, const struct lifetime *freed)
{
    const struct block *latest = ledger_find(exam->ledger, freed->address);
    return latest && latest->is_freed && latest->lifetime == freed->number;
}

/* Whether the thread has freed a block of the class since the moment. If that does not hold the link now,
 * tcmalloc has trimmed the list, which rewrites links. The origin may be any of the blocks that have gone. */
static bool has_freed_since(const struct heap_exam *exam, struct class_user user, uint32_t moment)
{
    const struct lifetime *past = heap_exam_older_lifetime(exam, NULL);
    for (; past && counter_is_after(past->allocations_before_free, moment);
         past = heap_exam_older_lifetime(exam, past))
        if (past->free_tid == user.tid && past->address != exam->focus &&
            compare_size_classes(user.kind, past->block.size, user.size) != CLASS_DIFFERS)
            return true;
    return false;
}

/* Whether the address lies among blocks, and not in the allocator's own records. */
static bool is_among_blocks(const struct heap_exam *exam, const struct allocator_kind *kind, uint64_t address)
{
    uint64_t page = address / HW_PAGE * HW_PAGE;
    struct located_block near = ledger_find_before(exam->ledger, page + HW_PAGE, /*only_live=*/false);
    return heap_exam_kind_of(exam, near.block) == kind && near.address + near.block->size > page;
}

/* The allocator has loaded the bad link from a free block that it has never handed out. */
static bool blame_new_holder(struct heap_exam *exam)
{
    uint64_t address = exam->bad_pointer_source;
    if (ledger_find(exam->ledger, address) || ledger_is_live_at(exam->ledger, address))
        return false;
    return blame_origin(
        exam, (struct origin){.address = address, .until = moment_now(exam), .link = exam->bad_pointer});
}

/* If the bad link is the head of a list, the origin is the last block that was taken from that. */
static bool blame_last_taken(struct heap_exam *exam, const struct allocator_kind *kind)
{
    /* A probe in the middle of malloc may have reported the bad link itself as the call's result. */
    const struct block *of_call = ledger_find(exam->ledger, exam->focus ? exam->focus : exam->bad_pointer);
    struct class_user user = {kind, exam->tid, of_call ? of_call->size : exam->wanted_size};
    if (!user.size)
        return false;
    uint32_t moment = moment_now(exam);
    struct past_block taken = past_block_last_taken(exam, user, &moment);
    if (!taken.block || vouching_find_doubt(exam, taken.block->allocator))
        return false;
    bool may_be_trimmed = !kind->traits.frees_to_other_list && has_freed_since(exam, user, moment);
    if (may_be_trimmed || !was_taken_unchecked(exam, taken, exam->bad_pointer))
        return false;
    if (!blame_origin(exam, origin_before(taken, moment, exam->bad_pointer)))
        return false;
    return !taken.previous || rule_out_inheritance(exam, taken.previous, exam->bad_pointer) == ORIGIN_BLAMED;
}

/* The only block of this thread's that another has ever freed, or NULL. */
static const struct lifetime *find_only_free_elsewhere(const struct heap_exam *exam,
                                                       const struct allocator_kind *kind)
{
    const struct lifetime *found = NULL;
    uint32_t next_older = 0;
    for (const struct lifetime *past = heap_exam_older_lifetime(exam, NULL); past;
         past = heap_exam_older_lifetime(exam, past)) {
        next_older = past->previous_in_heap;
        bool is_own_block = past->block.tid == exam->tid && heap_exam_kind_of(exam, &past->block) == kind;
        if (!is_own_block || past->free_tid == exam->tid)
            continue;
        if (found)
            return NULL;
        found = past;
    }
    bool has_seen_all_frees = !next_older && exam->space->heap.is_complete;
    return has_seen_all_frees ? found : NULL;
}

/* The allocator has faulted in a walk along a list, but no block leads to the bad link any more. Only the
 * list of blocks from other threads is taken apart as it is walked. */
static bool blame_block_from_other_thread(struct heap_exam *exam, const struct allocator_kind *kind)
{
    if (!kind->traits.frees_to_other_list || exam->focus)
        return false;
    const struct lifetime *freed = find_only_free_elsewhere(exam, kind);
    if (!freed || !is_still_free(exam, freed))
        return false;
    return !vouching_find_doubt(exam, freed->block.allocator) &&
           blame_origin(exam, origin_after(exam, freed));
}

/* A thread that frees a block and then ends makes no next call, at which BPF would see a bad link. That block
 * goes to a shared list, and can pass its link on to one that BPF does see. */
static enum origin_search blame_seen_holder(struct heap_exam *exam, const struct odd_link *seen)
{
    enum origin_search result = blame_odd_link(exam, seen);
    const struct lifetime *holder = heap_find_lifetime(exam->history, seen->lifetime);
    bool is_in_shared_list = !exam->focus && !exam->bad_pointer_source;
    bool is_first_holder = exam->damage.has_trail || exam->damage.is_right_after_free;
    if (result != ORIGIN_BLAMED || !holder || !is_in_shared_list || is_first_holder)
        return result;
    bool may_inherit = !heap_exam_kind_of(exam, &holder->block)->traits.frees_to_other_list;
    return may_inherit && has_rival_on_shared_list(exam, holder, true) ? forget_damage(exam, ORIGIN_UNDECIDED)
                                                                       : result;
}

static enum origin_search search_for_bad_pointer(struct heap_exam *exam, const struct allocator_kind *kind)
{
    const struct odd_link *seen = find_first_odd_link(exam, exam->bad_pointer);
    if (seen)
        return blame_seen_holder(exam, seen);
    struct holder_search search = {.exam = exam, .kind = kind};
    ledger_visit_in_order(exam->ledger, keep_first_holder, &search);
    if (search.first)
        return blame_free_holder(exam, search.first);
    /* Without all of the memory, a holder may have been missed. */
    if (!exam->memory->is_whole)
        return ORIGIN_NOT_FOUND;
    bool is_blamed;
    if (!exam->bad_pointer_source)
        is_blamed = blame_block_from_other_thread(exam, kind);
    else if (is_among_blocks(exam, kind, exam->bad_pointer_source))
        is_blamed = blame_new_holder(exam);
    else
        is_blamed = blame_last_taken(exam, kind);
    return is_blamed ? ORIGIN_BLAMED : ORIGIN_NOT_FOUND;
}

/* For a block that is proved not to have got its link from the allocator. */
static enum origin_search blame_broken_link(struct heap_exam *exam, const struct lifetime *holder,
                                            uint64_t stored)
{
    const struct odd_link *seen = find_first_odd_link(exam, stored);
    if (seen && seen->lifetime == holder->number)
        return blame_odd_link(exam, seen);
    exam->damage = (struct damage){.address = holder->address,
                                   .block = holder->address,
                                   .lifetime = holder->number,
                                   .cause = CAUSE_WRITE_AFTER_FREE,
                                   .evidence = EVIDENCE_FREE_LIST,
                                   .is_right_after_free = true};
    uint32_t moment = holder->allocations_before_free;
    struct past_block lower =
        find_lower_at_the_time(exam, (struct origin){holder->address, holder, moment, stored});
    if (lower.block && past_block_is_latest(exam, lower))
        exam->damage.other_block = lower.address;
    return ORIGIN_BLAMED;
}

enum origin_search link_origin_search(struct heap_exam *exam, const struct allocator_kind *kind)
{
    assert(exam->is_in_allocator && kind->traits.link_size);
    uint64_t stored;
    const struct lifetime *broken = broken_link_find(exam, kind, &stored);
    if (broken && !vouching_find_doubt(exam, broken->block.allocator))
        return blame_broken_link(exam, broken, stored);
    const struct odd_link *followed = find_link_into_heap(exam, kind);
    if (followed)
        return blame_odd_link(exam, followed);
    return exam->bad_pointer ? search_for_bad_pointer(exam, kind) : ORIGIN_NOT_FOUND;
}
