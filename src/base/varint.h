/* Numbers in seven bits a byte, as recordings and protocol buffers write them. */
#pragma once

#include <string.h>

#include "base/memory.h"

#define MAX_VARINT 10

static inline void varint_put(byte_vec *bytes, uint64_t value)
{
    vec_reserve(bytes, bytes->count + MAX_VARINT);
    uint8_t *at = bytes->items + bytes->count;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    bytes->count = (size_t)(at - bytes->items);
}

static inline void varint_put_string(byte_vec *bytes, const char *text)
{
    varint_put(bytes, strlen(text));
    bytes_append(bytes, text, strlen(text));
}

static inline uint64_t zigzag(int64_t value)
{
    return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static inline int64_t unzigzag(uint64_t value)
{
    return (int64_t)(value >> 1 ^ -(value & 1));
}

/* Reading past the end gives zeros and sets is_broken. */
struct byte_reader {
    const uint8_t *at, *end;
    bool is_broken;
};

static inline uint64_t varint_get(struct byte_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        uint8_t byte = *reader->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    reader->is_broken = true;
    return 0;
}

static inline struct byte_reader byte_reader_take(struct byte_reader *reader, uint64_t size)
{
    if (size > (uint64_t)(reader->end - reader->at)) {
        reader->is_broken = true;
        size = 0;
    }
    const uint8_t *start = reader->at;
    if (size)
        reader->at += size;
    return (struct byte_reader){start, reader->at, false};
}
