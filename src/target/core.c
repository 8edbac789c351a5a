#include "target/core.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/procfs.h>
#include <sys/stat.h>

#include "arch/registers.h"
#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "target/decompress.h"
#include "target/processes.h"

#define MAX_SEGMENTS (1 << 20)
#define MAX_NOTES (256 << 20)

struct dumped_range {
    uint64_t start, size, offset;
};

struct core {
    int fd, root;
    struct core_facts facts;
    VEC(struct dumped_range) dumped; /* sorted */
    struct area_list mapped, files;  /* from the segments and from NT_FILE, whose text is the notes */
    hw_thread_vec threads;
};

/* Up to its registers, the note is the same on both processors. */
static void read_thread(struct core *core, const char *note, size_t size)
{
    struct elf_prstatus status;
    const size_t head = offsetof(struct elf_prstatus, pr_reg), length = 8UL * processor->registers_in_core;
    if (size < head + length)
        return;
    memcpy(&status, note, head);
    struct hw_thread thread = {.tid = (uint32_t)status.pr_pid, .inner_tid = (uint32_t)status.pr_pid};
    memcpy(thread.registers, note + head, length);
    if (processor->thread_pointer_in_core)
        thread.thread_pointer = thread.registers[processor->thread_pointer_in_core];
    if (!core->threads.count)
        core->facts.signal = (uint32_t)status.pr_cursig;
    vec_push(&core->threads, thread);
}

/* A count and the page size, then the start, end and first page of each area, then their paths. */
static void read_files(struct core *core, char *note, size_t size)
{
    uint64_t head[2], entry[3];
    if (size <= sizeof(head) || note[size - 1] || core->files.areas.count)
        return;
    memcpy(head, note, sizeof(head));
    page_size_choose(head[1]);
    if (head[0] > (size - sizeof(head)) / sizeof(entry))
        return;
    char *path = note + sizeof(head) + head[0] * sizeof(entry);
    for (uint64_t i = 0; i < head[0] && path < note + size; i++) {
        size_t length = strlen(path);
        if (text_ends_with(path, DELETED_SUFFIX))
            path[length - strlen(DELETED_SUFFIX)] = 0;
        memcpy(entry, note + sizeof(head) + i * sizeof(entry), sizeof(entry));
        if (entry[0] < entry[1])
            vec_push(&core->files.areas, (struct memory_area){entry[0], entry[1], entry[2] * head[1],
                                                              .inode = hash_string(path) | 1, .path = path});
        path += length + 1;
    }
}

static void read_note(struct core *core, uint32_t type, char *note, size_t size)
{
    struct elf_prpsinfo process;
    siginfo_t signal;
    if (type == NT_PRSTATUS) {
        read_thread(core, note, size);
    } else if (type == NT_ARM_TLS && size >= sizeof(uint64_t) && core->threads.count) {
        memcpy(&core->threads.items[core->threads.count - 1].thread_pointer, note, sizeof(uint64_t));
    } else if (type == NT_FILE) {
        read_files(core, note, size);
    } else if (type == NT_PRPSINFO && size >= sizeof(process)) {
        memcpy(&process, note, sizeof(process));
        core->facts.pid = (uint32_t)process.pr_pid;
        core->facts.parent = (uint32_t)process.pr_ppid;
        core->facts.is_forked = process.pr_flag & PF_FORKNOEXEC;
        snprintf(core->facts.name, sizeof(core->facts.name), "%.*s", (int)sizeof(core->facts.name) - 1,
                 process.pr_fname);
    } else if (type == NT_SIGINFO && size >= sizeof(signal) && core->threads.count == 1) {
        memcpy(&signal, note, sizeof(signal));
        core->facts.code = signal.si_code;
        core->facts.fault_address =
            signal.si_code > 0 && signal.si_code != SI_KERNEL ? (uintptr_t)signal.si_addr : 0;
    }
}

static void read_notes(struct core *core, const Elf64_Phdr *segment)
{
    if (core->files.text || segment->p_filesz > MAX_NOTES)
        return;
    char *notes = core->files.text = must_alloc(segment->p_filesz + 1);
    if (!file_read_at(core->fd, notes, segment->p_filesz, segment->p_offset))
        return;
    Elf64_Nhdr header;
    for (uint64_t at = 0; at + sizeof(header) <= segment->p_filesz;) {
        memcpy(&header, notes + at, sizeof(header));
        uint64_t name = at + sizeof(header), body = name + ((header.n_namesz + 3ULL) & ~3ULL);
        if (body + header.n_descsz > segment->p_filesz)
            return;
        if (!strcmp(notes + name, header.n_type == NT_ARM_TLS ? "LINUX" : "CORE"))
            read_note(core, header.n_type, notes + body, header.n_descsz);
        at = body + ((header.n_descsz + 3ULL) & ~3ULL);
    }
}

