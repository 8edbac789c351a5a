/* allocator-mismatch: one allocator's block is given to another. `bad_free.c` decides that it was. This file
 * adds how the process came to have two allocators. */
#include "detect/common_facts.h"
#include "detect/detector.h"

static bool was_loaded_by_dlopen(const struct mapping *image)
{
    return image && image->load_stack;
}

/* The image of whichever allocator a dlopen brought in last, or NULL if both were there from the start. */
static const struct mapping *find_late_allocator(const struct space *space, uint32_t owner, uint32_t receiver)
{
    const struct mapping *owners_image = space_find_allocator(space, owner);
    const struct mapping *receivers_image = space_find_allocator(space, receiver);
    if (!was_loaded_by_dlopen(owners_image))
        return was_loaded_by_dlopen(receivers_image) ? receivers_image : NULL;
    if (!was_loaded_by_dlopen(receivers_image))
        return owners_image;
    return owners_image->order > receivers_image->order ? owners_image : receivers_image;
}

void report_allocator_mismatch(struct analysis *analysis, const struct process *process,
                               const struct event *release, const struct block *block, uint32_t owner)
{
    struct finding *finding = finding_begin_at(analysis, process, FINDING_ALLOCATOR_MISMATCH, release->stack);
    if (!finding)
        return;
    finding->address = release->heap.address;
    finding->allocator = owner;
    finding->freed_by = release->heap.allocator;
    finding->stacks[STACK_MAIN].stack = release->stack;
    if (block)
        finding_set_block(analysis, finding, block);

    struct allocator_mismatch_facts *facts = &finding->facts.allocator_mismatch;
    facts->is_owner_guessed = !block;
    const struct mapping *late = find_late_allocator(process->space, owner, release->heap.allocator);
    if (late) {
        facts->late_allocator = late->allocator;
        facts->late_module = late->module;
        finding->library = late->first_of_load;
        finding->stacks[STACK_LOAD].stack = late->load_stack;
    }
    finding_publish(analysis, finding, FACTS_ALLOCATOR_MISMATCH);
}
