#include "output/export/protobuf.h"

#include "base/text.h"

/* A field starts with a tag: its number, and in the lowest bits how its value is encoded. */
#define WIRE_TYPE_BITS 3

enum wire_type {
    WIRE_VARINT,
    WIRE_FIXED64,
    WIRE_BYTES,
};

static void put_tag(byte_vec *out, unsigned field, enum wire_type type)
{
    varint_put(out, (field << WIRE_TYPE_BITS) | type);
}

void protobuf_put_number(byte_vec *out, unsigned field, uint64_t value)
{
    put_tag(out, field, WIRE_VARINT);
    varint_put(out, value);
}

void protobuf_put_fixed64(byte_vec *out, unsigned field, uint64_t value)
{
    put_tag(out, field, WIRE_FIXED64);
    bytes_append(out, &value, sizeof(value));
}

void protobuf_put_text(byte_vec *out, unsigned field, const char *text)
{
    char *printable = text_printable(text);
    put_tag(out, field, WIRE_BYTES);
    varint_put_string(out, printable);
    free(printable);
}

void protobuf_put_nested(byte_vec *out, unsigned field, byte_vec *inner)
{
    put_tag(out, field, WIRE_BYTES);
    varint_put(out, inner->count);
    bytes_append(out, inner->items, inner->count);
    vec_free(inner);
}
