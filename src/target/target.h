/* A process to be read, whether it runs (live.h), has left a core file (core.h), or only the bytes that BPF
 * copied (copied.h). What is read is cached, so one target is good for one moment. */
#pragma once

#include "base/memory.h"
#include "records.h"

/* What the kernel adds to the path of a file that has gone. */
#define DELETED_SUFFIX " (deleted)"

struct memory_area {
    uint64_t start, end, offset;
    uint64_t device, inode; /* they tell files apart; the inode is 0 where there is none */
    bool is_code, is_shared, is_writable;
    const char *path;
    /* The rest only from target_measure_areas(). In bytes. */
    uint64_t resident, anonymous, unshared, proportional, swapped;
    bool is_unreserved; /* mapped with MAP_NORESERVE */
    bool is_device;
};

enum page_state {
    PAGE_RESIDENT = 1 << 0,
    PAGE_SWAPPED = 1 << 1,
    PAGE_UNSHARED = 1 << 2,
    PAGE_OF_FILE = 1 << 3, /* or of shared memory */
};

struct area_list {
    VEC(struct memory_area) areas; /* in the order of their addresses */
    char *text;                    /* which the paths may point into */
};

typedef VEC(struct hw_thread) hw_thread_vec;

struct target;

/* Each as the function below that has its name. */
struct target_backend {
    const uint8_t *(*chunk)(struct target *target, uint64_t start);
    struct area_list (*areas)(const struct target *target);
    hw_thread_vec (*threads)(const struct target *target);
    int (*open_area)(const struct target *target, const struct memory_area *area);
    int (*open_root)(const struct target *target);
    /* NULL where there are only copies. */
    struct area_list (*measure_areas)(struct target *target);
    bool (*page_states)(struct target *target, uint64_t start, size_t count, uint8_t *states);
    bool (*read_pages)(struct target *target, uint64_t start, size_t count, void *to);
};

struct target {
    const struct target_backend *backend;
    const void *source; /* the back end's */
    uint32_t pid;
    uint32_t tid;    /* a thread through which a live process is read */
    int memory_file; /* or, if this is not 0, its /proc/PID/mem, which may outlast it */
    int page_map;    /* its /proc/PID/pagemap, or 0 */
    bool is_whole;   /* what cannot be read is not mapped */
    const struct hw_chunk *copies;
    size_t copy_count, last_copy;
    struct hw_chunk *cache;
};

/* The same process, read afresh through another thread. */
struct target target_through(const struct target *target, uint32_t tid);
void target_close(struct target *target);

/* The HW_CHUNK bytes at an aligned address, good until the next read; or NULL. */
static inline const uint8_t *target_chunk(struct target *target, uint64_t start)
{
    return start ? target->backend->chunk(target, start) : NULL;
}

bool target_read(struct target *target, uint64_t address, void *to, size_t size);
/* These two give 0 where nothing can be read. */
uint64_t target_word(struct target *target, uint64_t address);
uint32_t target_u32(struct target *target, uint64_t address);
/* As much as fits and can be read. */
void target_string(struct target *target, uint64_t address, char *to, size_t size);

/* Empty if they cannot be had. */
struct area_list target_areas(const struct target *target);
void area_list_free(struct area_list *list);
const struct memory_area *area_list_find(const struct area_list *list, uint64_t address);
/* Empty if the process is gone, and then errno is 0, or if they cannot be listed. */
hw_thread_vec target_threads(const struct target *target);
/* The file behind an area, or -1 and errno. */
int target_open_area(const struct target *target, const struct memory_area *area);
/* The directory that the process's paths start from, or -1. */
int target_open_root(const struct target *target);

/* For a look at all of its memory. A live target must have had live_target_open(). Pages are aligned. */
struct area_list target_measure_areas(struct target *target);
/* Zeros where that fails. */
bool target_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states);
/* A page that is not there would be faulted in: see page_reader.h. */
bool target_read_pages(struct target *target, uint64_t start, size_t count, void *to);

/* For back ends: the place in the cache for a chunk. It is there already if the address is `start`. */
struct hw_chunk *target_cache_slot(struct target *target, uint64_t start);
