/* jemalloc's mallctl, which reads or sets a "control" by its name, or by a list of numbers that stands for
 * the name. We call it in a replica to learn the settings, and judge the calls that the program makes.
 *
 * These are hooks of struct allocator_judgement. */
#pragma once

#include "allocators/allocator.h"

const char *jemalloc_find_doubt(struct allocator_inquiry *inquiry);
enum control_effect jemalloc_control_effect(const char *function, const struct hw_control_call *call);
