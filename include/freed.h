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
#define HW_NOTE_TAG (~0ULL << 21)

/* A copy is a word that names its block, and then the bytes. There are three sizes, each with its part of the
 * table. */
#define HW_COPY_WORDS (1 << 20)
#define HW_COPY_BUSY 1

struct hw_freed {
    __u64 notes[HW_NOTES];
    __u64 copies[HW_COPY_WORDS + 1 + HW_COPIED_BYTES / 8];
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

static inline __attribute__((always_inline)) __u64 hw_copy_index(__u64 key, __u64 size)
{
    const __u64 small = 32768, medium = 8192, large = 3840;
    __u64 hash = key * 0x9e3779b97f4a7c15ULL >> 40;
    return size <= 64    ? hash % small * 9
           : size <= 256 ? small * 9 + hash % medium * 33
                         : small * 9 + medium * 33 + hash % large * (1 + HW_COPIED_BYTES / 8);
}
