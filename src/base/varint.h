/* Numbers of variable length, as recordings and protocol buffers write them. A *varint* has seven bits of the
 * number in each byte, lowest first. The top bit of a byte says that another follows, so 300 is 0xac 0x02. */
#pragma once

#include <string.h>

#include "base/memory.h"

#define MAX_VARINT 10 /* bytes */
#define VARINT_CONTINUES 0x80

static inline void varint_put(byte_vec *bytes, uint64_t value)
{
    vec_reserve(bytes, bytes->count + MAX_VARINT);
    uint8_t *at = bytes->items + bytes->count;
    for (; value >= VARINT_CONTINUES; value >>= 7)
        *at++ = (uint8_t)(value | VARINT_CONTINUES);
    *at++ = (uint8_t)value;
    bytes->count = (size_t)(at - bytes->items);
}

/* Appends the length and then the bytes, without a terminator. */
static inline void varint_put_string(byte_vec *bytes, const char *text)
{
    varint_put(bytes, strlen(text));
    bytes_append(bytes, text, strlen(text));
}

/* Maps 0, -1, 1, -2 ... to 0, 1, 2, 3 ..., so that a small negative number has a short varint too. */
static inline uint64_t zigzag(int64_t value)
{
    uint64_t doubled = (uint64_t)value << 1;
    return value < 0 ? ~doubled : doubled;
}

static inline int64_t unzigzag(uint64_t value)
{
    int64_t halved = (int64_t)(value >> 1);
    return value & 1 ? ~halved : halved;
}

/* A position in borrowed bytes that may be malformed. A read that fails gives 0 or nothing, and sets
 * `is_broken` for good, so the caller can check once after many reads. */
struct byte_reader {
    const uint8_t *at, *end;
    bool is_broken;
};

static inline uint64_t varint_get(struct byte_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        uint8_t byte = *reader->at++;
        value |= (uint64_t)(byte & ~VARINT_CONTINUES) << shift;
        if (!(byte & VARINT_CONTINUES))
            return value;
    }
    reader->is_broken = true;
    return 0;
}

/* Moves past the next `size` bytes, and returns a reader for just those. */
static inline struct byte_reader byte_reader_take(struct byte_reader *reader, uint64_t size)
{
    const uint8_t *start = reader->at;
    if (size > (uint64_t)(reader->end - reader->at))
        reader->is_broken = true;
    else if (size > 0) /* An empty reader may have NULL pointers, to which not even 0 may be added. */
        reader->at += size;
    return (struct byte_reader){.at = start, .end = reader->at};
}
