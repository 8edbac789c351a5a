/* The memory of a process that has died of a fault, as far as BPF copied it (see bpf/memory_copy.bpf.h).
 *
 * A copy is whole if it has every area and every page that the process had written. Its other pages are then
 * known too: zeros in an anonymous area, and the file's bytes in a mapped file. In a partial copy they are
 * unknown, and cannot be read. */
#pragma once

#include "base/map.h"
#include "target/target.h"

/* Fills in what a mapped file has at an aligned address of the process. Returns false if that is unknown. */
typedef bool mapped_file_reader(void *context, uint64_t address, uint8_t bytes[HW_CHUNK]);

/* Zeroed, it is empty. It owns its pages and areas. */
struct memory_copy {
    struct map pages; /* HW_PAGE bytes each, by address */
    struct area_list readable;
    struct hw_thread crashed_thread;
    bool is_whole;
    mapped_file_reader *read_file; /* needed only if it is whole */
    void *file_context;
};

void memory_copy_add_page(struct memory_copy *copy, uint64_t address, const uint8_t bytes[HW_PAGE]);
/* Areas must come from the highest address down. One that maps a file must have a nonzero inode. */
void memory_copy_add_area(struct memory_copy *copy, struct memory_area area);
void memory_copy_free(struct memory_copy *copy);

/* `chunks` are those of the crash record, and serve where the copy has no page. The target borrows both. */
struct target memory_copy_target(const struct memory_copy *copy, const struct hw_chunk *chunks, size_t count);
/* Whether the target has come from that function, and its copy is whole. */
bool target_is_whole_copy(const struct target *target);
/* For such a target: the page at this aligned address, or NULL if the process has never written to it. */
const uint8_t *memory_copy_page(const struct target *target, uint64_t address);

typedef bool memory_copy_matcher(void *context, uint64_t place);
/* For such a target: whether the process has stored this word at an aligned place that `counts`. */
bool memory_copy_has_word(const struct target *target, uint64_t word, memory_copy_matcher *counts,
                          void *context);
