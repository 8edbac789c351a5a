/* The tables in which BPF keeps copies of freed blocks, to find writes to them. BPF compares a copy with its
 * block when that is handed out again, and userspace does when the process ends. examine/heap/freed_bytes.h
 * tells how a difference is judged.
 *
 * There are four tables, which all traced processes share. BPF writes them, and userspace only reads. All
 * are caches, in which a newer block pushes an older one out:
 *
 *   - A "note" is one word about one block, live or freed. It is found by the hash of the block's "key",
 *     which is made of the address and the process.
 *   - A "copy" holds the first bytes of a freed block as they were at its free. Its note says where it is.
 *   - A "spare" holds the bytes behind a live block as they were at its allocation (allocators/spare.h).
 *   - A "link log" holds one thread's latest calls, and the links of their blocks. */
#pragma once

#include <linux/types.h>

/* For a function that both BPF and userspace compile. */
#define HW_SHARED static inline __attribute__((always_inline))

#define HW_WORD 8

/* The most that is copied of one block. A record of a change has the bytes before the block, the block and
 * its copy, and these sizes make the three fill a record's room for frames. */
#define HW_COPIED_BYTES 992
#define HW_COPIED_WORDS (HW_COPIED_BYTES / HW_WORD)
#define HW_BYTES_BEFORE 64

/* The bits of a note:
 *
 *    63    36 35    21     20      19     12    11    10     0
 *   |  tag   |  slot  | has spare | spare    | copied | size  |
 *
 * The tag tells this block from others with the same index. The slot is that of its copy. "Spare" is the byte
 * just behind the block as it was at the allocation, which later tells an overflow of this block from an
 * underflow of the next. Only a block with "has spare" can have a spare in that table. */
#define HW_NOTES (1 << 19)
#define HW_NOTE_SIZE 0x7ffULL /* all ones stands for that size or more */
#define HW_NOTE_COPIED 0x800ULL
#define HW_NOTE_SPARE_SHIFT 12
#define HW_NOTE_HAS_SPARE (1ULL << 20)
#define HW_NOTE_SLOT_SHIFT 21
#define HW_NOTE_TAG (~0ULL << 36)

/* The words of a copy:
 *
 *   | key | the block's header | the block's bytes ... | room for its padding and the next header |
 *
 * The key is HW_COPY_BUSY while a thread is writing the copy, and 0 if that has failed. Slots come in three
 * sizes, and the table has all the small ones, then the medium ones, then the large ones. */
#define HW_COPY_HEADER_AT 1
#define HW_COPY_BYTES_AT 2
#define HW_COPY_SLOT(size) ((size) / HW_WORD + 4ULL) /* in words */
#define HW_COPY_BUSY 1

enum hw_copy_class {
    HW_COPY_SMALL,
    HW_COPY_MEDIUM,
    HW_COPY_LARGE,
    HW_COPY_SIZES,
};

#define HW_SMALL_COPY_BYTES 64
#define HW_MEDIUM_COPY_BYTES 256
#define HW_SMALL_COPIES 32768
#define HW_MEDIUM_COPIES 8192
#define HW_LARGE_COPIES 4096
#define HW_MEDIUM_COPIES_AT (HW_SMALL_COPIES * HW_COPY_SLOT(HW_SMALL_COPY_BYTES))
#define HW_LARGE_COPIES_AT (HW_MEDIUM_COPIES_AT + HW_MEDIUM_COPIES * HW_COPY_SLOT(HW_MEDIUM_COPY_BYTES))
#define HW_COPY_WORDS (HW_LARGE_COPIES_AT + HW_LARGE_COPIES * HW_COPY_SLOT(HW_COPIED_BYTES))

/* The bits of a spare's seal:
 *
 *    63     32     31     30  28 27    24 23     0
 *   |  check  | was absent | rule | count |  size  |
 *
 * `count` bytes are watched behind a block of `size` bytes, by an enum hw_spare_rule. "Was absent" says that
 * their page was not resident, so that they are taken for zeros. The check is a hash of all else and of the
 * block's key. So it also fails if two threads have each written one of the spare's words. */
#define HW_SPARES (1 << 18)
#define HW_SPARE_MAX_SIZE 0xffffffULL
#define HW_SPARE_COUNT_SHIFT 24
#define HW_SPARE_RULE_SHIFT 28
#define HW_SPARE_WAS_ABSENT (1ULL << 31)
#define HW_SPARE_FACTS 0xffffffffULL

