/* api-mismatch: the right allocator, through the wrong door. */
#include <inttypes.h>

#include "detect/detector.h"

/* libstdc++ turns new(0) into malloc(1), and rounds an aligned size up. */
static bool has_wrong_size(const struct event *event, const struct block *block)
{
    return event->flags & FREE_SIZED && (event->heap.api == API_NEW || event->heap.api == API_NEW_ARRAY) &&
           MAX(event->heap.size, 1) != MAX((uint64_t)block->size, 1);
}

/* Below this, an operator new raises the alignment before it passes it on. */
#define LEAST_ALIGNMENT 16

static bool has_wrong_alignment(const struct event *event, uint64_t alignment)
{
    return event->heap.api >= API_NEW_ALIGNED && alignment && event_alignment_log(event) &&
           MAX(alignment, LEAST_ALIGNMENT) != MAX(1ULL << event_alignment_log(event), LEAST_ALIGNMENT);
}

void detect_api_mismatch(struct analysis *analysis, const struct process *process, const struct event *event,
                         const struct block *block)
{
    uint64_t alignment =
        block->api >= API_NEW_ALIGNED ? heap_alignment_of(&analysis->model->history, block) : 0;
    if (block->api == event->heap.api
            ? !has_wrong_size(event, block) && !has_wrong_alignment(event, alignment)
            : !block->api || !event->heap.api)
        return;
    /* A program's own new may be inlined where its delete is not, so that one looks like malloc. */
    if (process->space->module_flags & MODULE_REPLACES_NEW)
        return;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_API_MISMATCH, event->stack);
    if (!finding)
        return;

    const char *culprit = stack_culprit(analysis->catalog, event->stack);
    const char *made = api_allocation_name(block->api);
    const char *released = event->flags & HEAP_REALLOC ? "realloc" : api_release_name(event->heap.api);
    finding->address = event->heap.address;
    finding_describe_block(analysis, finding, block);
    finding_set_stack(finding, STACK_MAIN, event->stack, "Released with %s", released);
    finding_set_stack(finding, STACK_ALLOC, block->stack, "Allocated with %s", made);
    if (block->api == event->heap.api && alignment) {
        finding->message = must_format("%s deletes a block that is aligned to %" PRIu64
                                       " bytes as if it were aligned to %llu",
                                       culprit, alignment, 1ULL << event_alignment_log(event));
        finding->hint = must_copy(
            "Give delete the alignment that new was given. Allocators find a block's size class by it.");
    } else if (block->api == event->heap.api) {
        finding->message = must_format("%s deletes a %" PRIu64 "-byte block as if it had %" PRIu64 " bytes",
                                       culprit, finding->size, event->heap.size);
        finding->hint =
            must_copy("Delete an object as the type that it was made as, or give its base class a "
                      "virtual destructor. tcmalloc and jemalloc trust this size.");
    } else {
        finding->message = must_format("%s uses %s on a %" PRIu64 "-byte block from %s", culprit, released,
                                       finding->size, made);
        finding->hint =
            must_format("Release a block from %s with %s. The wrong form may work with one allocator "
                        "and corrupt another.",
                        made, api_release_name(block->api));
    }
    finding_publish(analysis, finding);
}
