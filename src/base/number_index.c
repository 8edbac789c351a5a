#include "base/number_index.h"

#define LEAST_SIZE 256

void number_index_renew(struct number_index *index, size_t number)
{
    size_t size = MAX(number_index_is_full(index) ? 2 * index->size : index->size, LEAST_SIZE);
    /* Numbers may grow faster than the count does. */
    uint32_t mask = (uint32_t)MIN(UINT32_MAX, UINT64_MAX >> __builtin_clzll(8 * MAX(number, LEAST_SIZE)));
    free(index->slots);
    *index = (struct number_index){must_alloc(size * sizeof(*index->slots)), size, 0, mask};
}

void number_index_free(struct number_index *index)
{
    free(index->slots);
    *index = (struct number_index){0};
}
