/* The heap walkers, on a real core in which the input has damaged the heap.
 *
 * The first byte picks a core and what is known of its blocks. The rest is a list of `struct stray_write`. */
#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core_examination.h"

#define MAX_BLOCKS 256
#define MAX_CORE_SIZE (16 << 20)

enum value_kind {
    VALUE_BYTE,
    VALUE_NUMBER,
    VALUE_POINTER,        /* into a block */
    VALUE_MASKED_POINTER, /* as glibc keeps the links of its cache and its fast bins */
    VALUE_RUN,            /* of the byte that fills the blocks, which the program's bad pointer consists of */
    VALUE_KINDS,
};

struct stray_write {
    uint8_t block;
    int8_t offset; /* from the block's start, or from its end */
    uint8_t is_from_end;
    uint8_t kind;
    uint8_t value[4];
};

struct known_block {
    uint64_t address, size;
    int is_freed;
};

struct subject {
    const char *directory;
    const char *allocator; /* that the blocks are said to be from; NULL if they are unknown, as in any core */
    char *core;
    size_t core_size;
    struct known_block blocks[MAX_BLOCKS];
    size_t block_count;
};

/* The walkers for allocators without headers read only the blocks, so glibc's heap will do for them. */
static struct subject subjects[] = {
    {.directory = "glibc"},
    {.directory = "glibc", .allocator = "glibc"},
    {.directory = "musl", .allocator = "musl"},
    {.directory = "glibc", .allocator = "tcmalloc"},
    {.directory = "glibc", .allocator = "mimalloc"},
    {.directory = "glibc", .allocator = "jemalloc"},
};

static void load(struct subject *subject)
{
    file_close(open_subjects());
    char *core_path = must_format("%s/%s/core", getenv("FUZZ_SUBJECTS"), subject->directory);
    char *blocks_path = must_format("%s/%s/blocks", getenv("FUZZ_SUBJECTS"), subject->directory);
    subject->core = file_read(core_path, MAX_CORE_SIZE, &subject->core_size);
    FILE *list = fopen(blocks_path, "r");
    if (!subject->core || !list)
        abort();
    struct known_block block;
    while (subject->block_count < MAX_BLOCKS &&
           fscanf(list, "%" SCNx64 " %" SCNu64 " %d", &block.address, &block.size, &block.is_freed) == 3)
        subject->blocks[subject->block_count++] = block;
    if (!subject->block_count)
        abort();
    fclose(list);
    free(blocks_path);
    free(core_path);
}

static void send_history(struct analysis *analysis, uint32_t pid, const void *history)
{
    const struct subject *subject = history;
    struct event event = {.pid = pid, .tid = pid};
    event.heap.allocator = catalog_add_allocator(analysis->model->catalog, subject->allocator, 0);
    for (size_t i = 0; i < subject->block_count; i++) {
        event.type = EVENT_ALLOC;
        event.heap.address = subject->blocks[i].address;
        event.heap.size = subject->blocks[i].size;
        analysis_take(analysis, &event);
        event.type = EVENT_FREE;
        event.heap.size = 0;
        if (subject->blocks[i].is_freed)
            analysis_take(analysis, &event);
    }
}

/* Writes to the copy of the core, if that has these addresses. */
static void write_memory(const struct subject *subject, int copy, uint64_t address, const void *bytes,
                         size_t size)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)subject->core;
    const Elf64_Phdr *segments = (const Elf64_Phdr *)(subject->core + header->e_phoff);
    for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
        bool has_them = address >= segment->p_vaddr && address + size <= segment->p_vaddr + segment->p_filesz;
        if (segment->p_type == PT_LOAD && has_them &&
            pwrite(copy, bytes, size, (off_t)(segment->p_offset + address - segment->p_vaddr)) < 0)
            abort();
    }
}

static void apply(const struct subject *subject, int copy, struct stray_write write)
{
    const struct known_block *block = &subject->blocks[write.block % subject->block_count];
    uint64_t address = block->address + (write.is_from_end % 2 ? block->size : 0) + (uint64_t)write.offset;
    uint64_t word_address = address & ~7ULL;
    uint64_t word = subject->blocks[write.value[0] % subject->block_count].address + (int8_t)write.value[1];
    uint8_t run[UINT8_MAX];
    switch (write.kind % VALUE_KINDS) {
    case VALUE_BYTE:
        write_memory(subject, copy, address, write.value, 1);
        return;
    case VALUE_RUN:
        write_memory(subject, copy, address, memset(run, 'A', sizeof(run)), write.value[0]);
        return;
    case VALUE_NUMBER:
        word = 0;
        memcpy(&word, write.value, sizeof(write.value));
        break;
    case VALUE_MASKED_POINTER:
        word ^= word_address >> 12;
        break;
    default:
        break;
    }
    write_memory(subject, copy, word_address, &word, sizeof(word));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!size)
        return 0;
    struct subject *subject = &subjects[bytes[0] % COUNT_OF(subjects)];
    if (!subject->core)
        load(subject);
    int copy = input_file_of((const uint8_t *)subject->core, subject->core_size).fd;
    struct stray_write write;
    for (size_t at = 1; at + sizeof(write) <= size; at += sizeof(write)) {
        memcpy(&write, bytes + at, sizeof(write));
        apply(subject, copy, write);
    }
    examine_core_file(copy, subject->allocator ? send_history : NULL, subject);
    return 0;
}
