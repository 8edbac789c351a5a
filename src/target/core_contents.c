/* A core is an ELF file with two kinds of segment. Each PT_LOAD stands for an area, and has its bytes if they
 * were dumped. The one PT_NOTE has all else, as a series of notes:
 *
 *     NT_PRSTATUS   starts a thread, and has its id and its registers
 *     NT_ARM_TLS    the thread pointer of the thread before it, on arm64
 *     NT_SIGINFO    the signal of the thread before it
 *     NT_PRPSINFO   the process's id and name
 *     NT_FILE       which file each area maps
 *
 * Any number in the file may be false. Nothing in it need be aligned, so structures are copied out. */
#include "target/core_contents.h"

#include <assert.h>
#include <elf.h>
#include <signal.h>
#include <stdio.h>
#include <sys/procfs.h>
#include <sys/stat.h>

#include "arch/processor.h"
#include "base/files.h"
#include "base/map.h"
#include "target/processes.h"

#define MAX_SEGMENTS (1 << 20)
#define MAX_NOTES_SIZE (256 << 20)
#define NOTE_ALIGNMENT 4

/* Up to its registers, the note is the same on both processors. */
static void read_thread_note(struct core_contents *contents, const char *note, size_t size)
{
    const size_t registers_at = offsetof(struct elf_prstatus, pr_reg);
    const size_t registers_size = processor->registers_in_core * sizeof(uint64_t);
    if (size < registers_at + registers_size)
        return;
    struct elf_prstatus status;
    memcpy(&status, note, registers_at);
    struct hw_thread thread = {.tid = (uint32_t)status.pr_pid, .inner_tid = (uint32_t)status.pr_pid};
    assert(registers_size <= sizeof(thread.registers));
    memcpy(thread.registers, note + registers_at, registers_size);
    if (processor->thread_pointer_in_core)
        thread.thread_pointer = thread.registers[processor->thread_pointer_in_core];
    if (contents->threads.count == 0)
        contents->facts.signal = (uint32_t)status.pr_cursig;
    vec_push(&contents->threads, thread);
}

static void read_thread_pointer_note(struct core_contents *contents, const char *note, size_t size)
{
    if (size < sizeof(uint64_t) || contents->threads.count == 0)
        return;
    struct hw_thread *latest = &contents->threads.items[contents->threads.count - 1];
    memcpy(&latest->thread_pointer, note, sizeof(uint64_t));
}

static void read_signal_note(struct core_contents *contents, const char *note, size_t size)
{
    siginfo_t signal;
    bool is_of_first_thread = contents->threads.count == 1;
    if (size < sizeof(signal) || !is_of_first_thread)
        return;
    memcpy(&signal, note, sizeof(signal));
    bool has_address = signal.si_code > 0 && signal.si_code != SI_KERNEL;
    contents->facts.code = signal.si_code;
    contents->facts.fault_address = has_address ? (uintptr_t)signal.si_addr : 0;
}

static void read_process_note(struct core_facts *facts, const char *note, size_t size)
{
    struct elf_prpsinfo process;
    if (size < sizeof(process))
        return;
    memcpy(&process, note, sizeof(process));
    facts->pid = (uint32_t)process.pr_pid;
    facts->parent = (uint32_t)process.pr_ppid;
    facts->is_forked = process.pr_flag & PF_FORKNOEXEC;
    snprintf(facts->name, sizeof(facts->name), "%.*s", (int)sizeof(facts->name) - 1, process.pr_fname);
}

/* The note has a header, then an entry for each area, and then a terminated path for each. */
static void read_files_note(struct area_list *files, char *note, size_t size)
{
    struct {
        uint64_t count, page_size;
    } header;
    struct {
        uint64_t start, end, first_page;
    } entry;
    bool is_repeated = files->areas.count > 0;
    if (is_repeated || size <= sizeof(header) || note[size - 1] != '\0')
        return;
    memcpy(&header, note, sizeof(header));
    page_size_choose(header.page_size);
    if (header.count > (size - sizeof(header)) / sizeof(entry))
        return;

    char *entries = note + sizeof(header);
    char *path = entries + header.count * sizeof(entry);
    for (uint64_t i = 0; i < header.count && path < note + size; i++) {
        char *next_path = path + strlen(path) + 1;
        path_strip_deleted(path);
        memcpy(&entry, entries + i * sizeof(entry), sizeof(entry));
        /* A core has no inodes, so a hash of the path tells files apart. */
        struct memory_area area = {.start = entry.start,
                                   .end = entry.end,
                                   .offset = entry.first_page * header.page_size,
                                   .inode = hash_string(path) | 1,
                                   .path = path};
        if (area.start < area.end)
            vec_push(&files->areas, area);
        path = next_path;
    }
}

static void read_note(struct core_contents *contents, uint32_t type, char *note, size_t size)
{
    switch (type) {
    case NT_PRSTATUS:
        read_thread_note(contents, note, size);
        break;
    case NT_ARM_TLS:
        read_thread_pointer_note(contents, note, size);
        break;
    case NT_SIGINFO:
        read_signal_note(contents, note, size);
        break;
    case NT_PRPSINFO:
        read_process_note(&contents->facts, note, size);
        break;
    case NT_FILE:
        read_files_note(&contents->files, note, size);
        break;
    default:
        break;
    }
}

