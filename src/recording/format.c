#include "recording/format.h"

#include "base/map.h"

uint32_t chunk_header_checksum(const struct chunk_header *header)
{
    return (uint32_t)hash_bytes(header, offsetof(struct chunk_header, checksum), 0);
}
