#include "allocators/common/metadata.h"

#include "allocators/glibc.h"

/* Each count is at most 31. */
#define COUNT_BITS 0x001f001f001f001fULL

bool word_looks_like_counts(uint64_t value)
{
    return !(value & ~COUNT_BITS);
}

bool word_looks_like_metadata(const struct freed_change *change, size_t word)
{
    uint64_t value = change->now[word];
    uint64_t place = change_word_address(change, word);
    bool is_pointer =
        word_is_link(value, HW_WORD) || chunk_may_have_mangled_link(value, place, processor->user_addresses);
    return is_pointer || chunk_is_arena_header(value) || word_looks_like_counts(value);
}

bool changes_look_like_metadata(const struct freed_change *change, size_t first)
{
    for (size_t word = first; word < change_whole_words(change); word++)
        if (change_difference(change, word) && !word_looks_like_metadata(change, word))
            return false;
    return true;
}
