/* double-free and invalid-free: a free of something that is not a live block. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "detect/detector.h"

static const char *verb(const struct event *event)
{
    return event->flags & HEAP_REALLOC ? "reallocates" : "frees";
}

static struct finding *begin(struct analysis *analysis, struct process *process, enum finding_kind kind,
                             const struct event *event)
{
    process->space->is_heap_broken = true;
    struct finding *finding = finding_begin_at(analysis, process, kind, event->stack);
    if (finding) {
        finding->address = event->heap.address;
        finding_set_stack(finding, STACK_MAIN, event->stack,
                          kind == FINDING_DOUBLE_FREE ? "Freed again" : "Freed");
    }
    return finding;
}

/* The free on record may itself have been the stale one, aimed at the block that was there before. */
static bool add_earlier_lifetime(const struct analysis *analysis, struct finding *finding,
                                 const struct lifetime *lifetime)
{
    const struct lifetime *earlier = heap_find_lifetime(&analysis->model->history, lifetime->block.lifetime);
    if (!earlier || earlier->address != lifetime->address)
        return false;
    finding_set_stack(finding, STACK_EARLIER_FREE, earlier->free_stack,
                      "Before that, the address held a block that was freed");
    finding_set_moment(finding, STACK_EARLIER_FREE, earlier->free_tid,
                       heap_time_of(earlier->free_tick, finding->time));
    finding_set_stack(finding, STACK_EARLIER_ALLOC, earlier->block.stack,
                      "That block, of %" PRIu64 " bytes, was allocated", (uint64_t)earlier->block.size);
    finding_set_moment(finding, STACK_EARLIER_ALLOC, earlier->block.tid,
                       heap_time_of(earlier->block.tick, finding->time));
    return true;
}

static uint32_t module_of_caller(const struct catalog *catalog, uint32_t stack)
{
    return stack_frame(catalog, stack_skip_runtime(catalog, stack))->module;
}

/* Another library may have used the address since the block was freed. The stale pointer is then for the
 * latest block that the freeing module had to do with. */
static const struct lifetime *find_intended_lifetime(const struct analysis *analysis,
                                                     const struct event *event, const struct block *block)
{
    enum {
        MAX_LIFETIMES_BACK = 1024
    };
    uint32_t module = module_of_caller(analysis->catalog, event->stack);
    const struct lifetime *lifetime = heap_find_lifetime(&analysis->model->history, block->lifetime);
    for (int i = 0; i < MAX_LIFETIMES_BACK && lifetime && lifetime->address == event->heap.address &&
                    !lifetime->block.is_partial;
         i++) {
        if (module == module_of_caller(analysis->catalog, lifetime->free_stack) ||
            module == module_of_caller(analysis->catalog, lifetime->block.stack))
            return i ? lifetime : NULL;
        lifetime = heap_find_lifetime(&analysis->model->history, lifetime->block.lifetime);
    }
    return NULL;
}

static void report_double_free(struct analysis *analysis, struct process *process, const struct event *event,
                               const struct block *latest)
{
    struct catalog *catalog = analysis->catalog;
    struct finding *finding = begin(analysis, process, FINDING_DOUBLE_FREE, event);
    if (!finding)
        return;
    const struct lifetime *intended = find_intended_lifetime(analysis, event, latest);
    struct block earlier = intended ? intended->block : *latest;
    const struct block *block = &earlier;
    if (intended) {
        earlier.is_freed = true;
        earlier.free_stack = intended->free_stack;
        earlier.lifetime = intended->number;
    }
    finding_describe_block(analysis, finding, block);
    finding_set_stack(finding, STACK_FREE, block->free_stack, "First freed");
    text_append(&finding->message, "%s %s a ", stack_culprit(catalog, event->stack), verb(event));
    if (finding->has_size)
        text_append(&finding->message, "%" PRIu64 "-byte ", finding->size);
    text_append(&finding->message, "block that %s already freed", stack_culprit(catalog, block->free_stack));
    if (block->is_partial)
        text_append(&finding->message, "; it was allocated before tracing began");

    if (intended)
        text_append(&finding->message, "; %s has used the address since",
                    stack_culprit(catalog, latest->stack));
    text_append(&finding->hint,
                "Give the block one owner, and clear the pointer where it is first freed. After a "
                "realloc, only the pointer that it returned is valid.");
    const struct lifetime *lifetime = heap_find_lifetime(&analysis->model->history, block->lifetime);
    if (lifetime)
        finding_set_moment(finding, STACK_FREE, lifetime->free_tid,
                           heap_time_of(lifetime->free_tick, finding->time));
    if (lifetime && !intended && add_earlier_lifetime(analysis, finding, lifetime))
        text_append(&finding->hint, " The address had an earlier life: if the first free was meant for that "
                                    "block, the stale pointer is there.");
    finding_publish(analysis, finding);
}

