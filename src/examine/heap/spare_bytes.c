#include "examine/heap/spare_bytes.h"

#include <limits.h>

#include "allocators/spare.h"
#include "examine/heap/blame.h"
#include "examine/heap/overflow_start.h"
#include "examine/heap/vouching.h"

/* A write before a block's start seldom reaches further back. */
#define UNDERFLOW_REACH 16
/* Through how many blocks an overflow is followed back to its start. */
#define MOST_BLOCKS_OVERRUN 64
/* Smaller blocks often share their last page with the next one. */
#define LEAST_BLOCK_WITH_OWN_PAGES (16 << 10)
/* A copy of the heap takes less than this, even if its thread has to wait for a processor. */
#define LONGEST_COPY (2 * SECOND)

/* The watched bytes of one block, some of which have changed. */
struct spare_change {
    struct located_block owner;
    const struct allocator_kind *kind;
    struct hw_spare then;
    uint64_t now;
    uint64_t difference; /* as hw_spare_difference() gives it */
    uint64_t count;      /* of the bytes that are still in question */
};

static uint64_t read_note(const struct heap_exam *exam, uint64_t address)
{
    uint64_t key = hw_block_key(exam->memory->pid, address);
    uint64_t note = *(const volatile __u64 *)&exam->copies->notes[hw_note_index(key)];
    return hw_note_belongs_to(note, key) ? note : 0;
}

bool block_is_still_live(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t note = exam->copies ? read_note(exam, address) : 0;
    return note && !(note & HW_NOTE_COPIED) && (note & HW_NOTE_SIZE) == hw_size_for_note(block->size);
}

/* BPF's spare for the block that is live at this address. Its seal is 0 if there is none. */
static struct hw_spare read_spare(const struct heap_exam *exam, uint64_t address)
{
    if (!exam->copies || !hw_note_has_spare_bytes(read_note(exam, address)))
        return (struct hw_spare){0};
    uint32_t pid = exam->memory->pid;
    const volatile struct hw_spare *shared =
        &exam->copies->spares[hw_spare_index(hw_block_key(pid, address))];
    struct hw_spare spare = {.seal = shared->seal, .bytes = shared->bytes};
    return hw_spare_belongs_to(&spare, pid, address) ? spare : (struct hw_spare){0};
}

bool block_still_has_its_size(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    if (!block_is_still_live(exam, address, block))
        return false;
    bool fits_in_note = block->size < HW_NOTE_SIZE;
    return fits_in_note || hw_spare_size(read_spare(exam, address).seal) == block->size;
}

bool block_is_surely_own(const struct heap_exam *exam, const struct block *block)
{
    if (!block || block->is_freed || block->is_partial || block->is_unsure)
        return false;
    bool may_be_freed_unseen = heap_exam_may_be_released(exam, block) ||
                               allocator_set_has(exam->space->heap.unseen.did_anything, block->allocator);
    return block->generation == exam->ledger->generation && !may_be_freed_unseen;
}

/* Fails if nothing has changed, or the ledger does not agree with BPF about the block. */
static bool describe_change(const struct heap_exam *exam, uint64_t address,
                            const struct hw_spare_change *seen, struct spare_change *change)
{
    const struct block *block = ledger_find(exam->ledger, address);
    if (!block_is_surely_own(exam, block))
        return false;
    *change = (struct spare_change){
        .owner = {address, block},
        .kind = heap_exam_kind_of(exam, block),
        .then = seen->then,
        .now = seen->now,
        .difference = hw_spare_difference(&seen->then, seen->now),
        .count = hw_spare_count(seen->then.seal),
    };
    /* The rules differ if malloc hooks have passed the call on to another allocator. */
    return change->difference && block->size == hw_spare_size(seen->then.seal) &&
           change->kind->traits.spare_rule == hw_spare_rule(seen->then.seal);
}

/* Fails if BPF has no spare bytes for a live block at this address, or they cannot be read. */
static bool read_both_versions(const struct heap_exam *exam, uint64_t address, struct hw_spare_change *seen)
{
    *seen = (struct hw_spare_change){.then = read_spare(exam, address)};
    uint64_t seal = seen->then.seal;
    if (!seal)
        return false;
    bool is_read = target_read(exam->memory, address + hw_spare_size(seal), &seen->now, hw_spare_count(seal));
    /* Another thread may have freed the block meanwhile, or have asked for its usable size. */
    return is_read && read_spare(exam, address).seal == seal;
}

static bool has_changed_byte(const struct spare_change *change, uint64_t index)
{
    assert(index < change->count);
    return (uint8_t)(change->difference >> (CHAR_BIT * index));
}

