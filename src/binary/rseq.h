/* The restartable sequences (rseq) of a file.
 *
 * A critical section is a run of instructions that the kernel never resumes. If a thread is preempted or
 * signalled there, it goes on at the section's abort handler, which usually tries again. Allocators with
 * per-CPU caches have such sections in their fast paths. A probe must not lie in one. Its trap can abort
 * the section on every try, and an instruction that is single-stepped runs from a copy elsewhere, where the
 * kernel no longer protects it.
 *
 * Each section has a descriptor, the kernel's struct rseq_cs, in the file's data:
 *
 *     version, flags
 *     start_ip ------------>  first instruction  \
 *     post_commit_offset      ...                 | the critical section
 *                             committing store   /
 *                             ...
 *                             signature (4 bytes)
 *     abort_ip ------------>  abort handler
 *
 * Descriptors are found by their shape, through the program headers, so a file needs no section headers. A
 * descriptor that a program fills in at run time is not found. */
#pragma once

#include "base/map.h"
#include "binary/elf_file.h"

#define RSEQ_SIGNATURE_SIZE 4

struct rseq_range {
    uint64_t start, end;
};

/* A zeroed one is empty. */
struct rseq_sections {
    VEC(struct rseq_range) ranges; /* sorted, with overlapping sections merged */
    struct map abort_by_start;
    struct map abort_handlers; /* a set of addresses */
};

/* The caller frees the result with rseq_sections_free(). */
struct rseq_sections rseq_sections_read(const struct elf_file *file);
void rseq_sections_free(struct rseq_sections *sections);

bool rseq_is_in_section(const struct rseq_sections *sections, uint64_t address);
bool rseq_is_abort_handler(const struct rseq_sections *sections, uint64_t address);
/* The abort handler of the section that starts at `address`, or 0 if none starts there. */
uint64_t rseq_abort_handler_of(const struct rseq_sections *sections, uint64_t address);
