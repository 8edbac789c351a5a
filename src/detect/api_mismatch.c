/* api-mismatch: a block goes back to the right allocator, but through the wrong function, as with new[] and
 * delete, or with another size or alignment than it was allocated with. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* An operator new raises a smaller alignment to this before it passes it on. */
#define LEAST_ALIGNMENT 16

static bool is_aligned_api(enum api api)
{
    return api == API_NEW_ALIGNED || api == API_NEW_ARRAY_ALIGNED;
}

/* What an aligned delete was given, or 0 if that is not known. */
static uint64_t stated_alignment(const struct event *release)
{
    uint8_t logarithm = event_alignment_log(release);
    return logarithm ? 1ULL << logarithm : 0;
}

static bool has_wrong_size(const struct event *release, const struct block *block)
{
    /* libstdc++ rounds the size of an aligned new up, so that one cannot be compared. */
    bool is_plain_delete = release->heap.api == API_NEW || release->heap.api == API_NEW_ARRAY;
    if (!is_plain_delete || !(release->flags & FREE_SIZED))
        return false;
    /* It also turns new(0) into malloc(1). */
    return MAX(release->heap.size, 1) != MAX((uint64_t)block->size, 1);
}

/* Either alignment may be 0, for unknown. */
static bool are_different_alignments(uint64_t allocated, uint64_t stated)
{
    return allocated && stated && MAX(allocated, LEAST_ALIGNMENT) != MAX(stated, LEAST_ALIGNMENT);
}

/* Returns whether the release does not fit the allocation, and then fills in how. */
static bool find_fault(const struct heap_history *history, const struct event *release,
                       const struct block *block, struct api_mismatch_facts *facts)
{
    if (block->api != release->heap.api) {
        facts->fault = API_WRONG_FUNCTION;
        return block->api != API_UNKNOWN && release->heap.api != API_UNKNOWN;
    }
    if (is_aligned_api(block->api)) {
        facts->fault = API_WRONG_ALIGNMENT;
        facts->alignment = heap_alignment_of(history, block);
        facts->stated_alignment = stated_alignment(release);
        return are_different_alignments(facts->alignment, facts->stated_alignment);
    }
    facts->fault = API_WRONG_SIZE;
    facts->stated_size = release->heap.size;
    return has_wrong_size(release, block);
}

void detect_api_mismatch(struct analysis *analysis, const struct process *process,
                         const struct event *release, const struct block *block)
{
    struct api_mismatch_facts facts = {.allocated_with = block->api,
                                       .released_with = release->heap.api,
                                       .is_realloc = release->flags & HEAP_REALLOC};
    if (!find_fault(&analysis->model->history, release, block, &facts))
        return;
    /* A program's own new may be inlined where its delete is not, and it then looks like malloc. */
    if (process->space->module_flags & MODULE_REPLACES_NEW)
        return;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_API_MISMATCH, release->stack);
    if (!finding)
        return;
    finding->address = release->heap.address;
    finding->stacks[STACK_MAIN].stack = release->stack;
    finding_set_block(analysis, finding, block);
    finding->facts.api_mismatch = facts;
    finding_publish(analysis, finding, FACTS_API_MISMATCH);
}
