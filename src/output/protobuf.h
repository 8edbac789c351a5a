/* Writing protocol buffers. Exports stream field by field, so they need no message structures. */
#pragma once

#include "base/varint.h"

void protobuf_put_number(byte_vec *out, unsigned field, uint64_t value);
void protobuf_put_fixed64(byte_vec *out, unsigned field, uint64_t value);
/* Made printable, since a string must be UTF-8. */
void protobuf_put_text(byte_vec *out, unsigned field, const char *text);
/* A nested message or a packed list. Empties `inner`. */
void protobuf_put_nested(byte_vec *out, unsigned field, byte_vec *inner);