/* Leaves only the first `count` bytes in question. */
static void narrow_change(struct spare_change *change, uint64_t count)
{
    change->count = MIN(change->count, count);
    change->difference &= hw_mask_of_bytes(change->count);
}

/* musl's dlsym has no probe, since its symbol has no size. */
static bool is_dlsym_probed(const struct image *image)
{
    vec_each(module, &image->parts)
        vec_each(site, &module->file->binary->sites)
            if (site->site.role == HW_ROLE_LOOKUP && module_file_has_probe(module->file, site))
                return true;
    return false;
}

static bool may_have_looked_up_size_class(const struct heap_exam *exam, uint32_t kind_bit)
{
    const struct symbol_lookups *lookups = &exam->process->lookups;
    return lookups->has_unknown_name || lookups->size_classes & kind_bit ||
           !exam->space->is_seen_from_start || !is_dlsym_probed(exam->image);
}

/* Returns a module that may have asked for the size class of the changed block, or NULL. */
static const struct module_file *find_user_of_size_classes(const struct heap_exam *exam,
                                                           const loaded_vec *modules,
                                                           const struct spare_change *change)
{
    uint32_t kind_bit = 1U << allocator_kind_number(change->kind);
    bool suspects_dlsym = may_have_looked_up_size_class(exam, kind_bit);
    vec_each(module, modules) {
        const struct module_file *file = module->file;
        /* jemalloc itself calls dlsym, to find pthread_create. */
        bool is_allocator = file->allocator == change->owner.block->allocator;
        if (file->binary->size_class_imports & kind_bit ||
            (suspects_dlsym && file->binary->imports_dlsym && !is_allocator))
            return file;
    }
    return NULL;
}

static bool may_know_size_classes(const struct heap_exam *exam, const struct spare_change *change)
{
    if (!change->kind->identity.size_class_functions)
        return false;
    const struct module_file *user = find_user_of_size_classes(exam, &exam->image->parts, change);
    if (!user)
        user = find_user_of_size_classes(exam, &exam->image->unloaded, change);
    if (user)
        emit_blind_spot(
            exam->process->examiner->emitter,
            "%s can ask %s for its size classes, so writes to the padding behind a block are not reported",
            catalog_module_name(exam->catalog, user->id), change->kind->name);
    return user != NULL;
}

static bool answers_size_queries(const struct module_file *file, const struct allocator_kind *kind)
{
    vec_each(site, &file->binary->sites)
        if (site->site.role == HW_ROLE_SIZE_QUERY && site->allocator == kind)
            return true;
    return false;
}

/* Returns a module whose size queries have had no probe at some time since the process's exec, or NULL. */
static const struct module_file *find_unprobed_size_queries(const struct heap_exam *exam,
                                                            const loaded_vec *modules,
                                                            const struct allocator_kind *kind)
{
    vec_each(module, modules) {
        const struct module_file *file = module->file;
        bool has_had_gap =
            file->are_size_queries_suspended || file->size_queries_resumed_at > exam->process->exec_time;
        if (has_had_gap && answers_size_queries(file, kind))
            return file;
    }
    return NULL;
}

static bool may_have_asked_unseen(const struct heap_exam *exam, const struct allocator_kind *kind)
{
    const struct module_file *file = find_unprobed_size_queries(exam, &exam->image->parts, kind);
    if (!file)
        file = find_unprobed_size_queries(exam, &exam->image->unloaded, kind);
    if (file)
        emit_blind_spot(
            exam->process->examiner->emitter,
            "a program has asked %s for usable sizes too often to follow, so writes to the padding "
            "behind a block are not reported in it, or in those that ran beside it",
            catalog_module_name(exam->catalog, file->id));
    return file != NULL;
}

static bool has_had_no_earlier_block(const struct heap_exam *exam, const struct spare_change *change)
{
    const struct heap *heap = &exam->space->heap;
    uint64_t start = end_of(change->owner);
    uint32_t next_older = heap->last_lifetime;
    for (const struct lifetime *past = heap_exam_older_lifetime(exam, NULL); past;
         past = heap_exam_older_lifetime(exam, past)) {
        if (past->address < start + change->count && start < past->address + past->block.size)
            return false;
        next_older = past->previous_in_heap;
    }
    bool has_seen_all_lifetimes = next_older == 0;
    return heap->is_complete && has_seen_all_lifetimes;
}

/* Whether the block's last page can have been absent only for want of any contents. A page that other blocks
 * share is also absent while another thread copies it on a write. */
