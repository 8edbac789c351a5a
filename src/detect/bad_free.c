/* double-free and invalid-free: a free of something that is not a live block.
 *
 * Every free is judged here, and is passed on if it may be an allocator-mismatch or an api-mismatch. The
 * ledger may have gaps, after a late attach, a loss of events or a call that we cannot follow. A free that it
 * cannot decide is *unverified*: nothing is reported, but the thread keeps it. If the allocator then dies in
 * that free, it is judged again as *fatal*, and weaker evidence will do. */
#include "allocators/allocator.h"
#include "detect/common_facts.h"
#include "detect/detector.h"

/* Bounds the search among the blocks that one address has held. */
#define MAX_LIFETIMES_SEARCHED 1024

/* One free that is being judged. */
struct free_check {
    struct analysis *analysis;
    struct process *process;
    const struct event *release;
    bool is_fatal; /* the allocator has died in it */
};

/* Marks the heap as broken even if the finding is a repeat, for which it returns NULL. */
static struct finding *begin_bad_free(const struct free_check *check, enum finding_kind kind)
{
    const struct event *release = check->release;
    check->process->space->is_heap_broken = true;
    struct finding *finding = finding_begin_at(check->analysis, check->process, kind, release->stack);
    if (finding) {
        finding->address = release->heap.address;
        finding->stacks[STACK_MAIN].stack = release->stack;
    }
    return finding;
}

/* The free on record may itself have been the stale one, meant for the block that had the address before. So
 * that block is shown too, if the history still has it. */
static void add_earlier_block(const struct heap_history *history, struct finding *finding,
                              const struct block *freed)
{
    const struct lifetime *lifetime = heap_find_lifetime(history, freed->lifetime);
    if (!lifetime)
        return;
    const struct lifetime *earlier = heap_find_lifetime(history, lifetime->block.lifetime);
    if (!earlier || earlier->address != lifetime->address)
        return;
    finding->facts.double_free.has_earlier_block = true;
    finding->facts.double_free.earlier_size = earlier->block.size;
    finding->stacks[STACK_EARLIER_FREE] = (struct finding_stack){
        earlier->free_stack, earlier->free_tid, heap_time_of(earlier->free_tick, finding->time)};
    finding->stacks[STACK_EARLIER_ALLOC] = (struct finding_stack){
        earlier->block.stack, earlier->block.tid, heap_time_of(earlier->block.tick, finding->time)};
}

/* Another library may have used the address between the two frees. The stale pointer is then for the latest
 * block that the freeing module allocated or freed. Returns that block's lifetime, or NULL if it is simply
 * the latest at the address or cannot be found. */
static const struct lifetime *find_intended_lifetime(const struct free_check *check,
                                                     const struct block *latest)
{
    const struct catalog *catalog = check->analysis->catalog;
    const struct heap_history *history = &check->analysis->model->history;
    uint32_t module = calling_module(catalog, check->release->stack);
    const struct lifetime *lifetime = heap_find_lifetime(history, latest->lifetime);
    for (int age = 0; lifetime && age < MAX_LIFETIMES_SEARCHED; age++) {
        if (lifetime->address != check->release->heap.address || lifetime->block.is_partial)
            return NULL;
        if (module == calling_module(catalog, lifetime->free_stack) ||
            module == calling_module(catalog, lifetime->block.stack))
            return age > 0 ? lifetime : NULL;
        lifetime = heap_find_lifetime(history, lifetime->block.lifetime);
    }
    return NULL;
}

/* `latest` is the freed block that the ledger has at the address. */
static void report_double_free(const struct free_check *check, const struct block *latest)
{
    struct analysis *analysis = check->analysis;
    struct finding *finding = begin_bad_free(check, FINDING_DOUBLE_FREE);
    if (!finding)
        return;
    struct double_free_facts *facts = &finding->facts.double_free;
    facts->is_realloc = check->release->flags & HEAP_REALLOC;

    struct block block = *latest;
    const struct lifetime *intended = find_intended_lifetime(check, latest);
    if (intended) {
        block = freed_block_of(intended);
        facts->was_address_reused = true;
        facts->later_allocation = latest->stack;
    } else {
        add_earlier_block(&analysis->model->history, finding, latest);
    }
    finding_set_block(analysis, finding, &block);
    finding_set_free(analysis, finding, &block);
    finding_publish(analysis, finding, FACTS_DOUBLE_FREE);
}