static void add_segment(struct core *core, const Elf64_Phdr *segment, uint64_t file_size)
{
    uint64_t end = segment->p_vaddr + segment->p_memsz,
             present = file_size - MIN(file_size, segment->p_offset);
    if (end <= segment->p_vaddr)
        return;
    core->facts.is_cut |= present < segment->p_filesz;
    if (segment->p_filesz)
        vec_push(&core->dumped,
                 (struct dumped_range){segment->p_vaddr, MIN(segment->p_filesz, segment->p_memsz),
                                       segment->p_offset});
    vec_push(&core->mapped.areas,
             (struct memory_area){segment->p_vaddr, end, .is_code = segment->p_flags & PF_X,
                                  .is_writable = segment->p_flags & PF_W, .path = ""});
}

/* Both kinds of item have their start first. */
static void sort_by_start(struct core *core)
{
    vec_sort(&core->dumped, compare_u64);
    vec_sort(&core->mapped.areas, compare_u64);
    vec_sort(&core->files.areas, compare_u64);
}

/* gdb has no segment for a part of a file that is unchanged, so that may be code. */
static void merge_files(struct core *core)
{
    struct area_list without_segment = {0};
    sort_by_start(core);
    vec_each(file, &core->files.areas) {
        const struct memory_area *found = area_list_find(&core->mapped, file->start);
        file->is_code = !found || found->is_code;
        file->is_writable = found && found->is_writable;
        if (found && found->start == file->start)
            core->mapped.areas.items[found - core->mapped.areas.items] = *file;
        else if (!found)
            vec_push(&without_segment.areas, *file);
    }
    vec_append(&core->mapped.areas, &without_segment.areas);
    area_list_free(&without_segment);
    sort_by_start(core);
}

static const char *read_headers(struct core *core)
{
    Elf64_Ehdr header;
    Elf64_Shdr first_section;
    struct stat status;
    if (fstat(core->fd, &status) || !file_read_at(core->fd, &header, sizeof(header), 0) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return "it is no ELF file";
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || !processor_choose(header.e_machine))
        return "it is from neither an x86-64 nor an arm64 process";
    if (header.e_type != ET_CORE)
        return "it is a program or a library, not a core file";
    uint64_t count = header.e_phnum;
    if (count == PN_XNUM && file_read_at(core->fd, &first_section, sizeof(first_section), header.e_shoff))
        count = first_section.sh_info;
    Elf64_Phdr segment;
    for (uint64_t i = 0; i < MIN(count, MAX_SEGMENTS) && file_read_at(core->fd, &segment, sizeof(segment),
                                                                      header.e_phoff + i * sizeof(segment));
         i++) {
        if (segment.p_type == PT_NOTE)
            read_notes(core, &segment);
        else if (segment.p_type == PT_LOAD)
            add_segment(core, &segment, (uint64_t)status.st_size);
    }
    merge_files(core);
    return core->threads.count ? NULL : "it ends before its list of threads";
}

static void find_waiting_threads(struct core *core)
{
    struct target memory = core_target(core);
    vec_each(thread, &core->threads) {
        uint8_t around[CODE_CONTEXT_SIZE] = {0};
        target_read(&memory, thread->registers[processor->ip] - sizeof(around) / 2, around, sizeof(around));
        thread->state = registers_resume_waiting(thread->registers, around) ? HW_TASK_INTERRUPTIBLE : 0;
    }
    target_close(&memory);
}

struct core *core_open(int fd, int root, const char **problem)
{
    struct core *core = must_alloc(sizeof(*core));
    *core = (struct core){.fd = fd, .root = root};
    if (!(*problem = decompress_if_needed(&core->fd)) && !(*problem = read_headers(core))) {
        find_waiting_threads(core);
        return core;
    }
    core_close(core);
    return NULL;
}

void core_close(struct core *core)
{
    if (!core)
        return;
    file_close(core->fd);
    file_close(core->root);
    vec_free(&core->dumped);
    area_list_free(&core->mapped);
    area_list_free(&core->files);
    vec_free(&core->threads);
    free(core);
}

const struct core_facts *core_facts(const struct core *core)
{
    return &core->facts;
}

static bool read_dumped(const struct core *core, uint64_t start, uint8_t bytes[HW_CHUNK], bool *is_dumped)
{
    size_t below = vec_count_up_to(&core->dumped, start, start);
    const struct dumped_range *range = below ? &core->dumped.items[below - 1] : NULL;
    *is_dumped = range && start - range->start < range->size;
    return *is_dumped && file_read_at(core->fd, bytes, HW_CHUNK, range->offset + start - range->start);
}