static bool has_never_lost_page(const struct heap_exam *exam, const struct spare_change *change)
{
    const struct block *block = change->owner.block;
    if (block->size < LEAST_BLOCK_WITH_OWN_PAGES || !exam->space->is_seen_from_start)
        return false;
    const struct examiner *examiner = exam->process->examiner;
    uint64_t allocated_at = heap_time_of(block->tick, examiner->emitter->time);
    if (page_losses_may_have_hidden_page(&examiner->page_losses, allocated_at))
        return false;
    struct area_list areas = target_areas(exam->memory);
    const struct memory_area *area = area_list_find(&areas, end_of(change->owner));
    bool is_private_memory = area && !area->inode && !area->is_shared;
    area_list_free(&areas);
    return is_private_memory;
}

/* BPF takes the bytes of a page that is not resident for zeros. That is wrong for one that was swapped out or
 * being moved, unless nothing has ever been written there. */
static bool are_old_bytes_known(const struct heap_exam *exam, const struct spare_change *change,
                                bool may_read)
{
    if (!(change->then.seal & HW_SPARE_WAS_ABSENT))
        return true;
    return has_had_no_earlier_block(exam, change) || (may_read && has_never_lost_page(exam, change));
}

/* An allocator with size classes may hand out a page that it has given up by MADV_FREE. Until the program
 * writes to that, the kernel can still replace it with zeros. */
static bool may_be_zeroed_by_kernel(const struct heap_exam *exam, const struct spare_change *change)
{
    return !change->now && !change->kind->traits.header_size &&
           page_losses_may_have_zeroed_page(&exam->process->examiner->page_losses);
}

static bool is_allocators_padding(const struct spare_change *change)
{
    uint8_t padding = change->kind->traits.padding_byte;
    return padding && (uint8_t)change->now == padding;
}

/* Narrows the change to the bytes that are proved to be spare. The allocator is asked only if the sure bytes
 * do not decide. */
static void narrow_to_room(const struct heap_exam *exam, struct spare_change *change, bool may_read)
{
    uint64_t size = change->owner.block->size;
    uint64_t proved = hw_sure_spare_bytes(change->kind->traits.spare_rule, size);
    bool has_sure_change = change->difference & hw_mask_of_bytes(proved);
    if (has_sure_change)
        return;
    if (may_read && change->kind->blocks.measure_room) {
        uint64_t room = change->kind->blocks.measure_room(exam, change->owner.address, change->owner.block);
        proved = MAX(room, size) - size;
    }
    narrow_change(change, proved);
}

/* An allocator that follows a damaged link hands out blocks that overlap. What each holds is then no
 * overflow of the other. */
static bool is_in_other_block(const struct heap_exam *exam, const struct spare_change *change)
{
    uint64_t changed = end_of(change->owner) + (uint64_t)__builtin_ctzll(change->difference) / CHAR_BIT;
    const struct block *other = ledger_find_live(exam->ledger, changed).block;
    return block_is_surely_own(exam, other) && other != change->owner.block &&
           other->allocator == change->owner.block->allocator;
}

static bool is_proved(const struct heap_exam *exam, struct spare_change *change, bool may_read)
{
    if (is_allocators_padding(change) || may_have_asked_unseen(exam, change->kind) ||
        may_know_size_classes(exam, change))
        return false;
    if (!are_old_bytes_known(exam, change, may_read) || may_be_zeroed_by_kernel(exam, change))
        return false;
    narrow_to_room(exam, change, may_read);
    if (!change->difference || is_in_other_block(exam, change))
        return false;
    /* A debugging build may keep its own records there. No setting of a running allocator does. */
    return !change->kind->judgement.find_build_doubt ||
           vouching_holds(exam, change->owner.block->allocator, "the padding behind a block");
}

/* An overflow that runs on through other blocks changes their spare bytes too. It began in the lowest of a
 * row of such blocks. */
static struct located_block find_start_of_overflow(const struct heap_exam *exam, struct located_block found)
{
    for (int i = 0; i < MOST_BLOCKS_OVERRUN; i++) {
        struct located_block lower = find_lower_neighbour(exam, found.address);
        struct hw_spare_change seen;
        struct spare_change change;
        if (!lower.block || !read_both_versions(exam, lower.address, &seen) ||
            !describe_change(exam, lower.address, &seen, &change))
            break;
        bool is_overrun = has_changed_byte(&change, 0) && has_changed_byte(&change, change.count - 1);
        if (!is_overrun || change.then.seal & HW_SPARE_WAS_ABSENT)
            break;
        found = lower;
    }
    return found;
}

/* The address of a live block that starts so soon behind the changed byte that a write before its start could
 * have reached it, or 0. */
