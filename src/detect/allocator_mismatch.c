/* allocator-mismatch: one allocator's block given to another. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "detect/detector.h"

static const struct mapping *find_newcomer(const struct space *space, uint32_t owner, uint32_t receiver)
{
    const struct mapping *first = space_find_allocator(space, owner),
                         *second = space_find_allocator(space, receiver);
    if (first && first->load_stack && (!second || !second->load_stack || first->order > second->order))
        return first;
    return second && second->load_stack ? second : NULL;
}

static void add_cause(struct analysis *analysis, const struct process *process, struct finding *finding,
                      uint32_t owner, uint32_t receiver)
{
    const struct catalog *catalog = analysis->catalog;
    const struct mapping *newcomer = find_newcomer(process->space, owner, receiver);
    if (!newcomer) {
        finding->hint =
            must_format("Both allocators were there from the start, and modules are bound to different "
                        "ones: look for RTLD_DEEPBIND, -Bsymbolic, or a set of replaced operators that "
                        "lacks a member. `heapwarden doctor PID` lists the bindings.");
        return;
    }
    const char *name = catalog_allocator_name(catalog, newcomer->allocator);
    const char *loaded = catalog_module_name(catalog, newcomer->first_of_load);
    finding->library = catalog_module_path(catalog, newcomer->first_of_load);
    text_append(&finding->message, "; %s came in when %s was loaded", name, loaded);
    finding_set_stack(finding, STACK_LOAD, newcomer->load_stack, "%s was loaded", loaded);
    if (catalog_module(catalog, newcomer->module)->flags & MODULE_ALLOCATOR)
        finding->hint = must_format("An allocator that is loaded late replaces malloc and new for only some "
                                    "libraries. Start the program with LD_PRELOAD=%s, or do without it.",
                                    catalog_module_path(catalog, newcomer->module));
    else
        finding->hint =
            must_format("%s has an allocator of its own. Let each block be freed by the module that "
                        "allocated it.",
                        catalog_module_name(catalog, newcomer->module));
}

/* Two copies of one allocator need their files to tell them apart. */
static char *full_name(const struct catalog *catalog, uint32_t allocator, bool with_module)
{
    const char *name = catalog_allocator_name(catalog, allocator);
    if (!with_module)
        return must_copy(name);
    return must_format("the %s in %s", name,
                       catalog_module_name(catalog, catalog->allocators.items[allocator].module));
}

void report_allocator_mismatch(struct analysis *analysis, const struct process *process,
                               const struct event *event, const struct block *block, uint32_t owner)
{
    struct catalog *catalog = analysis->catalog;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_ALLOCATOR_MISMATCH, event->stack);
    if (!finding)
        return;
    finding->address = event->heap.address;
    finding->allocator = catalog_allocator_name(catalog, owner);
    finding->freed_by = catalog_allocator_name(catalog, event->heap.allocator);
    finding_set_stack(finding, STACK_MAIN, event->stack, "Given to %s", finding->freed_by);

    bool are_namesakes = !strcmp(finding->allocator, finding->freed_by);
    char *from = full_name(catalog, owner, are_namesakes),
         *to = full_name(catalog, event->heap.allocator, are_namesakes);
    const char *culprit = stack_culprit(catalog, event->stack);
    if (block) {
        finding_describe_block(analysis, finding, block);
        finding_set_stack(finding, STACK_ALLOC, block->stack, "Allocated from %s", finding->allocator);
        finding->message =
            must_format("%s gives %s a %" PRIu64 "-byte block from %s", culprit, to, finding->size, from);
    } else {
        finding->message = must_format("%s gives %s a block from before tracing began, most likely from %s",
                                       culprit, to, from);
    }
    add_cause(analysis, process, finding, owner, event->heap.allocator);
    finding_publish(analysis, finding);
    free(from);
    free(to);
}