/* One copy of libstdc++ does not recognize the static objects of another, and frees them. Returns the module
 * with the copy that did so, or 0 if the static data of `owner` was not freed by a second copy. */
static uint32_t find_other_libstdcxx(const struct free_check *check, uint32_t owner)
{
    const struct catalog *catalog = check->analysis->catalog;
    uint32_t caller = calling_module(catalog, check->release->stack);
    if (caller == owner || !(catalog_module(catalog, owner)->flags & MODULE_HAS_LIBSTDCXX))
        return 0;
    /* The copy that frees is linked into the caller, or else it is the shared library. */
    uint32_t shared_copy = 0;
    vec_each(mapping, &check->process->space->mappings) {
        uint32_t flags = catalog_module(catalog, mapping->module)->flags;
        if (mapping->module == owner || !(flags & MODULE_HAS_LIBSTDCXX))
            continue;
        if (mapping->module == caller)
            return caller;
        if (!shared_copy && flags & MODULE_CXX_RUNTIME)
            shared_copy = mapping->module;
    }
    return shared_copy;
}

static bool is_on_stack(const struct free_check *check)
{
    const struct space *space = check->process->space;
    uint64_t address = check->release->heap.address;
    bool is_on_main_stack = address >= space->main_stack_start && address < space->main_stack_end;
    return is_on_main_stack || check->release->flags & FREE_ON_STACK;
}

/* `container` is the live block that the pointer lies inside, if there is one. */
static void report_invalid_free(const struct free_check *check, struct located_block container)
{
    struct analysis *analysis = check->analysis;
    struct finding *finding = begin_bad_free(check, FINDING_INVALID_FREE);
    if (!finding)
        return;
    struct invalid_free_facts *facts = &finding->facts.invalid_free;
    facts->is_realloc = check->release->flags & HEAP_REALLOC;

    uint64_t address = check->release->heap.address;
    const struct mapping *image = space_find_mapping(check->process->space, address);
    if (check->release->flags & FREE_UNMAPPED) {
        facts->place = POINTER_UNMAPPED;
    } else if (is_on_stack(check)) {
        facts->place = POINTER_ON_STACK;
    } else if (container.block) {
        facts->place = POINTER_INSIDE_BLOCK;
        facts->offset = address - container.address;
        finding_set_block(analysis, finding, container.block);
    } else if (image) {
        facts->place = POINTER_IN_STATIC_DATA;
        facts->offset = address - image->bias;
        facts->other_libstdcxx = find_other_libstdcxx(check, image->module);
        finding->library = image->module;
        finding->variable = variable_at(analysis->catalog, check->process, address);
    } else {
        facts->place = POINTER_IN_OTHER_MAPPING;
    }
    finding_publish(analysis, finding, FACTS_INVALID_FREE);
}

/* For a pointer that is not in the ledger and has killed the allocator: another allocator that most likely
 * made it, or 0. */
static uint32_t guess_other_owner(const struct free_check *check)
{
    const struct space *space = check->process->space;
    uint32_t receiver = check->release->heap.allocator;
    struct located_block neighbour =
        ledger_find_before(&space->heap.ledger, check->release->heap.address, /*only_live=*/true);
    if (neighbour.block)
        return neighbour.block->allocator == receiver ? 0 : neighbour.block->allocator;

    /* If we saw the receiver being loaded, we know all its blocks. This one is then from an allocator that
     * was there before. */
    const struct mapping *receivers_image = space_find_allocator(space, receiver);
    if (!receivers_image || !receivers_image->load_stack)
        return 0;
    vec_each(mapping, &space->mappings)
        if (mapping->allocator && !mapping->load_stack)
            return mapping->allocator;
    return 0;
}

/* Whether the pointer is in a module's data and therefore no block. That does not follow for every allocator:
 * musl hands out the gaps around data segments, and others can be given a static array to work in. For those
 * it notes a blind spot. */