static uint64_t find_upper_neighbour(const struct heap_exam *exam, uint64_t changed)
{
    for (uint64_t at = hw_round_up(changed + 1, HW_WORD); at <= changed + UNDERFLOW_REACH; at += HW_WORD) {
        const struct block *block = ledger_find(exam->ledger, at);
        if (block && !block->is_freed)
            return at;
    }
    return 0;
}

/* The header behind the block may be damaged too, and the write may then have come from either side. Even
 * where BPF looks at that header, it lets any possible size pass. */
static void blame_header_if_damaged(struct heap_exam *exam, const struct spare_change *change)
{
    const struct allocator_kind *kind = change->kind;
    uint64_t address = find_upper_neighbour(exam, exam->damage.address);
    if (!address)
        return;
    struct located_block upper = {address, ledger_find(exam->ledger, address)};
    uint64_t header = address - kind->traits.header_size;
    struct heap_exam of_upper = *exam;
    if (kind->blocks.check_block(&of_upper, address, upper.block) && of_upper.damage.address == header)
        blame_header(exam, header, header, change->owner, upper);
}

static void blame_change(struct heap_exam *exam, const struct spare_change *change, bool may_read)
{
    uint64_t first_changed = (uint64_t)__builtin_ctzll(change->difference) / CHAR_BIT;
    /* A write that has left the next header alone has ended here. */
    bool is_contained = change->kind->traits.header_size || !has_changed_byte(change, change->count - 1);
    struct damage *damage = &exam->damage;
    *damage = (struct damage){.address = end_of(change->owner) + first_changed,
                              .block = change->owner.address,
                              .cause = CAUSE_OVERFLOW,
                              .evidence = EVIDENCE_SPARE_BYTES,
                              .is_contained = is_contained};
    if (change->kind->traits.header_size) {
        if (may_read)
            blame_header_if_damaged(exam, change);
        return;
    }

    struct located_block start = may_read ? find_start_of_overflow(exam, change->owner) : change->owner;
    if (start.address != change->owner.address) {
        damage->address = end_of(start);
        damage->block = start.address;
        damage->is_contained = false;
        return;
    }
    uint64_t upper = is_contained ? 0 : find_upper_neighbour(exam, damage->address);
    /* An overflow hits the first spare byte first, unless it stores the value that was there. That is common
     * for the zeros in a small number. */
    bool skips_only_zeros = !(change->now & hw_mask_of_bytes(first_changed));
    bool skips_spare_bytes = first_changed >= (skips_only_zeros ? sizeof(uint32_t) : sizeof(uint16_t));
    if (upper && skips_spare_bytes) {
        damage->cause = CAUSE_UNDERFLOW;
        damage->other_block = damage->block;
        damage->block = upper;
    } else {
        damage->other_block = upper;
    }
}

bool spare_bytes_judge(struct heap_exam *exam, uint64_t address, const struct hw_spare_change *seen,
                       bool is_paused)
{
    struct spare_change change;
    if (!describe_change(exam, address, seen, &change) || !is_proved(exam, &change, is_paused))
        return false;
    blame_change(exam, &change, is_paused);
    if (is_paused)
        overflow_start_blame(exam);
    return true;
}

bool spare_bytes_check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    struct hw_spare_change seen;
    if (block->is_freed || !read_both_versions(exam, address, &seen) || seen.now == seen.then.bytes)
        return false;
    /* Such a program may have changed most of its blocks, and a second look at each would be slow. */
    if (may_have_asked_unseen(exam, heap_exam_kind_of(exam, block)))
        return false;
    /* What the target has cached may be from before another thread was given the block. */
    target_close(exam->memory);
    return read_both_versions(exam, address, &seen) && spare_bytes_judge(exam, address, &seen, true);
}

/* Other threads go on while the heap is copied at a fault. The copy may thus be older than a block of theirs,
 * and show what its spare bytes held before it was allocated. */
static bool may_be_newer_than_copy(const struct heap_exam *exam, const struct block *block)
{
    uint64_t now = exam->process->examiner->emitter->time;
    return block->tid != exam->tid && now - heap_time_of(block->tick, now) < LONGEST_COPY;
}

/* A block_visitor that stops at the first damage that is not contained. */
static bool check_until_uncontained(void *context, uint64_t address, const struct block *block)
{
    struct heap_exam *exam = context;
    if (!block->is_freed && may_be_newer_than_copy(exam, block))
        return true;
    if (spare_bytes_check_block(exam, address, block) && !exam->damage.is_contained)
        return false;
    return block->is_freed || heap_exam_has_time(exam);
}

bool spare_bytes_check_all(struct heap_exam *exam)
{
    if (exam->copies)
        ledger_visit_own(exam->ledger, check_until_uncontained, exam);
    return exam->damage.address != 0;
}
