#include "capture/target_memory.h"

#include <string.h>
#include <sys/uio.h>

void target_memory_free(struct target_memory *memory)
{
    free(memory->cache);
    memory->cache = NULL;
}

static const struct hw_chunk *find_chunk(struct target_memory *memory, uint64_t start)
{
    /* A stack's chunks lie in order, so the last one found tells where to look first. */
    size_t guess = memory->copy_count
                       ? memory->last_copy +
                             (size_t)((int64_t)(start - memory->copies[memory->last_copy].address) / HW_CHUNK)
                       : 0;
    if (guess < memory->copy_count && memory->copies[guess].address == start)
        return &memory->copies[memory->last_copy = guess];
    for (size_t i = 0; i < memory->copy_count; i++)
        if (memory->copies[i].address == start)
            return &memory->copies[memory->last_copy = i];
    if (!memory->tid)
        return NULL;

    if (!memory->cache)
        memory->cache = must_alloc(CACHED_CHUNKS * sizeof(*memory->cache));
    struct hw_chunk *chunk = &memory->cache[start / HW_CHUNK % CACHED_CHUNKS];
    struct iovec local = {chunk->bytes, HW_CHUNK}, remote = {(void *)start, HW_CHUNK};
    if (chunk->address != start)
        chunk->address =
            process_vm_readv((pid_t)memory->tid, &local, 1, &remote, 1, 0) == HW_CHUNK ? start : 0;
    return chunk->address ? chunk : NULL;
}

bool target_read(struct target_memory *memory, uint64_t address, void *to, size_t size)
{
    /* Unwinding reads little else, and a copy of a fixed size needs no call. */
    if (size == sizeof(uint64_t) && address % size == 0 && address >= HW_CHUNK) {
        const struct hw_chunk *chunk = find_chunk(memory, address - address % HW_CHUNK);
        if (chunk)
            memcpy(to, chunk->bytes + address % HW_CHUNK, sizeof(uint64_t));
        return chunk;
    }
    for (size_t done = 0, length; done < size; done += length) {
        size_t offset = (address + done) % HW_CHUNK;
        const struct hw_chunk *chunk =
            address + done >= HW_CHUNK ? find_chunk(memory, address + done - offset) : NULL;
        if (!chunk)
            return false;
        length = MIN(size - done, HW_CHUNK - offset);
        memcpy((char *)to + done, chunk->bytes + offset, length);
    }
    return true;
}

uint64_t target_word(struct target_memory *memory, uint64_t address)
{
    uint64_t word;
    return target_read(memory, address, &word, sizeof(word)) ? word : 0;
}

uint32_t target_u32(struct target_memory *memory, uint64_t address)
{
    uint32_t word;
    return target_read(memory, address, &word, sizeof(word)) ? word : 0;
}

void target_string(struct target_memory *memory, uint64_t address, char *to, size_t size)
{
    size_t length = 0;
    while (length + 1 < size && target_read(memory, address + length, to + length, 1) && to[length])
        length++;
    to[length] = 0;
}
