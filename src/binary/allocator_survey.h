/* Finds the allocators that an ELF file holds, by the identities in their descriptors, and says which of
 * their functions need a probe. It runs in the parsing helper, as one step of binary_open().
 *
 * An allocator is "hidden" if the file has it but its calls cannot all be probed, because the file is
 * stripped or the allocator's fast path was inlined. A hidden allocator gets no probes at all. */
#pragma once

#include "binary/survey.h"

/* Whether a symbol is named like an internal function of any allocator. */
bool name_is_allocators_internal(const char *name);
/* Whether a name may be that of a function of a framework's pool on a device. */
bool name_is_of_device_pool(const char *name);

/* Adds to the survey's wanted probes, marks the allocators' code with FRAME_ALLOCATOR, and sets the binary's
 * `allocator`, `hidden_allocator`, `query_functions` and `has_unknown_malloc`. */
void survey_allocators(struct survey *survey);