static bool check_static_data(const struct free_check *check)
{
    struct catalog *catalog = check->analysis->catalog;
    uint32_t allocator = check->release->heap.allocator;
    const struct mapping *image = space_find_mapping(check->process->space, check->release->heap.address);
    if (!image)
        return false;
    if (check->is_fatal || allocator_kind_of(catalog, allocator)->traits.avoids_static_data)
        return true;
    blind_spots_add(&check->analysis->model->blind_spots,
                    (struct blind_spot){.code = BLIND_SPOT_STATIC_DATA_FREED,
                                        .text = catalog->allocators.items[allocator].name,
                                        .module = image->module});
    return false;
}

/* Whether a pointer that the ledger does not have is certainly no block. */
static bool is_proven_invalid(const struct free_check *check, const struct block *container)
{
    if (check->process->space->heap.is_complete)
        return true;
    if (check->release->flags & FREE_UNMAPPED || is_on_stack(check))
        return true;
    if (container) {
        /* Inside another allocator's block, it may be an old block of an allocator that is nested there. */
        bool is_same_allocator = container->allocator == check->release->heap.allocator;
        if (check->is_fatal || (is_same_allocator && !container->is_unsure))
            return true;
    }
    return check_static_data(check);
}

/* Returns whether the free is decided. */
static bool judge_unknown_pointer(const struct free_check *check)
{
    struct located_block container =
        ledger_find_container(&check->process->space->heap.ledger, check->release->heap.address);
    if (is_proven_invalid(check, container.block)) {
        report_invalid_free(check, container);
        return true;
    }
    uint32_t owner = check->is_fatal ? guess_other_owner(check) : 0;
    if (!owner)
        return false;
    report_allocator_mismatch(check->analysis, check->process, check->release, NULL, owner);
    return true;
}

static void judge_known_block(const struct free_check *check, const struct block *block)
{
    if (block->is_freed) {
        report_double_free(check, block);
    } else if (block->allocator != check->release->heap.allocator) {
        check->process->space->is_heap_broken = true;
        report_allocator_mismatch(check->analysis, check->process, check->release, block, block->allocator);
    } else if (!check->is_fatal) {
        detect_api_mismatch(check->analysis, check->process, check->release, block);
    }
}

/* Whether the ledger may be wrong about the address, because of calls that we saw only in part or not
 * at all. */
static bool is_ledger_in_doubt(const struct heap *heap, const struct event *release,
                               const struct block *block)
{
    if (block && block->is_unsure)
        return true;
    if (block && block->is_freed)
        return heap_may_have_reused(heap, block);
    return allocator_set_has(heap->unseen.did_anything, release->heap.allocator);
}

/* `block` is what the ledger has at the address, or NULL. Returns whether the free is decided, as right or as
 * wrong. */
static bool judge_free(const struct free_check *check, const struct block *block)
{
    if (!check->is_fatal && is_ledger_in_doubt(&check->process->space->heap, check->release, block)) {
        bool looks_right = block && !block->is_freed && block->allocator == check->release->heap.allocator;
        return looks_right;
    }
    if (!block)
        return judge_unknown_pointer(check);
    judge_known_block(check, block);
    return true;
}

void detect_bad_free(struct analysis *analysis, struct process *process, const struct event *release)
{
    /* The model is about to change this block. ledger_edit() leaves its position cached for that. */
    const struct block *block = ledger_edit(&process->space->heap.ledger, release->heap.address);
    bool is_receivers_block = block && block->allocator == release->heap.allocator;
    if (release->flags & FREE_FOREIGN_OK && !is_receivers_block)
        return;
    if (judge_free(&(struct free_check){analysis, process, release, .is_fatal = false}, block))
        return;

    struct unverified_free *unverified = &process_thread(process, release->tid)->unverified_free;
    unverified->release = *release;
    unverified->has_block = block != NULL;
    if (block)
        unverified->block = *block;
}

bool detect_fatal_free(struct analysis *analysis, struct process *process,
                       const struct unverified_free *unverified_free)
{
    struct free_check check = {analysis, process, &unverified_free->release, .is_fatal = true};
    return judge_free(&check, unverified_free->has_block ? &unverified_free->block : NULL);
}