static void add_libstdcxx_copies(struct analysis *analysis, const struct process *process,
                                 struct finding *finding, uint32_t owner, uint32_t stack)
{
    const struct catalog *catalog = analysis->catalog;
    if (!(catalog_module(catalog, owner)->flags & MODULE_HAS_LIBSTDCXX))
        return;
    /* The copy that frees is linked into the caller, or is the shared one that the caller uses. */
    uint32_t caller = module_of_caller(catalog, stack), other = 0;
    vec_each(mapping, &process->space->mappings) {
        uint32_t flags = catalog_module(catalog, mapping->module)->flags;
        if (mapping->module != owner && flags & MODULE_HAS_LIBSTDCXX &&
            (mapping->module == caller || (!other && flags & MODULE_CXX_RUNTIME && caller != owner)))
            other = mapping->module;
    }
    if (!other)
        return;
    text_append(&finding->message, "; %s and %s each carry their own libstdc++",
                catalog_module_name(catalog, owner), catalog_module_name(catalog, other));
    finding->hint =
        must_copy("One copy of libstdc++ does not recognize the other's static objects, such as the "
                  "empty string. Link both modules to the shared libstdc++, or pass no C++ objects "
                  "between them.");
}

static void describe_static(struct analysis *analysis, const struct process *process, struct finding *finding,
                            const struct event *event, const struct mapping *mapping)
{
    finding->region = "static";
    finding->library = catalog_module_path(analysis->catalog, mapping->module);
    finding->symbol = variable_name(analysis, process, event->heap.address);
    text_append(&finding->message, "static data of %s", text_basename(finding->library));
    if (finding->symbol)
        text_append(&finding->message, " (`%s`)", finding->symbol);
    else
        text_append(&finding->message, " (at offset 0x%" PRIx64 ")", event->heap.address - mapping->bias);
    add_libstdcxx_copies(analysis, process, finding, mapping->module, event->stack);
    if (!finding->hint)
        finding->hint =
            must_copy("A global or a string literal is not a heap block. Copy it before handing it to "
                      "an owner that frees it.");
}

static void describe_interior(struct analysis *analysis, struct finding *finding, const struct event *event,
                              struct located_block container)
{
    uint64_t distance = event->heap.address - container.address;
    finding->region = "interior";
    finding_describe_block(analysis, finding, container.block);
    text_append(&finding->message, "a pointer %" PRIu64 " byte%s into a %" PRIu64 "-byte block from %s",
                distance, text_plural(distance), finding->size,
                stack_culprit(analysis->catalog, container.block->stack));
    finding->hint =
        must_copy("Free the pointer that the allocator returned, and advance a copy. An array from "
                  "new[] needs delete[], and a base class needs a virtual destructor.");
}

static bool is_on_stack(const struct space *space, const struct event *event)
{
    return event->flags & FREE_ON_STACK ||
           (event->heap.address >= space->main_stack_start && event->heap.address < space->main_stack_end);
}

static void report_invalid_free(struct analysis *analysis, struct process *process, const struct event *event,
                                struct located_block container)
{
    struct finding *finding = begin(analysis, process, FINDING_INVALID_FREE, event);
    if (!finding)
        return;
    const struct mapping *mapping = space_find_mapping(process->space, event->heap.address);
    text_append(&finding->message, "%s %s ", stack_culprit(analysis->catalog, event->stack), verb(event));
    if (event->flags & FREE_UNMAPPED) {
        finding->region = "unmapped";
        text_append(&finding->message, "0x%" PRIx64 ", where nothing is mapped", event->heap.address);
        finding->hint =
            must_copy("The pointer is uninitialized, overwritten, or no pointer at all. If two modules "
                      "share a header-only allocator, build them with the same alignment flags.");
    } else if (is_on_stack(process->space, event)) {
        finding->region = "stack";
        text_append(&finding->message, "an address on a thread's stack");
        finding->hint = must_copy(
            "A local variable is not a heap block. Copy it before handing it to an owner that frees it.");
    } else if (container.block) {
        describe_interior(analysis, finding, event, container);
    } else if (mapping) {
        describe_static(analysis, process, finding, event, mapping);
    } else {
        finding->region = "mapped";
        text_append(&finding->message, "memory that no allocator returned");
        finding->hint =
            must_copy("Give memory back to where it came from: mmap needs munmap, and a pool's block "
                      "needs that pool.");
    }
    finding_publish(analysis, finding);
}

