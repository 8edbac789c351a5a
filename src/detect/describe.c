/* Pieces of findings that several detectors need. */
#include "base/text.h"
#include "detect/detector.h"

void finding_describe_block(const struct analysis *analysis, struct finding *finding,
                            const struct block *block)
{
    finding->allocator = catalog_allocator_name(analysis->catalog, block->allocator);
    if (block->is_partial)
        return;
    finding->size = block->size;
    finding->has_size = true;
    finding_set_stack(finding, STACK_ALLOC, block->stack, "Allocated");

    const struct lifetime *lifetime =
        block->is_freed ? heap_find_lifetime(&analysis->model->history, block->lifetime) : NULL;
    if (lifetime || !block->is_freed)
        finding_set_moment(finding, STACK_ALLOC, block->tid,
                           heap_time_of(lifetime ? lifetime->block.tick : block->tick, finding->time));
}

void finding_describe_access(const struct analysis *analysis, struct finding *finding,
                             struct located_block found, uint64_t address)
{
    const struct block *block = found.block;
    finding->address = found.address;
    finding->offset = (int64_t)(address - found.address);
    finding->has_offset = true;
    finding_describe_block(analysis, finding, block);
    if (!block->is_freed)
        return;
    const struct lifetime *lifetime = heap_find_lifetime(&analysis->model->history, block->lifetime);
    finding_set_stack(finding, STACK_FREE, block->free_stack,
                      finding->kind == FINDING_USE_AFTER_FREE ? "Freed" : "It has since been freed");
    if (lifetime)
        finding_set_moment(finding, STACK_FREE, lifetime->free_tid,
                           heap_time_of(lifetime->free_tick, finding->time));
}

void finding_hint_at_pymalloc(const struct analysis *analysis, const struct process *process,
                              struct finding *finding)
{
    const struct model *model = analysis->model;
    bool may_have_pools = model->session_flags & SESSION_WITHOUT_PROBES;
    vec_each(spot, &model->blind_spots)
        may_have_pools |= strstr(catalog_text(analysis->catalog, *spot), "PYTHONMALLOC") != NULL;
    if (may_have_pools && process->space->module_flags & MODULE_INTERPRETER)
        text_append(&finding->hint, " Python's own pools hide the use of a freed object, as after one "
                                    "Py_DECREF too many: trace it with PYTHONMALLOC=malloc set.");
}

const char *variable_name(struct analysis *analysis, const struct process *process, uint64_t address)
{
    const struct mapping *mapping = space_find_mapping(process->space, address);
    mapping = mapping ? mapping : space_find_unloaded(process->space, address);
    if (!mapping)
        return NULL;
    uint32_t frame =
        catalog_add_frame(analysis->catalog, mapping->module, address - mapping->bias + 1, FRAME_DATA);
    size_t count;
    const struct symbol *symbol = catalog_symbols(analysis->catalog, frame, &count);
    return count && symbol->function ? catalog_text(analysis->catalog, symbol->function) : NULL;
}

char *initializer_describe(struct analysis *analysis, const struct process *process,
                           const struct initializer *initializer)
{
    struct catalog *catalog = analysis->catalog;
    if (initializer->kind == INIT_CONSTRUCTOR)
        return must_format("the constructors of %s", initializer->module
                                                         ? catalog_module_name(catalog, initializer->module)
                                                         : "a library");
    const char *place = stack_culprit(catalog, initializer->stack);
    const char *variable = variable_name(analysis, process, initializer->word);
    if (initializer->kind == INIT_ONCE && variable)
        return must_format("the once routine of `%s` in %s", variable, place);
    return must_format("a %s in %s", init_kind_name(initializer->kind), place);
}
