#include "target/live.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "arch/processor.h"
#include "base/files.h"
#include "base/text.h"
#include "target/processes.h"

#define ENTRIES_A_READ 2048
#define FRAME_MASK ((1ULL << 55) - 1)

/* The bits of an entry in pagemap. */
enum {
    EXCLUSIVE = 56,
    FILE_OR_SHARED = 61,
    SWAPPED = 62,
    PRESENT = 63
};

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    struct hw_chunk *chunk = target_cache_slot(target, start);
    struct iovec local = {chunk->bytes, HW_CHUNK}, remote = {(void *)start, HW_CHUNK};
    if (chunk->address == start)
        return chunk->bytes;
    bool is_read = target->memory_file
                       ? file_read_at(target->memory_file, chunk->bytes, HW_CHUNK, start)
                       : process_vm_readv((pid_t)target->tid, &local, 1, &remote, 1, 0) == HW_CHUNK;
    chunk->address = is_read ? start : 0;
    return chunk->address ? chunk->bytes : NULL;
}

/* Cuts up `*text` as it goes. */
static bool parse_next_area(char **text, struct memory_area *area)
{
    char *at = strsep(text, "\n");
    if (!at || !*at)
        return false;
    *area = (struct memory_area){.start = strtoull(at, &at, 16)};
    area->end = strtoull(at + 1, &at, 16);
    area->is_writable = at[2] == 'w';
    area->is_code = at[3] == 'x';
    area->is_shared = at[4] == 's';
    area->offset = strtoull(at + 5, &at, 16);
    unsigned long major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
    area->device = makedev(major, minor);
    area->inode = strtoull(at, &at, 10);
    if (text_ends_with(at, DELETED_SUFFIX))
        at[strlen(at) - strlen(DELETED_SUFFIX)] = 0;
    area->path = at + strspn(at, " ");
    return true;
}

static struct area_list list_areas(const struct target *target)
{
    struct area_list list = {.text = proc_read(target->tid, "maps", NULL)};
    char *rest = list.text;
    for (struct memory_area area; parse_next_area(&rest, &area);)
        vec_push(&list.areas, area);
    return list;
}

static void parse_usage(const char *line, struct memory_area *area)
{
    const struct {
        const char *label;
        uint64_t *sum;
    } fields[] = {{"Rss:", &area->resident},           {"Pss:", &area->proportional},
                  {"Anonymous:", &area->anonymous},    {"Swap:", &area->swapped},
                  {"Private_Clean:", &area->unshared}, {"Private_Dirty:", &area->unshared}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (*line == *fields[i].label && text_starts_with(line, fields[i].label))
            *fields[i].sum += strtoull(line + strlen(fields[i].label), NULL, 10) << 10;
    if (text_starts_with(line, "VmFlags:")) {
        area->is_unreserved = strstr(line, " nr");
        area->is_device = strstr(line, " io") || strstr(line, " pf") || strstr(line, " mm") ||
                          text_starts_with(area->path, "/dev/nvidia");
    }
}

/* An area's line starts with a number in small letters, and those of its usage with a capital. */
static struct area_list measure_areas(struct target *target)
{
    struct area_list list = {.text = proc_read(target->tid, "smaps", NULL)};
    char *rest = list.text;
    for (struct memory_area area; parse_next_area(&rest, &area);) {
        while (rest && isupper((unsigned char)*rest))
            parse_usage(strsep(&rest, "\n"), &area);
        vec_push(&list.areas, area);
    }
    return list;
}

/* A read of memory that was never written maps this one page, which is nobody's. Without privileges the
 * kernel shows no frames, and this is 0. */
static uint64_t frame_of_zeros(void)
{
    static uint64_t entry;
    const volatile char *page =
        entry ? MAP_FAILED : mmap(NULL, HW_PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED && !*page) {
        int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
        file_read_at(fd, &entry, sizeof(entry), (uintptr_t)page / page_size() * sizeof(entry));
        file_close(fd);
        munmap((void *)page, HW_PAGE);
    }
    return entry & FRAME_MASK ? entry & (FRAME_MASK | 1ULL << PRESENT) : 0;
}

static uint8_t state_of(uint64_t entry, uint64_t zeros)
{
    if (zeros && (entry & (FRAME_MASK | 1ULL << PRESENT)) == zeros)
        return 0;
    return (uint8_t)((entry >> PRESENT & 1) * PAGE_RESIDENT | (entry >> SWAPPED & 1) * PAGE_SWAPPED |
                     (entry >> EXCLUSIVE & 1) * PAGE_UNSHARED | (entry >> FILE_OR_SHARED & 1) * PAGE_OF_FILE);
}

/* One of the kernel's pages may be several of ours. */
static bool read_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    uint64_t entries[ENTRIES_A_READ], zeros = frame_of_zeros();
    unsigned shift = (unsigned)__builtin_ctzll(page_size() / HW_PAGE);
    for (size_t done = 0, part; done < count; done += part) {
        part = MIN(count - done, ENTRIES_A_READ);
        uint64_t ours = start / HW_PAGE + done, first = ours >> shift, last = (ours + part - 1) >> shift;
        if (!file_read_at(target->page_map, entries, (last - first + 1) * sizeof(*entries),
                          first * sizeof(*entries)))
            return false;
        for (size_t i = 0; i < part; i++)
            states[done + i] = state_of(entries[((ours + i) >> shift) - first], zeros);
    }
    return true;
}

static bool read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    return file_read_at(target->memory_file, to, count * HW_PAGE, start);
}

static int open_proc_file(uint32_t tid, const char *name)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/%s", tid, name);
    return descriptor_checked(open(path, O_RDONLY | O_CLOEXEC));
}

bool live_target_open(struct target *target)
{
    target->memory_file = open_proc_file(target->tid, "mem");
    target->page_map = target->memory_file < 0 ? -1 : open_proc_file(target->tid, "pagemap");
    return target->page_map >= 0;
}

void live_target_close(struct target *target)
{
    file_close(target->memory_file);
    file_close(target->page_map);
    target->memory_file = target->page_map = 0;
    target_close(target);
}

static hw_thread_vec list_threads(const struct target *target)
{
    const struct thread_lister *lister = target->source;
    errno = ENOTSUP;
    return lister ? lister->list(lister->context, target->pid) : (hw_thread_vec){0};
}

/* Without privileges there is only its name, which may be another file's by now. */
static int open_by_name(const struct target *target, const struct memory_area *area)
{
    int root = process_open_root(target->tid), fd = root < 0 ? -1 : file_open_regular(root, area->path);
    struct stat status;
    file_close(root);
    if (fd >= 0 && !fstat(fd, &status) && status.st_ino == area->inode)
        return fd;
    file_close(fd);
    errno = EPERM;
    return -1;
}

/* This is the very file that is mapped, even if it has been deleted or replaced. */
static int open_area(const struct target *target, const struct memory_area *area)
{
    char path[80];
    snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, target->tid, area->start,
             area->end);
    int fd = file_open_regular(-1, path);
    return fd < 0 && errno == EPERM ? open_by_name(target, area) : fd;
}

static int open_root(const struct target *target)
{
    return process_open_root(target->tid);
}

const struct target_backend live_backend = {read_chunk, list_areas,    list_threads,     open_area,
                                            open_root,  measure_areas, read_page_states, read_pages};
