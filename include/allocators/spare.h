/* Where allocators leave "spare" bytes: those between the size that a program has asked for and the end of
 * the room that its block was given. Nobody may write to them, so a change there shows an overflow that has
 * done no harm yet. include/freed.h has the table in which BPF keeps them.
 *
 *     | the block                        | spare bytes         | a header, or the next block
 *                                        |<- watched ->|
 *                                        |<- sure ->|
 *
 * At most one word of them is "watched". How many there are follows from the size by a rule, which for most
 * allocators is only a good guess, because size classes differ between builds. The "sure" bytes are spare in
 * every build. A change in the others counts only once the allocator has confirmed the block's room. */
#pragma once

#include "allocators/glibc.h"

enum hw_spare_rule {
    HW_SPARE_NONE,
    HW_SPARE_OF_CHUNK, /* as allocators/glibc.h draws it */
    HW_SPARE_OF_SLOT,  /* blocks are aligned to 16 bytes, and the last four before each are its header */
    /* From one power of two to the next there are so many size classes. */
    HW_SPARE_FOUR_CLASSES,
    HW_SPARE_EIGHT_CLASSES,
    HW_SPARE_RULES,
};

#define SPARE_ALIGNMENT 16
#define SPARE_SLOT_HEADER 4
/* Large blocks may be rounded up only to whole pages. */
#define SPARE_LARGEST_STEP 4096

HW_SHARED __u64 hw_round_up(__u64 size, __u64 power_of_two)
{
    return (size + power_of_two - 1) & ~(power_of_two - 1);
}

/* The likely size class, if each doubling of the size has 2^`classes_log` of them. */
HW_SHARED __u64 hw_likely_size_class(__u64 size, __u64 classes_log)
{
    if (size <= HW_WORD)
        return HW_WORD;
    /* BPF cannot count leading zeros. This copies the highest bit into all lower places instead. */
    __u64 ones = size - 1;
    ones |= ones >> 1;
    ones |= ones >> 2;
    ones |= ones >> 4;
    ones |= ones >> 8;
    ones |= ones >> 16;
    __u64 step = (ones + 1) >> (1 + classes_log);
    if (step < SPARE_ALIGNMENT)
        step = SPARE_ALIGNMENT;
    return hw_round_up(size, step < SPARE_LARGEST_STEP ? step : SPARE_LARGEST_STEP);
}

/* How many bytes are watched behind a block of this size. */
HW_SHARED __u64 hw_watched_spare_bytes(__u64 rule, __u64 size)
{
    __u64 room = size;
    if (rule == HW_SPARE_OF_CHUNK)
        room = chunk_usable_size(size);
    else if (rule == HW_SPARE_OF_SLOT)
        room = hw_round_up(size + SPARE_SLOT_HEADER, SPARE_ALIGNMENT) - SPARE_SLOT_HEADER;
    else if (rule != HW_SPARE_NONE)
        room = hw_likely_size_class(size, rule == HW_SPARE_FOUR_CLASSES ? 2 : 3);
    return room - size < HW_WORD ? room - size : HW_WORD;
}

/* How many of those are sure. Every size class is made of whole words. Slots have none, because the same
 * library may hand out blocks without any. */
HW_SHARED __u64 hw_sure_spare_bytes(__u64 rule, __u64 size)
{
    if (rule == HW_SPARE_OF_CHUNK)
        return hw_watched_spare_bytes(rule, size);
    if (rule == HW_SPARE_NONE || rule == HW_SPARE_OF_SLOT)
        return 0;
    return size ? hw_round_up(size, HW_WORD) - size : HW_WORD;
}

/* A block is reported from the middle of its allocator's fast path, which may then go on to clear one word of
 * it: the tcache's key in the second word, or a link in the first. This is a mask of the watched bytes that
 * lie in that word. */
HW_SHARED __u64 hw_spare_bytes_cleared_late(__u64 rule, __u64 size)
{
    if (rule == HW_SPARE_OF_CHUNK && size <= HW_WORD)
        return ~hw_mask_of_bytes(HW_WORD - size);
    if (rule == HW_SPARE_OF_CHUNK && size < 2 * HW_WORD)
        return hw_mask_of_bytes(2 * HW_WORD - size);
    if (rule == HW_SPARE_FOUR_CLASSES && size < HW_WORD)
        return hw_mask_of_bytes(HW_WORD - size);
    return 0;
}

/* The bits in which a block's watched bytes differ from what they were, other than by the allocator's doing.
 * `now` has the first of them as its lowest byte. */
HW_SHARED __u64 hw_spare_difference(const struct hw_spare *spare, __u64 now)
{
    __u64 difference = now ^ spare->bytes;
    __u64 cleared = hw_spare_bytes_cleared_late(hw_spare_rule(spare->seal), hw_spare_size(spare->seal));
    return now & cleared ? difference : difference & ~cleared;
}
