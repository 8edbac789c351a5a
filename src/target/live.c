#include "target/live.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/rounding.h"
#include "base/text.h"
#include "target/pagemap.h"
#include "target/processes.h"
#include "target/silent_areas.h"

#define KIB 1024

static bool read_memory(const struct target *target, uint64_t address, void *to, size_t size)
{
    if (target->memory_file)
        return file_read_at(target->memory_file, to, size, address);
    struct iovec local = {.iov_base = to, .iov_len = size};
    struct iovec remote = {.iov_base = (void *)address, .iov_len = size};
    return process_vm_readv((pid_t)target->tid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

static int open_proc_file(uint32_t tid, const char *name)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/%s", tid, name);
    return descriptor_checked(open(path, O_RDONLY | O_CLOEXEC));
}

static bool is_kernels_area(const struct memory_area *area)
{
    return !strcmp(area->path, "[vdso]") || text_starts_with(area->path, "[vvar");
}

/* Gives the bytes that the process would find in a page that it does not have: those of the mapped file, or
 * zeros. */
static bool read_absent_chunk(const struct target *target, const struct memory_area *area, uint64_t start,
                              uint8_t bytes[HW_CHUNK])
{
    memset(bytes, 0, HW_CHUNK);
    if (!area->inode)
        return true;
    int fd = target_open_area(target, area);
    bool is_read = fd >= 0 && pread(fd, bytes, HW_CHUNK, (off_t)(area->offset + (start - area->start))) > 0;
    file_close(fd);
    return is_read;
}

/* A read of an absent page would make it resident. */
static bool fetch_from_open_target(struct target *target, uint64_t start, uint8_t bytes[HW_CHUNK])
{
    uint8_t state;
    if (!target_page_states(target, round_down(start, HW_PAGE), 1, &state))
        return false;
    if (state)
        return read_memory(target, start, bytes, HW_CHUNK);
    if (!target->known_areas->text)
        *target->known_areas = target_areas(target);
    const struct memory_area *area = area_list_find(target->known_areas, start);
    return area && !is_kernels_area(area) && read_absent_chunk(target, area, start, bytes);
}

static bool is_page_absent(const struct target *target, uint64_t page)
{
    struct target_cache *cache = target->cache;
    if (page == cache->present_page)
        return false;
    if (!cache->page_map)
        cache->page_map = open_proc_file(target->tid, "pagemap");
    uint8_t state;
    if (pagemap_read_states(cache->page_map, page, 1, &state) && !state)
        return true;
    cache->present_page = page;
    return false;
}

/* A userfaultfd can be registered for anonymous memory, and for any mapping of a file in tmpfs or hugetlbfs.
 * None of them has a block device, so their major number is 0. */
static bool may_have_fault_handler(const struct memory_area *area)
{
    return !is_kernels_area(area) && (area->is_shared || major(area->device) == 0);
}

/* To read an absent page that has a handler would send that a fault which the process has never had, and
 * would wait for its answer. */
static bool fetch_from_unopened_target(const struct target *target, uint64_t start, uint8_t bytes[HW_CHUNK])
{
    if (!is_page_absent(target, round_down(start, HW_PAGE)))
        return read_memory(target, start, bytes, HW_CHUNK);
    struct area_list *areas = &target->cache->areas;
    if (!areas->text)
        *areas = live_target_bare_areas(target);
    const struct memory_area *area = area_list_find(areas, start);
    if (!area || area->is_unreadable)
        return false;
    if (may_have_fault_handler(area))
        return read_absent_chunk(target, area, start, bytes);
    return read_memory(target, start, bytes, HW_CHUNK);
}

static bool fetch_chunk(struct target *target, uint64_t start, uint8_t bytes[HW_CHUNK])
{
    if (silent_areas_would_block(target->pid, target->tid, start))
        return false;
    if (target->known_areas)
        return fetch_from_open_target(target, start, bytes);
    return fetch_from_unopened_target(target, start, bytes);
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    struct hw_chunk *chunk = target_cache_slot(target, start);
    if (chunk->address == start)
        return chunk->bytes;
    /* For an unmapped address, /proc/PID/mem takes the process's mmap lock for writing, in order to grow a
     * stack. That means waiting until a paused thread has had its turn on a CPU. Walkers often follow a null
     * pointer, so that case is answered here. */
    if (start < HW_PAGE)
        return NULL;
    bool is_read = fetch_chunk(target, start, chunk->bytes);
    chunk->address = is_read ? start : 0;
    return is_read ? chunk->bytes : NULL;
}

/* Reads a number, and moves `*text` past it and the one character that ends it. */
static uint64_t take_number(char **text, int base)
{
    uint64_t number = strtoull(*text, text, base);
    if (**text)
        ++*text;
    return number;
}

/* Takes the next line off `*text`, and returns false if there is none. The area's path points into the line.
 *
 *     7f1c2a026000-7f1c2a17b000 r-xp 00026000 fe:01 1316     /usr/lib/libc.so.6
 *     start        end               offset   device inode   path
 */
static bool parse_next_area(char **text, struct memory_area *area)
{
    char *at = strsep(text, "\n");
    if (!at || !*at)
        return false;
    *area = (struct memory_area){0};
    area->start = take_number(&at, 16);
    area->end = take_number(&at, 16);
    const char *permissions = at;
    area->is_unreadable = permissions[0] != 'r';
    area->is_writable = permissions[1] == 'w';
    area->is_code = permissions[2] == 'x';
    area->is_shared = permissions[3] == 's';
    at += strlen("rwxp");
    area->offset = take_number(&at, 16);
    uint64_t major = take_number(&at, 16);
    uint64_t minor = take_number(&at, 16);
    area->device = makedev(major, minor);
    area->inode = take_number(&at, 10);
    path_strip_deleted(at);
    area->path = at + strspn(at, " ");
    return true;
}

struct area_list live_target_bare_areas(const struct target *target)
{
    struct area_list list = {.text = proc_read(target->tid, "maps", NULL)};
    char *rest = list.text;
    struct memory_area area;
    while (parse_next_area(&rest, &area))
        vec_push(&list.areas, area);
    return list;
}

static struct area_list list_areas(const struct target *target)
{
    struct area_list list = live_target_bare_areas(target);
    silent_areas_note(target->pid, target->tid, &list);
    return list;
}

/* proc(5) lists the flags. These three are those of memory-mapped I/O, of raw page frames, and of a mixture
 * of such frames with normal pages. */
static bool has_flags_of_device(const char *flags)
{
    return strstr(flags, " io") || strstr(flags, " pf") || strstr(flags, " mm");
}

/* smaps has the pages of hugetlbfs on lines of their own, and in none of its other sizes. It does not say how
 * many processes map a shared one, so that counts in full towards the proportional size. */
static void add_huge_pages(const char *line, struct memory_area *area)
{
    bool is_private = text_starts_with(line, "Private_Hugetlb:");
    if (!is_private && !text_starts_with(line, "Shared_Hugetlb:"))
        return;
    uint64_t bytes = strtoull(strchr(line, ':') + 1, NULL, 10) * KIB;
    area->resident += bytes;
    area->proportional += bytes;
    if (is_private)
        area->unshared += bytes;
    if (!area->is_shared)
        area->anonymous += bytes;
}

/* Adds what one line of smaps, such as "Rss:  8 kB", says about the area. */
static void parse_usage(const char *line, struct memory_area *area)
{
    const struct {
        const char *label;
        uint64_t *sum;
    } fields[] = {{"Rss:", &area->resident},           {"Pss:", &area->proportional},
                  {"Anonymous:", &area->anonymous},    {"Swap:", &area->swapped},
                  {"Private_Clean:", &area->unshared}, {"Private_Dirty:", &area->unshared}};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *label = fields[i].label;
        /* The file may have a million lines, and the first letter rules out most without a call. */
        if (line[0] == label[0] && text_starts_with(line, label))
            *fields[i].sum += strtoull(line + strlen(label), NULL, 10) * KIB;
    }
    if (line[0] == 'P' || line[0] == 'S')
        add_huge_pages(line, area);
    if (text_starts_with(line, "VmFlags:")) {
        area->is_unreserved = strstr(line, " nr") != NULL;
        area->is_hugetlb = strstr(line, " ht") != NULL;
        area->may_be_written = strstr(line, " mw") != NULL;
        area->is_device = has_flags_of_device(line) || text_starts_with(area->path, "/dev/nvidia");
    }
}

