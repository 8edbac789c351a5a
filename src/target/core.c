#include "target/core.h"

#include <assert.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "arch/registers.h"
#include "base/caller.h"
#include "target/core_contents.h"
#include "target/decompress.h"

struct core {
    int fd;
    int root; /* the directory that its paths start from, or -1 for ours */
    struct core_contents contents;
};

/* Gives each thread that was waiting in a system call the state and the registers that it had there. */
static void find_waiting_threads(struct core *core)
{
    struct target memory = core_target(core);
    vec_each(thread, &core->contents.threads) {
        uint8_t around[CODE_CONTEXT_SIZE] = {0};
        target_read(&memory, thread->registers[processor->ip] - sizeof(around) / 2, around, sizeof(around));
        if (registers_resume_waiting(thread->registers, around))
            thread->state = HW_TASK_INTERRUPTIBLE;
    }
    target_close(&memory);
}

struct core *core_open(int fd, int root, const char **problem)
{
    struct core *core = must_alloc(sizeof(*core));
    *core = (struct core){.fd = fd, .root = root};
    *problem = decompress_if_needed(&core->fd);
    if (!*problem)
        *problem = core_contents_read(&core->contents, core->fd);
    if (*problem) {
        core_close(core);
        return NULL;
    }
    find_waiting_threads(core);
    return core;
}

void core_close(struct core *core)
{
    if (!core)
        return;
    file_close(core->fd);
    file_close(core->root);
    core_contents_free(&core->contents);
    free(core);
}

const struct core_facts *core_facts(const struct core *core)
{
    return &core->contents.facts;
}

/* Returns the dumped range that has the address, or NULL. */
static const struct dumped_range *find_dumped(const struct core *core, uint64_t address)
{
    size_t at_or_below = vec_count_up_to(&core->contents.dumped, start, address);
    if (at_or_below == 0)
        return NULL;
    const struct dumped_range *range = &core->contents.dumped.items[at_or_below - 1];
    return address - range->start < range->size ? range : NULL;
}

static bool read_dumped(const struct core *core, const struct dumped_range *range, uint64_t address, void *to,
                        size_t size)
{
    return file_read_at(core->fd, to, size, range->offset + (address - range->start));
}

/* Returns the nearest area, at or below this one, that maps the start of the same file; or NULL. */
static const struct memory_area *find_start_of_file(const struct core *core, const struct memory_area *area)
{
    const struct area_list *files = &core->contents.files;
    for (size_t left = vec_count_up_to(&files->areas, start, area->start); left > 0; left--) {
        const struct memory_area *candidate = &files->areas.items[left - 1];
        if (candidate->inode == area->inode && candidate->offset == 0)
            return candidate;
    }
    return NULL;
}

enum build_match {
    BUILD_UNKNOWN,
    BUILD_SAME,
    BUILD_OTHER,
};

/* Whether the open file is the one that the process had mapped. Another build would give wrong names. A core
 * normally has the first page of each ELF file, and the build ID is in that. */
static enum build_match compare_builds(const struct core *core, const struct memory_area *area, int fd)
{
    uint8_t in_core[HW_CHUNK], on_disk[HW_CHUNK];
    const struct memory_area *first = find_start_of_file(core, area);
    const struct dumped_range *range = first ? find_dumped(core, first->start) : NULL;
    if (!range || !read_dumped(core, range, first->start, in_core, HW_CHUNK))
        return BUILD_UNKNOWN;
    if (memcmp(in_core, ELFMAG, SELFMAG) != 0)
        return BUILD_UNKNOWN;
    if (!file_read_at(fd, on_disk, HW_CHUNK, 0) || memcmp(in_core, on_disk, HW_CHUNK) != 0)
        return BUILD_OTHER;
    Elf64_Ehdr header;
    memcpy(&header, on_disk, sizeof(header));
    return header.e_type == ET_CORE ? BUILD_UNKNOWN : BUILD_SAME;
}

/* A forged core could name any file as mapped, and have its bytes shown as an abort message. So root's rights
 * open only a program or library that the core's process has evidently read, since the core has its start. */
static int open_area(const struct target *target, const struct memory_area *area)
{
    const struct core *core = target->source;
    int fd = credentials_open_regular(caller_reader(), core->root, area->path);
    bool needs_proof = fd < 0;
    if (needs_proof)
        fd = file_open_regular(core->root, area->path);
    if (fd < 0)
        return -1;
    enum build_match match = compare_builds(core, area, fd);
    if (match == BUILD_SAME || (match == BUILD_UNKNOWN && !needs_proof))
        return fd;
    file_close(fd);
    errno = match == BUILD_OTHER ? ESTALE : EACCES;
    return -1;
}