/* A core has the first page of each ELF file, with its build ID. Another build would give wrong names. */
static bool is_same_build(const struct core *core, const struct memory_area *area, int fd)
{
    uint8_t then[HW_CHUNK], now[HW_CHUNK];
    bool is_dumped;
    for (size_t i = vec_count_up_to(&core->files.areas, start, area->start); i--;) {
        const struct memory_area *first = &core->files.areas.items[i];
        if (first->inode == area->inode && !first->offset)
            return !read_dumped(core, first->start, then, &is_dumped) || memcmp(then, ELFMAG, SELFMAG) != 0 ||
                   (file_read_at(fd, now, HW_CHUNK, 0) && !memcmp(then, now, HW_CHUNK));
    }
    return true;
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    const struct core *core = target->source;
    int fd = file_open_regular(core->root, area->path);
    if (fd < 0 || is_same_build(core, area, fd))
        return fd;
    file_close(fd);
    errno = ESTALE;
    return -1;
}

static bool read_from_file(const struct target *target, uint64_t start, uint8_t bytes[HW_CHUNK])
{
    const struct memory_area *area = area_list_find(&((const struct core *)target->source)->files, start);
    int fd = area ? open_area(target, area) : -1;
    bool is_read = fd >= 0 && file_read_at(fd, bytes, HW_CHUNK, area->offset + start - area->start);
    file_close(fd);
    return is_read;
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    const struct core *core = target->source;
    struct hw_chunk *chunk = target_cache_slot(target, start);
    if (chunk->address == start)
        return chunk->bytes;
    bool is_dumped, is_read = read_dumped(core, start, chunk->bytes, &is_dumped) ||
                              (!is_dumped && read_from_file(target, start, chunk->bytes));
    chunk->address = is_read ? start : 0;
    return is_read ? chunk->bytes : NULL;
}

static struct area_list list_areas(const struct target *target)
{
    struct area_list list = {0};
    vec_append(&list.areas, &((const struct core *)target->source)->mapped.areas);
    return list;
}

static hw_thread_vec list_threads(const struct target *target)
{
    hw_thread_vec threads = {0};
    vec_append(&threads, &((const struct core *)target->source)->threads);
    errno = 0;
    return threads;
}

static int open_root(const struct target *target)
{
    const struct core *core = target->source;
    return core->root < 0 ? -1 : fcntl(core->root, F_DUPFD_CLOEXEC, 0);
}

static bool read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    const struct core *core = target->source;
    size_t below = vec_count_up_to(&core->dumped, start, start);
    const struct dumped_range *range = below ? &core->dumped.items[below - 1] : NULL;
    return range && start - range->start + count * HW_PAGE <= range->size &&
           file_read_at(core->fd, to, count * HW_PAGE, range->offset + start - range->start);
}

/* A core does not say what was resident. A page that was never touched is all zeros. */
static bool read_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    static const uint8_t zeros[HW_PAGE];
    uint8_t page[HW_PAGE];
    for (size_t i = 0; i < count; i++)
        if (read_pages(target, start + i * HW_PAGE, 1, page) && memcmp(page, zeros, HW_PAGE) != 0)
            states[i] = PAGE_RESIDENT | PAGE_UNSHARED;
    return true;
}

static struct area_list measure_areas(struct target *target)
{
    const struct core *core = target->source;
    struct area_list list = list_areas(target);
    struct stat status = {0};
    fstat(core->fd, &status);
    /* Segments of a hostile file may all lie at one offset. */
    uint64_t pages_left = (uint64_t)status.st_size / HW_PAGE;
    vec_each(range, &core->dumped) {
        struct memory_area *area = (struct memory_area *)area_list_find(&list, range->start);
        for (uint64_t at = 0; area && at < range->size && pages_left; at += HW_PAGE, pages_left--) {
            uint8_t state;
            target_page_states(target, range->start + at, 1, &state);
            area->resident += state ? HW_PAGE : 0;
        }
    }
    vec_each(area, &list.areas) {
        area->unshared = area->proportional = area->resident;
        area->anonymous = area->inode ? 0 : area->resident;
    }
    return list;
}

struct target core_target(const struct core *core)
{
    static const struct target_backend backend = {read_chunk, list_areas,    list_threads,     open_area,
                                                  open_root,  measure_areas, read_page_states, read_pages};
    uint32_t first = core->threads.items[0].tid;
    return (struct target){&backend, core, core->facts.pid ? core->facts.pid : first, first,
                           .is_whole = !core->facts.is_cut};
}
