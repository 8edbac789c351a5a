#include "base/number_index.h"

#define LEAST_SIZE 256
/* Numbers may grow faster than the count does, so the mask leaves room for this many times the latest. */
#define NUMBER_HEADROOM 8

/* Returns the smallest mask of low bits that holds the number, or all 32 bits if none does. */
static uint32_t mask_for(uint64_t number)
{
    uint64_t mask = UINT64_MAX >> __builtin_clzll(number);
    return (uint32_t)MIN(mask, UINT32_MAX);
}

void number_index_renew(struct number_index *index, size_t number)
{
    size_t size = MAX(index->size, LEAST_SIZE);
    if (index->size > 0 && number_index_is_full(index))
        size *= 2;
    free(index->slots);
    *index = (struct number_index){.slots = must_alloc(size * sizeof(*index->slots)),
                                   .size = size,
                                   .number_mask = mask_for(NUMBER_HEADROOM * MAX(number, LEAST_SIZE))};
}

void number_index_free(struct number_index *index)
{
    free(index->slots);
    *index = (struct number_index){0};
}
