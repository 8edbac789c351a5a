/* Writing protocol buffers. A message is just the bytes of its fields, so each function appends one field, by
 * its number in the .proto file. Exports write field by field, and need no generated structures. */
#pragma once

#include "base/varint.h"

/* For an unsigned integer, a bool or an enum. */
void protobuf_put_number(byte_vec *out, unsigned field, uint64_t value);
void protobuf_put_fixed64(byte_vec *out, unsigned field, uint64_t value);
/* Made printable, since a string must be UTF-8. */
void protobuf_put_text(byte_vec *out, unsigned field, const char *text);
/* A nested message or a packed list. Leaves `inner` empty, so that it can be used for the next one. */
void protobuf_put_nested(byte_vec *out, unsigned field, byte_vec *inner);