struct hw_spare {
    __u64 seal;
    __u64 bytes; /* the first is the lowest, and those beyond the count are zero */
};

/* The tail of an HW_SPARE_CHANGED. */
struct hw_spare_change {
    struct hw_spare then;
    __u64 now;
};

/* A thread's latest calls to an allocator whose free lists are stacks, each with its block's first word. That
 * is read as the block is handed out, and at the thread's next call after its free. Threads whose ids differ
 * by a multiple of HW_LINK_LOGS take a log away from each other. examine/heap/link_log.h reads it. */
#define HW_LINK_LOGS 128
#define HW_LOGGED_LINKS 512
#define HW_LOGGED_FREE (1ULL << 63) /* and not an allocation */
#define HW_LOGGED_SEEN (1ULL << 62) /* the link has been read */
/* A larger block has pages of its own, and no link. */
#define HW_LARGEST_LINKED_BLOCK (256 << 10)

struct hw_logged_link {
    __u64 block; /* its address, with those flags */
    __u64 link;
};

struct hw_link_log_head {
    __u64 owner;
    __u64 count; /* of all its owner's entries, which go round */
};

struct hw_link_log {
    struct hw_link_log_head head;
    struct hw_logged_link entries[HW_LOGGED_LINKS];
};

HW_SHARED __u64 hw_link_log_owner(__u32 pid, __u32 tid)
{
    return (__u64)pid << 32 | tid;
}

struct hw_freed {
    __u64 notes[HW_NOTES];
    /* The extra slot lets the verifier see that a large copy fits behind any index. */
    __u64 copies[HW_COPY_WORDS + HW_COPY_SLOT(HW_COPIED_BYTES)];
    struct hw_spare spares[HW_SPARES];
    struct hw_link_log link_logs[HW_LINK_LOGS];
};

/* Fibonacci hashing. The upper bits of the result are the well-mixed ones. */
HW_SHARED __u64 hw_spread_bits(__u64 value)
{
    return value * 0x9e3779b97f4a7c15ULL;
}

#define HW_KEY_PID_SHIFT 47

HW_SHARED __u64 hw_block_key(__u32 pid, __u64 address)
{
    return address ^ ((__u64)pid << HW_KEY_PID_SHIFT);
}

/* This is only a good guess, since a key has room for only a part of the PID. */
HW_SHARED int hw_keys_share_process(__u64 key, __u64 other_key)
{
    return (key ^ other_key) >> HW_KEY_PID_SHIFT == 0;
}

/* Only the page number is hashed, so that the notes of one page stay together in the processor's caches. */
HW_SHARED __u64 hw_note_index(__u64 key)
{
    __u64 start_of_page = hw_spread_bits(key >> 12) >> 40;
    __u64 step_in_page = key >> 4;
    /* Two of the smallest blocks fit into one step. The second goes far enough away to meet no neighbour. */
    __u64 second_half = (key & HW_WORD) * (HW_SPARES / 2 / HW_WORD);
    return (start_of_page + step_in_page + second_half) & (HW_NOTES - 1);
}

HW_SHARED __u64 hw_spare_index(__u64 key)
{
    return hw_note_index(key) % HW_SPARES;
}

HW_SHARED __u64 hw_note_tag(__u64 key)
{
    return hw_spread_bits(key) & HW_NOTE_TAG;
}

HW_SHARED int hw_note_belongs_to(__u64 note, __u64 key)
{
    return (note & HW_NOTE_TAG) == hw_note_tag(key);
}

/* Whether the note belongs to this block, and says that it has been freed and copied. */
HW_SHARED int hw_note_is_copied(__u64 note, __u64 key)
{
    return (note & (HW_NOTE_TAG | HW_NOTE_COPIED)) == (hw_note_tag(key) | HW_NOTE_COPIED);
}

/* For a note that is known to be the block's: whether that is live, and has been given a spare. */
HW_SHARED int hw_note_has_spare_bytes(__u64 note)
{
    return (note & (HW_NOTE_HAS_SPARE | HW_NOTE_COPIED)) == HW_NOTE_HAS_SPARE;
}

/* The lower half of a seal. */
HW_SHARED __u64 hw_spare_facts(__u64 size, __u64 count, __u64 rule)
{
    return size | (count << HW_SPARE_COUNT_SHIFT) | (rule << HW_SPARE_RULE_SHIFT);
}

