/* The back end of target.h for an ELF core file, which may be cut short or hostile. A core leaves out code
 * and constants, so those are read from the files that it names.
 *
 * A `struct core` owns its descriptors. Its targets and their lists of areas point into it, and must not
 * outlive it. */
#pragma once

#include "target/core_facts.h"
#include "target/target.h"

struct core;

/* Takes over both descriptors, even if it fails. The file may be compressed with zstd. `root` is the
 * directory that its paths start from, or -1 for ours. This switches to the core's processor
 * (arch/processor.h). On failure it returns NULL, and `problem` is a constant text that says in a few words
 * what is wrong. */
struct core *core_open(int fd, int root, const char **problem);
/* Accepts NULL. */
void core_close(struct core *core);
const struct core_facts *core_facts(const struct core *core);
/* The present size of the file behind an area. It gives away none of the file's bytes, and so works even
 * where target_open_area() refuses the file. */
bool core_mapped_file_size(const struct core *core, const struct memory_area *area, uint64_t *size);
/* The caller closes the target. */
struct target core_target(const struct core *core);
