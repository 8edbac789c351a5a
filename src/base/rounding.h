/* Rounds an address or a size to a multiple of a unit, such as a word or a page. The unit must not be 0. */
#pragma once

#include <stdint.h>

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value / unit * unit;
}

/* This wraps around to a small number if the result does not fit. */
static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return round_down(value + unit - 1, unit);
}
