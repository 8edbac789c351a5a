/* Copies of freed blocks, which BPF compares with the block when it is handed out again and userspace when
 * the process ends. Both tables are caches: a newer block pushes an older one out. */
#pragma once

#include <linux/types.h>

/* Two copies and the bytes before the block fill a record's room for frames. */
#define HW_COPIED_BYTES 992
#define HW_BYTES_BEFORE 64

/* A note says of one address whether its block is live or copied, and how large. For glibc it also has the
 * byte behind the block as it was at first, which tells an overflow from a write before the next
 * block. */
#define HW_NOTES (1 << 19)
#define HW_NOTE_SIZE 0x7ffULL /* all ones: that or more */
#define HW_NOTE_COPIED 0x800ULL
#define HW_NOTE_SPARE_SHIFT 12
#define HW_NOTE_HAS_SPARE (1ULL << 20)
#define HW_NOTE_SLOT_SHIFT 21 /* of its copy, among those of that size */
#define HW_NOTE_TAG (~0ULL << 36)

/* A copy is a word that names its block, a word for its header, and then the bytes, with room for the rest of
 * a glibc chunk and the next header. There are three sizes, each with its part of the table. */
#define HW_COPY_SIZES 3
#define HW_COPY_BYTES_AT 2
#define HW_COPY_SLOT(size) ((size) / 8 + 4ULL)
#define HW_SMALL_COPIES 32768
#define HW_MEDIUM_COPIES 8192
#define HW_LARGE_COPIES 4096
#define HW_MEDIUM_COPIES_AT (HW_SMALL_COPIES * HW_COPY_SLOT(64))
#define HW_LARGE_COPIES_AT (HW_MEDIUM_COPIES_AT + HW_MEDIUM_COPIES * HW_COPY_SLOT(256))
#define HW_COPY_WORDS (HW_LARGE_COPIES_AT + HW_LARGE_COPIES * HW_COPY_SLOT(HW_COPIED_BYTES))
#define HW_COPY_BUSY 1

struct hw_freed {
    __u64 notes[HW_NOTES];
    __u64 copies[HW_COPY_WORDS + HW_COPY_SLOT(HW_COPIED_BYTES)];
};

static inline __attribute__((always_inline)) __u64 hw_block_key(__u32 pid, __u64 address)
{
    return address ^ (__u64)pid << 47;
}

/* The blocks of one page stay together, for the processor's caches. */
static inline __attribute__((always_inline)) __u64 hw_note_index(__u64 key)
{
    return (((key >> 12) * 0x9e3779b97f4a7c15ULL >> 40) + (key >> 4)) & (HW_NOTES - 1);
}

static inline __attribute__((always_inline)) __u64 hw_note_tag(__u64 key)
{
    return key * 0x9e3779b97f4a7c15ULL & HW_NOTE_TAG;
}

static inline __attribute__((always_inline)) int hw_note_is_copied(__u64 note, __u64 key)
{
    return (note & (HW_NOTE_TAG | HW_NOTE_COPIED)) == (hw_note_tag(key) | HW_NOTE_COPIED);
}

/* In whole words. */
static inline __attribute__((always_inline)) __u64 hw_copied_size(__u64 size)
{
    return size < HW_COPIED_BYTES ? (size + 7) & ~7ULL : HW_COPIED_BYTES;
}

static inline __attribute__((always_inline)) __u64 hw_copy_size_class(__u64 note)
{
    return (note & HW_NOTE_SIZE) <= 64 ? 0 : (note & HW_NOTE_SIZE) <= 256 ? 1 : 2;
}

static inline __attribute__((always_inline)) __u64 hw_note_slot(__u64 note)
{
    return (note >> HW_NOTE_SLOT_SHIFT) % HW_SMALL_COPIES;
}

/* For a block that takes no other's slot. */
static inline __attribute__((always_inline)) __u64 hw_own_slot(__u64 key)
{
    return (key * 0x9e3779b97f4a7c15ULL >> 40) % HW_SMALL_COPIES;
}

static inline __attribute__((always_inline)) __u64 hw_copy_index(__u64 note)
{
    __u64 slot = hw_note_slot(note), size = hw_copy_size_class(note);
    return size == 0   ? slot * HW_COPY_SLOT(64)
           : size == 1 ? HW_MEDIUM_COPIES_AT + slot % HW_MEDIUM_COPIES * HW_COPY_SLOT(256)
                       : HW_LARGE_COPIES_AT + slot % HW_LARGE_COPIES * HW_COPY_SLOT(HW_COPIED_BYTES);
}