/* In smaps each line of maps is followed by lines about the area's usage. Those start with a capital letter,
 * which an address never does. */
static struct area_list measure_areas(struct target *target)
{
    struct area_list list = {.text = proc_read(target->tid, "smaps", NULL)};
    char *rest = list.text;
    struct memory_area area;
    while (parse_next_area(&rest, &area)) {
        while (rest && isupper((unsigned char)*rest))
            parse_usage(strsep(&rest, "\n"), &area);
        vec_push(&list.areas, area);
    }
    return list;
}

static bool read_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    return pagemap_read_states(target->page_map, start, count, states);
}

static bool read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    return file_read_at(target->memory_file, to, count * HW_PAGE, start);
}

bool live_target_open(struct target *target)
{
    target->memory_file = open_proc_file(target->tid, "mem");
    target->page_map = target->memory_file < 0 ? -1 : open_proc_file(target->tid, "pagemap");
    if (target->page_map < 0)
        return false;
    target->known_areas = must_alloc(sizeof(*target->known_areas));
    return true;
}

void live_target_close(struct target *target)
{
    file_close(target->memory_file);
    file_close(target->page_map);
    target->memory_file = 0;
    target->page_map = 0;
    if (target->known_areas)
        area_list_free(target->known_areas);
    free(target->known_areas);
    target->known_areas = NULL;
    target_close(target);
}

static hw_thread_vec list_threads(const struct target *target)
{
    const struct thread_lister *lister = target->source;
    if (!lister) {
        errno = ENOTSUP;
        return (hw_thread_vec){0};
    }
    return lister->list(lister->context, target->pid);
}

/* The path may lead to another file by now, so the inode must match. Any failure is reported as EPERM, since
 * privileges would have avoided it. */
static int open_by_path(const struct target *target, const struct memory_area *area)
{
    int root = process_open_root(target->tid);
    int fd = root < 0 ? -1 : file_open_regular(root, area->path);
    file_close(root);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == area->inode)
        return fd;
    file_close(fd);
    errno = EPERM;
    return -1;
}

/* map_files has the very file that is mapped, even if it has been deleted or replaced. It
 * needs privileges. */
static int open_area(const struct target *target, const struct memory_area *area)
{
    if (!area_file_answers(target->tid, area)) {
        errno = EHOSTDOWN;
        return -1;
    }
    char path[80];
    snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, target->tid, area->start,
             area->end);
    int fd = file_open_regular(-1, path);
    return fd < 0 && errno == EPERM ? open_by_path(target, area) : fd;
}

static int open_root(const struct target *target)
{
    return process_open_root(target->tid);
}

const struct target_backend live_backend = {
    .chunk = read_chunk,
    .areas = list_areas,
    .threads = list_threads,
    .open_area = open_area,
    .open_root = open_root,
    .measure_areas = measure_areas,
    .page_states = read_page_states,
    .read_pages = read_pages,
};
