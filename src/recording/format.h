/* The layout of a recording, which docs/formats.md describes in full. Numbers are little-endian.
 *
 *     file header | chunk header, padding, zstd frame | chunk header, padding, zstd frame | ...
 *
 *     chunk        the unit that is compressed and written; a file that is cut short loses only its last
 *     segment      a run of chunks that can be read without any before it
 *     column       a stream of varints in a chunk; like data side by side compresses best
 *     definition   gives a text, a stack or the like a number, by which the rest of its segment refers to it
 *     heap event   an allocation or a free; these are nearly all events, and have a short form
 *     site         all that the heap events from one place have in common: stack, type, API, flags, allocator
 *     step         one entry in the order of events: an event, or a change of the thread or of the time
 */
#pragma once

#include "base/memory.h"
#include "model/event.h"

#define RECORDING_VERSION 3
#define RECORDING_SIGNATURE "heapwarden\r\n"
/* Both headers are zstd "skippable frames", so `zstd -t` checks a whole recording. */
#define FILE_MAGIC 0x184d2a50
#define CHUNK_MAGIC 0x184d2a51
#define SKIPPABLE_PREFIX 8 /* the bytes of `magic` and `size`, which `size` does not count */

#define MAX_CHUNK_SIZE (64U << 20) /* before compression */
/* A writer pads a chunk that shrinks by more than this factor, so that a small file cannot cost a reader
 * much. */
#define MAX_COMPRESSION 256
#define MAX_STACK_DEPTH 16384

struct file_header {
    uint32_t magic, size;
    char signature[12];
    uint32_t version;
};

enum chunk_flag {
    CHUNK_STARTS_SEGMENT = 1 << 0, /* it depends on no earlier chunk */
    CHUNK_IS_LAST = 1 << 1,        /* the recording is whole */
};

/* Followed by the padding that `size` implies, and then one zstd frame. */
struct chunk_header {
    uint32_t magic, size;
    uint32_t number; /* counts from 0 through the session */
    uint32_t flags;
    uint32_t raw_size, packed_size; /* before and after compression */
    uint32_t checksum;              /* of the fields before it */
};

/* A chunk holds the length of each column, and then the columns. */
enum column {
    COLUMN_DEFINITIONS,
    COLUMN_STACKS,  /* the fields of each definition of a stack */
    COLUMN_SYMBOLS, /* those of each frame that is defined */
    COLUMN_STEPS,
    COLUMN_ADDRESSES, /* a code for each heap event */
    COLUMN_SIZES,     /* for the heap events that have one */
    COLUMN_OTHER,     /* all else that a step needs */
    COLUMNS,
};

/* Each gets the next number of its kind, from 1 in every segment. */
enum definition {
    DEFINE_TEXT,
    DEFINE_MODULE,
    DEFINE_ALLOCATOR,
    DEFINE_FRAME,
    DEFINE_STACK,
    DEFINE_SITE,
    DEFINITION_KINDS,
};

enum step {
    STEP_OTHER_EVENT, /* any but a heap event */
    STEP_THREAD,      /* the events after it are of another thread */
    STEP_TIME,        /* some ticks have passed */
    STEP_FIRST_SITE,  /* a heap event at site 1; the next value is one at site 2, and so on */
};

/* In COLUMN_SYMBOLS, the name of a function or a file is spelled out only once in a segment. */
enum name_code {
    NAME_NONE,
    NAME_NEW,         /* a string follows */
    NAME_FIRST_KNOWN, /* the segment's first name again; the next value is its second, and so on */
};

/* A heap event's address is usually a short way from the last one at its site, or the same as that of a
 * recent event. So COLUMN_ADDRESSES has one of three codes:
 *
 *     0        the address is in COLUMN_OTHER
 *     2n + 1   the site's last address, plus ADDRESS_STEP times unzigzag(n)
 *     2n       the address of n heap events ago
 *
 * Until a site has had an event, its last address is that of the latest heap event. */
#define ADDRESS_IN_FULL 0
#define ADDRESS_STEP 16
#define RECENT_ADDRESSES 65536

/* A ring of the addresses of a segment's latest heap events. Writer and reader each keep one, zeroed at
 * first.
 */
struct recent_addresses {
    uint32_t count; /* of all that were ever added */
    uint64_t ring[RECENT_ADDRESSES];
};

/* The latest was added 1 event ago. */
static inline uint64_t recent_address(const struct recent_addresses *recent, uint64_t events_ago)
{
    return recent->ring[(recent->count - events_ago) % RECENT_ADDRESSES];
}

static inline void recent_addresses_add(struct recent_addresses *recent, uint64_t address)
{
    recent->ring[recent->count % RECENT_ADDRESSES] = address;
    recent->count++;
}

static inline bool is_heap_event(const struct event *event)
{
    return event->type == EVENT_ALLOC || event->type == EVENT_FREE;
}

static inline bool heap_event_has_size(const struct event *event)
{
    return event->type == EVENT_ALLOC || (event->flags & FREE_SIZED);
}

/* Returns the value that `checksum` must have. */
uint32_t chunk_header_checksum(const struct chunk_header *header);