/* An allocator that came in after the attach has shown us all its blocks; it chokes on older ones. */
static uint32_t guess_other_owner(const struct process *process, const struct event *event)
{
    const struct space *space = process->space;
    struct located_block neighbour = ledger_find_before(&space->heap.ledger, event->heap.address, true);
    const struct mapping *own = space_find_allocator(space, event->heap.allocator);
    if (neighbour.block && neighbour.block->allocator == event->heap.allocator)
        return 0;
    if (neighbour.block)
        return neighbour.block->allocator;
    if (own && own->load_stack)
        vec_each(mapping, &space->mappings)
            if (mapping->allocator && !mapping->load_stack)
                return mapping->allocator;
    return 0;
}

/* musl hands out the gaps around data segments, and others can be given a static array to work in. */
static bool is_static_data(struct analysis *analysis, const struct space *space, const struct event *event,
                           bool is_fatal)
{
    const struct mapping *mapping = space_find_mapping(space, event->heap.address);
    const char *allocator = mapping ? catalog_allocator_name(analysis->catalog, event->heap.allocator) : NULL;
    if (!mapping || is_fatal || !strcmp(allocator, "glibc"))
        return mapping;
    analysis_add_blind_spot(analysis,
                            must_format("%s was given static data of %s, which it may have handed out before "
                                        "tracing began; `run` can tell",
                                        allocator, catalog_module_name(analysis->catalog, mapping->module)));
    return false;
}

/* `is_fatal` says that the allocator has confirmed the error, so that weaker evidence will do.
 * Returns whether the free is settled, as right or as wrong. */
static bool judge(struct analysis *analysis, struct process *process, const struct event *event,
                  const struct block *block, bool is_fatal)
{
    const struct space *space = process->space;
    if (!is_fatal && (block && block->is_freed
                          ? heap_may_have_reused(&space->heap, block)
                          : allocator_set_has(space->heap.unseen.did_anything, event->heap.allocator)))
        return block && !block->is_freed && block->allocator == event->heap.allocator;
    if (block) {
        if (block->is_unsure && !is_fatal)
            return !block->is_freed && block->allocator == event->heap.allocator;
        if (block->is_freed) {
            report_double_free(analysis, process, event, block);
        } else if (block->allocator != event->heap.allocator) {
            process->space->is_heap_broken = true;
            report_allocator_mismatch(analysis, process, event, block, block->allocator);
        } else if (!is_fatal) {
            detect_api_mismatch(analysis, process, event, block);
        }
        return true;
    }

    struct located_block container = ledger_find_container(&space->heap.ledger, event->heap.address);
    /* Inside another allocator's block, an unknown pointer may be a nested allocator's from before the
     * attach. */
    bool is_inside =
        container.block && !container.block->is_unsure && container.block->allocator == event->heap.allocator;
    if (is_inside || (container.block && is_fatal) || space->heap.is_complete ||
        event->flags & FREE_UNMAPPED || is_on_stack(space, event) ||
        is_static_data(analysis, space, event, is_fatal)) {
        report_invalid_free(analysis, process, event, container);
        return true;
    }
    uint32_t owner = is_fatal ? guess_other_owner(process, event) : 0;
    if (owner)
        report_allocator_mismatch(analysis, process, event, NULL, owner);
    return owner;
}

void detect_bad_free(struct analysis *analysis, struct process *process, const struct event *event)
{
    const struct block *block = ledger_edit(&process->space->heap.ledger, event->heap.address);
    if (event->flags & FREE_FOREIGN_OK && (!block || block->allocator != event->heap.allocator))
        return;
    if (judge(analysis, process, event, block, false))
        return;
    struct thread *thread = process_thread(process, event->tid);
    thread->unverified_free.release = *event;
    thread->unverified_free.has_block = block;
    if (block)
        thread->unverified_free.block = *block;
}

bool detect_fatal_free(struct analysis *analysis, struct process *process,
                       const struct unverified_free *unverified_free)
{
    return judge(analysis, process, &unverified_free->release,
                 unverified_free->has_block ? &unverified_free->block : NULL, true);
}
