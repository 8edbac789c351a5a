/* The recording file, which docs/formats.md describes. Numbers are little-endian. */
#pragma once

#include "base/memory.h"

#define RECORDING_VERSION 2
#define RECORDING_SIGNATURE "heapwarden\r\n"
/* Both headers are zstd "skippable frames", so `zstd -t` checks a whole recording. */
#define FILE_MAGIC 0x184d2a50
#define CHUNK_MAGIC 0x184d2a51
#define SKIPPABLE_PREFIX 8

#define MAX_CHUNK_SIZE (64U << 20)
/* A writer pads a chunk that compresses better, so that a small file cannot cost a reader much. */
#define MAX_COMPRESSION 256
#define MAX_STACK_DEPTH 16384
#define RECENT_ADDRESSES 65536

struct file_header {
    uint32_t magic, size;
    char signature[12];
    uint32_t version;
};

enum chunk_flag {
    CHUNK_STARTS_SEGMENT = 1 << 0, /* it depends on no earlier chunk */
    CHUNK_IS_LAST = 1 << 1,
};

/* Followed by the padding that `size` implies, and then one zstd frame. */
struct chunk_header {
    uint32_t magic, size;
    uint32_t number; /* counts from 0 through the session */
    uint32_t flags;
    uint32_t raw_size, packed_size;
    uint32_t checksum; /* of the fields before it */
};

/* A chunk holds the length of each column, then the columns. Like data side by side compresses best. */
enum column {
    COLUMN_DEFINITIONS,
    COLUMN_STACKS,
    COLUMN_SYMBOLS,
    COLUMN_STEPS,
    COLUMN_ADDRESSES,
    COLUMN_SIZES,
    COLUMN_OTHER,
    COLUMNS,
};

/* Each gets the next number of its kind, from 1 in every segment. */
enum definition {
    DEFINE_TEXT,
    DEFINE_MODULE,
    DEFINE_ALLOCATOR,
    DEFINE_FRAME,
    DEFINE_STACK,
    DEFINE_SITE, /* all that allocations or frees from one place have in common */
    DEFINITION_KINDS,
};

enum step {
    STEP_OTHER_EVENT,
    STEP_THREAD,
    STEP_TIME,
    STEP_FIRST_SITE,
};

uint32_t chunk_header_checksum(const struct chunk_header *header);
