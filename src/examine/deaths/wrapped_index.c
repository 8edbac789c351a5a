#include "examine/deaths/wrapped_index.h"

#include "arch/processor.h"

/* An access this little below a block is a plain negative index, whatever the block's size. */
#define UNDERFLOW_REACH 65536

/* Fills in the block or, failing that, the mapping that has the address. Returns whether there is one. */
static bool find_array(const struct wild_access *access, uint64_t address, struct event *wrap)
{
    const struct space *space = access->space;
    *wrap = (struct event){.type = EVENT_WRAPPED_INDEX};
    struct located_block found = {0};
    if (space)
        found = ledger_find_live(&space->heap.ledger, address);
    if (found.block) {
        wrap->wrap.start = found.address;
        wrap->wrap.size = found.block->size;
        wrap->stack = found.block->stack;
        return true;
    }
    wrap->flags = WRAP_IN_MAPPING;
    const struct own_mapping *mapping = space ? own_mappings_find(&space->own_mappings, address, 1) : NULL;
    if (mapping) {
        wrap->wrap.start = mapping->start;
        wrap->wrap.size = mapping->end - mapping->start;
        wrap->stack = mapping->stack;
        return true;
    }
    vec_each(area, &access->areas->areas) {
        if (area->start <= address && address < area->end) {
            wrap->wrap.start = area->start;
            wrap->wrap.size = area->end - area->start;
            return true;
        }
    }
    return false;
}

static bool has_passed_sign_bit(const struct event *array, uint64_t fault, uint64_t base, uint64_t element)
{
    uint64_t meant = fault + element * HW_INDEX_RANGE;
    uint64_t index = (meant - base) / element;
    bool is_far_below = fault < array->wrap.start && array->wrap.start - fault > UNDERFLOW_REACH;
    bool is_negative = index >= HW_INDEX_RANGE / 2 && index < HW_INDEX_RANGE;
    return is_far_below && is_negative && meant - array->wrap.start < array->wrap.size;
}

static bool has_gone_below_zero(uint64_t fault, uint64_t base, uint64_t element)
{
    uint64_t meant = fault - element * HW_INDEX_RANGE;
    return meant < base && base - meant <= HW_PAGE;
}

bool wrapped_index_find(const struct wild_access *access, struct event *wrap)
{
    for (size_t i = 0; i < processor->general_registers; i++) {
        uint64_t base = access->registers[i];
        if (!find_array(access, base, wrap))
            continue;
        for (uint32_t element = 1; element <= HW_LARGEST_ELEMENT; element *= 2) {
            wrap->wrap.element_size = element;
            if (has_passed_sign_bit(wrap, access->address, base, element))
                return true;
            if (has_gone_below_zero(access->address, base, element)) {
                wrap->flags |= WRAP_BELOW_ZERO;
                return true;
            }
        }
    }
    return false;
}