static uint64_t padded_size(uint64_t size)
{
    return (size + NOTE_ALIGNMENT - 1) / NOTE_ALIGNMENT * NOTE_ALIGNMENT;
}

/* Each note is a header, the name of its owner and a body. A type has a meaning only under its owner. */
static void read_notes(struct core_contents *contents, int fd, const Elf64_Phdr *segment)
{
    uint64_t size = segment->p_filesz;
    bool is_repeated = contents->files.text != NULL;
    if (is_repeated || size > MAX_NOTES_SIZE)
        return;
    /* The extra byte ends a name that has no end of its own. */
    char *notes = must_alloc(size + 1);
    contents->files.text = notes;
    if (!file_read_at(fd, notes, size, segment->p_offset))
        return;

    Elf64_Nhdr header;
    for (uint64_t at = 0; at + sizeof(header) <= size;) {
        memcpy(&header, notes + at, sizeof(header));
        uint64_t owner_at = at + sizeof(header);
        uint64_t body_at = owner_at + padded_size(header.n_namesz);
        if (body_at + header.n_descsz > size)
            return;
        const char *expected_owner = header.n_type == NT_ARM_TLS ? "LINUX" : "CORE";
        if (!strcmp(notes + owner_at, expected_owner))
            read_note(contents, header.n_type, notes + body_at, header.n_descsz);
        at = body_at + padded_size(header.n_descsz);
    }
}

static void add_loaded_segment(struct core_contents *contents, const Elf64_Phdr *segment, uint64_t file_size)
{
    struct memory_area area = {.start = segment->p_vaddr,
                               .end = segment->p_vaddr + segment->p_memsz,
                               .is_code = segment->p_flags & PF_X,
                               .is_writable = segment->p_flags & PF_W,
                               .path = ""};
    if (area.end <= area.start)
        return;
    vec_push(&contents->mapped.areas, area);

    struct dumped_range range = {
        .start = area.start, .size = MIN(segment->p_filesz, segment->p_memsz), .offset = segment->p_offset};
    if (range.size > 0)
        vec_push(&contents->dumped, range);
    uint64_t left_in_file = file_size - MIN(file_size, segment->p_offset);
    if (left_in_file < segment->p_filesz)
        contents->facts.is_cut = true;
}

/* A count that is too large for the ELF header is in the header of the first section. */
static uint64_t count_segments(int fd, const Elf64_Ehdr *header)
{
    Elf64_Shdr first_section;
    if (header->e_phnum == PN_XNUM &&
        file_read_at(fd, &first_section, sizeof(first_section), header->e_shoff))
        return MIN(first_section.sh_info, MAX_SEGMENTS);
    return header->e_phnum;
}

static void read_segments(struct core_contents *contents, int fd, const Elf64_Ehdr *header,
                          uint64_t file_size)
{
    uint64_t count = count_segments(fd, header);
    for (uint64_t i = 0; i < count; i++) {
        Elf64_Phdr segment;
        if (!file_read_at(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)))
            return;
        if (segment.p_type == PT_NOTE)
            read_notes(contents, fd, &segment);
        else if (segment.p_type == PT_LOAD)
            add_loaded_segment(contents, &segment, file_size);
    }
}

_Static_assert(offsetof(struct dumped_range, start) == 0 && offsetof(struct memory_area, start) == 0,
               "compare_u64() sorts by the first member");

/* Segments have the permissions and NT_FILE has the files, so this gives each area both. gdb writes no
 * segment for a part of a file that is unchanged. Such a part is added, and taken for code, as it may be. */
static void merge_files_into_areas(struct area_list *mapped, struct area_list *files)
{
    struct area_list without_segment = {0};
    vec_sort(&mapped->areas, compare_u64);
    vec_sort(&files->areas, compare_u64);
    vec_each(file, &files->areas) {
        struct memory_area *segment = (struct memory_area *)area_list_find(mapped, file->start);
        if (!segment) {
            file->is_code = true;
            vec_push(&without_segment.areas, *file);
            continue;
        }
        file->is_code = segment->is_code;
        file->is_writable = segment->is_writable;
        if (segment->start == file->start)
            *segment = *file;
    }
    vec_append(&mapped->areas, &without_segment.areas);
    vec_sort(&mapped->areas, compare_u64);
    area_list_free(&without_segment);
}

const char *core_contents_read(struct core_contents *contents, int fd)
{
    Elf64_Ehdr header;
    struct stat status;
    bool has_header = fstat(fd, &status) == 0 && file_read_at(fd, &header, sizeof(header), 0);
    if (!has_header || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return "it is no ELF file";
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || !processor_choose(header.e_machine))
        return "it is from neither an x86-64 nor an arm64 process";
    if (header.e_type != ET_CORE)
        return "it is a program or a library, not a core file";

    read_segments(contents, fd, &header, (uint64_t)status.st_size);
    vec_sort(&contents->dumped, compare_u64);
    merge_files_into_areas(&contents->mapped, &contents->files);
    return contents->threads.count > 0 ? NULL : "it ends before its list of threads";
}

void core_contents_free(struct core_contents *contents)
{
    vec_free(&contents->dumped);
    area_list_free(&contents->mapped);
    area_list_free(&contents->files);
    vec_free(&contents->threads);
}
