/* Reading a target's memory: from the chunks that BPF copied, from the live process, or both. */
#pragma once

#include "base/memory.h"
#include "records.h"

#define CACHED_CHUNKS 16

struct target_memory {
    uint32_t tid; /* 0: only the copies */
    const struct hw_chunk *copies;
    size_t copy_count;
    size_t last_copy;
    struct hw_chunk *cache;
};

/* Live bytes are cached, so one of these is good for one look. */
void target_memory_free(struct target_memory *memory);
bool target_read(struct target_memory *memory, uint64_t address, void *to, size_t size);
/* These two give 0 where nothing can be read. */
uint64_t target_word(struct target_memory *memory, uint64_t address);
uint32_t target_u32(struct target_memory *memory, uint64_t address);
/* As much as fits and can be read. */
void target_string(struct target_memory *memory, uint64_t address, char *to, size_t size);
