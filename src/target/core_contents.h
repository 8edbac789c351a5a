/* What a core file says of its process, once its headers and notes have been parsed. This is private to the
 * core back end: core_contents.c fills it in, and core.c answers a target's questions from it. */
#pragma once

#include "target/core_facts.h"
#include "target/target.h"

/* Memory whose bytes are in the core file. */
struct dumped_range {
    uint64_t start, size;
    uint64_t offset; /* in the core file, which may have been cut off before that */
};

/* Zeroed, it is empty. The ranges and the areas are sorted by address. */
struct core_contents {
    struct core_facts facts;
    VEC(struct dumped_range) dumped;
    struct area_list mapped; /* all areas */
    struct area_list files;  /* those that map a file; its text is the notes, which all paths point into */
    hw_thread_vec threads;   /* the first is the one that got the fatal signal */
};

/* Parses an uncompressed core file, and switches to its processor and its page size. Returns NULL, and there
 * is then at least one thread, or says in a few words what is wrong. Free the contents either way. */
const char *core_contents_read(struct core_contents *contents, int fd);
void core_contents_free(struct core_contents *contents);
