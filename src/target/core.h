/* An ELF core file, which may be cut short or hostile. Code and constants that it leaves out are read from
 * the files that it names. */
#pragma once

#include "target/target.h"

struct core;

struct core_facts {
    uint32_t pid, parent;
    char name[16];
    uint32_t signal; /* that the first thread died of, or 0 */
    int code;        /* its si_code, which is above 0 if the kernel raised it */
    uint64_t fault_address;
    bool is_forked; /* and has not called exec since */
    bool is_cut;
};

/* Takes both descriptors. The file may be compressed with zstd. `root` is the directory that its paths start
 * from, or -1 for ours. On failure `problem` says in a few words what is wrong. */
struct core *core_open(int fd, int root, const char **problem);
void core_close(struct core *core);
const struct core_facts *core_facts(const struct core *core);
struct target core_target(const struct core *core);
