/* One way to read a process, whether it runs (live.h), has left a core file (core.h), or is known only by the
 * bytes that BPF copied (copied.h). Those three are the *back ends*.
 *
 *     chunk   HW_CHUNK bytes at an aligned address: the unit in which small reads are made and cached
 *     page    HW_PAGE bytes at an aligned address, even where the kernel's own pages are larger
 *     area    one mapping, as a line of /proc/PID/maps shows it
 *
 * A `struct target` is a value that the caller keeps, usually on its stack. It owns only its cache, which
 * target_close() frees. Nothing refreshes that cache, so make a new target to see what has changed since.
 * The process controls all that is read from it, so trust none of it. */
#pragma once

#include "base/memory.h"
#include "records.h"

/* What the kernel adds to the path of a file that has been deleted. */
#define DELETED_SUFFIX " (deleted)"

struct memory_area {
    uint64_t start, end;
    uint64_t offset;        /* in its file */
    uint64_t device, inode; /* together they tell files apart; the inode is 0 if there is no file */
    bool is_code, is_shared, is_writable;
    bool is_unreadable; /* known only of a live process */
    const char *path;   /* without DELETED_SUFFIX; "" if there is none */

    /* Only target_measure_areas() fills in the rest. The sizes are in bytes, as /proc/PID/smaps has them. */
    uint64_t resident;
    uint64_t anonymous;
    uint64_t unshared;     /* resident, and mapped by no other process */
    uint64_t proportional; /* resident, with each page divided among the processes that map it */
    uint64_t swapped;
    bool is_unreserved;  /* mapped with MAP_NORESERVE */
    bool is_device;      /* a driver's memory, which a read may disturb */
    bool is_hugetlb;     /* of hugetlbfs; the sizes above include its pages, which those in smaps do not */
    bool may_be_written; /* it is writable, or mprotect() could make it so, and so it may have been */
};

/* Flags. A page that has never been written has none. */
enum page_state {
    PAGE_RESIDENT = 1 << 0,
    PAGE_SWAPPED = 1 << 1,
    PAGE_UNSHARED = 1 << 2,
    PAGE_OF_FILE = 1 << 3, /* or of shared memory */
};

struct area_list {
    VEC(struct memory_area) areas; /* in the order of their addresses */
    char *text;                    /* owned by the list; the paths may point into it */
};

typedef VEC(struct hw_thread) hw_thread_vec;

struct target;

/* Each member does the work of the function below that has its name after `target_`. */
struct target_backend {
    const uint8_t *(*chunk)(struct target *target, uint64_t start);
    struct area_list (*areas)(const struct target *target);
    hw_thread_vec (*threads)(const struct target *target);
    int (*open_area)(const struct target *target, const struct memory_area *area);
    int (*open_root)(const struct target *target);
    /* These are NULL in a back end that has only copies. */
    struct area_list (*measure_areas)(struct target *target);
    bool (*page_states)(struct target *target, uint64_t start, size_t count, uint8_t *states);
    bool (*read_pages)(struct target *target, uint64_t start, size_t count, void *to);
};

#define CACHED_CHUNKS 16

struct target_cache {
    struct hw_chunk chunks[CACHED_CHUNKS];
    /* The rest is for a live target that has not been opened. */
    int page_map;           /* its /proc/PID/pagemap; 0 before the first use, and -1 if it cannot be opened */
    uint64_t present_page;  /* the last that was found present */
    struct area_list areas; /* filled when a page is first found absent */
};

struct target {
    const struct target_backend *backend;
    const void *source; /* the back end's own data, which must outlive the target */
    uint32_t pid;
    uint32_t tid;                  /* the thread through which a live process is read */
    int memory_file;               /* its /proc/PID/mem, or 0; used in place of `tid` */
    int page_map;                  /* its /proc/PID/pagemap, or 0 */
    struct area_list *known_areas; /* belongs with `page_map`; filled when a page is first found absent */
    bool is_whole; /* all of its memory is at hand, so an address that cannot be read is not mapped */
    const struct hw_chunk *copies; /* see copied.h */
    size_t copy_count;
    size_t last_copy;                    /* the index of the copy that was last read */
    uint64_t excerpt_start, excerpt_end; /* if the end is not 0: the only bytes of the copies that are real */
    struct target_cache *cache;          /* allocated at the first read */
};

/* Returns a target for the same process that reads through another thread, with an empty cache. */
struct target target_through(const struct target *target, uint32_t tid);
/* Frees the cache. */
void target_close(struct target *target);

/* Returns the chunk at an aligned address, or NULL if it cannot be read. It is good until the next read. */
static inline const uint8_t *target_chunk(struct target *target, uint64_t start)
{
    /* Address 0 marks an empty slot of the cache, so no back end is asked for it. */
    return start ? target->backend->chunk(target, start) : NULL;
}

/* Returns false unless all of the bytes could be read. Some may have been stored even then. */
bool target_read(struct target *target, uint64_t address, void *to, size_t size);
/* These two return 0 where nothing can be read. */
uint64_t target_word(struct target *target, uint64_t address);
uint32_t target_u32(struct target *target, uint64_t address);
/* Copies as much of a C string as fits and can be read, and always terminates it. */
void target_string(struct target *target, uint64_t address, char *to, size_t size);

/* Lists the areas, or none if they cannot be read. The caller frees the list. */
struct area_list target_areas(const struct target *target);
void area_list_free(struct area_list *list);
/* Returns the area that has the address, or NULL. */
const struct memory_area *area_list_find(const struct area_list *list, uint64_t address);
/* For back ends: cuts DELETED_SUFFIX off a path that the kernel gave. */
void path_strip_deleted(char *path);

/* Lists the threads, in a vector that the caller frees. If that is empty, errno says why they could not be
 * listed, or is 0 if the process is gone. */
hw_thread_vec target_threads(const struct target *target);
/* Opens the file that an area maps, read-only. Returns -1 and sets errno on failure. */
int target_open_area(const struct target *target, const struct memory_area *area);
/* Opens the directory that the process's paths start from, or returns -1. */
int target_open_root(const struct target *target);

/* The next three are for looking at all of a process's memory. They need a core, or a live target on which
 * live_target_open() has been called. `start` is the address of a page, and `count` a number of pages. */

/* As target_areas(), with the sizes filled in. */
struct area_list target_measure_areas(struct target *target);
/* Stores the `enum page_state` flags of each page. On failure, those that could not be read are 0. */
bool target_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states);
/* This bypasses the cache. It would fault in a page that is not resident, so prefer page_reader.h. */
bool target_read_pages(struct target *target, uint64_t start, size_t count, void *to);

/* Whether the process still has its address space. Once it has ended, all of its pages read as absent. So ask
 * this after a long look at its memory, before believing the result. */
static inline bool target_has_memory(struct target *target)
{
    uint8_t state;
    return target_page_states(target, 0, 1, &state);
}

/* For back ends: returns the slot of the cache in which a chunk belongs. It has that chunk already if its
 * address is `start`. */
struct hw_chunk *target_cache_slot(struct target *target, uint64_t start);