bool core_mapped_file_size(const struct core *core, const struct memory_area *area, uint64_t *size)
{
    struct stat status;
    int fd = file_open_regular(core->root, area->path);
    bool is_known = fd >= 0 && fstat(fd, &status) == 0 && compare_builds(core, area, fd) != BUILD_OTHER;
    if (is_known)
        *size = (uint64_t)status.st_size;
    file_close(fd);
    return is_known;
}

static bool read_from_mapped_file(const struct target *target, uint64_t start, uint8_t bytes[HW_CHUNK])
{
    const struct core *core = target->source;
    const struct memory_area *area = area_list_find(&core->contents.files, start);
    if (!area)
        return false;
    int fd = open_area(target, area);
    bool is_read = fd >= 0 && file_read_at(fd, bytes, HW_CHUNK, area->offset + (start - area->start));
    file_close(fd);
    return is_read;
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    const struct core *core = target->source;
    struct hw_chunk *chunk = target_cache_slot(target, start);
    if (chunk->address == start)
        return chunk->bytes;
    /* What was dumped may differ from its file, so the file does not stand in for a part that is cut off. */
    const struct dumped_range *range = find_dumped(core, start);
    bool is_read = range ? read_dumped(core, range, start, chunk->bytes, HW_CHUNK)
                         : read_from_mapped_file(target, start, chunk->bytes);
    chunk->address = is_read ? start : 0;
    return is_read ? chunk->bytes : NULL;
}

static struct area_list list_areas(const struct target *target)
{
    const struct core *core = target->source;
    struct area_list list = {0};
    vec_append(&list.areas, &core->contents.mapped.areas);
    return list;
}

static hw_thread_vec list_threads(const struct target *target)
{
    const struct core *core = target->source;
    hw_thread_vec threads = {0};
    vec_append(&threads, &core->contents.threads);
    errno = 0;
    return threads;
}

static int open_root(const struct target *target)
{
    const struct core *core = target->source;
    return core->root < 0 ? -1 : fcntl(core->root, F_DUPFD_CLOEXEC, 0);
}

/* The pages must all lie in one dumped range. */
static bool read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    const struct core *core = target->source;
    const struct dumped_range *range = find_dumped(core, start);
    size_t size = count * HW_PAGE;
    if (!range || size > range->size - (start - range->start))
        return false;
    return read_dumped(core, range, start, to, size);
}

/* A core does not say what was resident. A page that was never touched is all zeros, so any other counts. */
static bool was_resident(struct target *target, uint64_t start)
{
    static const uint8_t zeros[HW_PAGE];
    uint8_t page[HW_PAGE];
    return read_pages(target, start, 1, page) && memcmp(page, zeros, HW_PAGE) != 0;
}

static bool read_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    for (size_t i = 0; i < count; i++)
        if (was_resident(target, start + i * HW_PAGE))
            states[i] = PAGE_RESIDENT | PAGE_UNSHARED;
    return true;
}

static struct area_list measure_areas(struct target *target)
{
    const struct core *core = target->source;
    struct area_list list = list_areas(target);
    struct stat status = {0};
    fstat(core->fd, &status);
    /* The segments of a hostile file may all lie at one offset, so read no more pages than it has. */
    uint64_t pages_left = (uint64_t)status.st_size / HW_PAGE;
    vec_each(range, &core->contents.dumped) {
        struct memory_area *area = (struct memory_area *)area_list_find(&list, range->start);
        if (!area)
            continue;
        for (uint64_t at = 0; at < range->size && pages_left > 0; at += HW_PAGE, pages_left--)
            if (was_resident(target, range->start + at))
                area->resident += HW_PAGE;
    }
    /* Nor does a core say what was shared with other processes. */
    vec_each(area, &list.areas) {
        area->unshared = area->resident;
        area->proportional = area->resident;
        area->anonymous = area->inode ? 0 : area->resident;
    }
    return list;
}

static const struct target_backend core_backend = {
    .chunk = read_chunk,
    .areas = list_areas,
    .threads = list_threads,
    .open_area = open_area,
    .open_root = open_root,
    .measure_areas = measure_areas,
    .page_states = read_page_states,
    .read_pages = read_pages,
};

struct target core_target(const struct core *core)
{
    const struct core_contents *contents = &core->contents;
    assert(contents->threads.count > 0);
    uint32_t first_thread = contents->threads.items[0].tid;
    return (struct target){.backend = &core_backend,
                           .source = core,
                           .pid = contents->facts.pid ? contents->facts.pid : first_thread,
                           .tid = first_thread,
                           .is_whole = !contents->facts.is_cut};
}