/* A key has room for only a part of the PID, so this takes all of it. */
HW_SHARED __u64 hw_spare_seal(__u32 pid, __u64 address, __u64 facts, __u64 bytes)
{
    __u64 hash = hw_spread_bits(address) ^ ((__u64)pid << 32) ^ facts;
    hash = hw_spread_bits(hash ^ (hash >> 32)) ^ bytes;
    hash = hw_spread_bits(hash ^ (hash >> 32));
    return (hash & ~HW_SPARE_FACTS) | facts;
}

HW_SHARED int hw_spare_belongs_to(const struct hw_spare *spare, __u32 pid, __u64 address)
{
    __u64 seal = spare->seal;
    return seal && seal == hw_spare_seal(pid, address, seal & HW_SPARE_FACTS, spare->bytes);
}

HW_SHARED __u64 hw_spare_size(__u64 seal)
{
    return seal & HW_SPARE_MAX_SIZE;
}

HW_SHARED __u64 hw_spare_count(__u64 seal)
{
    return (seal >> HW_SPARE_COUNT_SHIFT) & 0xf;
}

HW_SHARED __u64 hw_spare_rule(__u64 seal)
{
    return (seal >> HW_SPARE_RULE_SHIFT) & 0x7;
}

/* The bits of a word's lowest `count` bytes. */
HW_SHARED __u64 hw_mask_of_bytes(__u64 count)
{
    return count >= HW_WORD ? ~0ULL : (1ULL << (8 * count)) - 1;
}

/* What a note's size field holds for a block of this size. */
HW_SHARED __u64 hw_size_for_note(__u64 size)
{
    return size < HW_NOTE_SIZE ? size : HW_NOTE_SIZE;
}

/* How many bytes are copied of a block of this size. They are always whole words. */
HW_SHARED __u64 hw_copied_size(__u64 size)
{
    if (size >= HW_COPIED_BYTES)
        return HW_COPIED_BYTES;
    return (size + HW_WORD - 1) & ~(HW_WORD - 1ULL);
}

/* An enum hw_copy_class. */
HW_SHARED __u64 hw_copy_size_class(__u64 note)
{
    __u64 size = note & HW_NOTE_SIZE;
    if (size <= HW_SMALL_COPY_BYTES)
        return HW_COPY_SMALL;
    return size <= HW_MEDIUM_COPY_BYTES ? HW_COPY_MEDIUM : HW_COPY_LARGE;
}

HW_SHARED __u64 hw_note_slot(__u64 note)
{
    return (note >> HW_NOTE_SLOT_SHIFT) % HW_SMALL_COPIES;
}

/* The slot that a block gets unless its thread has just emptied another, or has handed this one on. */
HW_SHARED __u64 hw_default_slot(__u64 key)
{
    return (hw_spread_bits(key) >> 40) % HW_SMALL_COPIES;
}

/* Where in `copies` the copy with this note starts. */
HW_SHARED __u64 hw_copy_index(__u64 note)
{
    __u64 slot = hw_note_slot(note);
    __u64 size_class = hw_copy_size_class(note);
    if (size_class == HW_COPY_SMALL)
        return slot * HW_COPY_SLOT(HW_SMALL_COPY_BYTES);
    if (size_class == HW_COPY_MEDIUM)
        return HW_MEDIUM_COPIES_AT + (slot % HW_MEDIUM_COPIES) * HW_COPY_SLOT(HW_MEDIUM_COPY_BYTES);
    return HW_LARGE_COPIES_AT + (slot % HW_LARGE_COPIES) * HW_COPY_SLOT(HW_COPIED_BYTES);
}

/* Linux maps nothing below this by default. */
#define HW_LEAST_POINTER 0x10000

/* Whether a word could be a link of a free list: null, or an aligned address in user space, which ends at
 * `address_limit`. */
HW_SHARED int hw_is_link(__u64 word, __u64 alignment, __u64 address_limit)
{
    if (!word)
        return 1;
    return word % alignment == 0 && word >= HW_LEAST_POINTER && word < address_limit;
}

/* Whether the first word of a free block looks like a link, for an allocator that does not disguise those. A
 * link leads to the block's own heap, to one that is also high in the address space, or to the first 4 GiB,
 * where a program that is not position-independent has its heap. This rules out pairs of small numbers. */
HW_SHARED int hw_is_plain_link(__u64 word, __u64 block, __u64 address_limit)
{
    return hw_is_link(word, HW_WORD, address_limit) && (word >= block / 2 || word >> 32 == 0);
}
