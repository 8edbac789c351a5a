#include "binary/elf_file.h"

#include <elfutils/libdwelf.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "arch/processor.h"
#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "records.h"

#define MAX_SEGMENTS 256
#define MAX_NEEDED 1024
#define LEAST_BUILD_ID_SIZE 2
#define PIECE_SIZE (1 << 17)
#define HASH_SAMPLES 16
#define HASH_SAMPLE_SIZE 16384

Elf *elf_file_begin(const struct elf_file *file)
{
    elf_version(EV_CURRENT);
    return elf_begin(file->fd, ELF_C_READ, NULL);
}

/* Hashes samples that are spread evenly over the file, since reading all of a 500 MB library would delay the
 * attach. They cover a small file whole. */
static void hash_contents(struct elf_file *file, uint64_t file_size)
{
    uint8_t sample[HASH_SAMPLE_SIZE];
    uint64_t length = MIN(file_size, sizeof(sample));
    uint64_t last_offset = file_size - length;
    uint64_t hash = file_size;
    for (uint64_t i = 0; i < HASH_SAMPLES; i++)
        if (file_read_at(file->fd, sample, length, last_offset * i / (HASH_SAMPLES - 1)))
            hash = hash_bytes(sample, length, hash);
    snprintf(file->identity, sizeof(file->identity), "%016" PRIx64, hash);
}

static void identify(struct elf_file *file, Elf *elf, uint64_t size)
{
    const void *id;
    ssize_t length = dwelf_elf_gnu_build_id(elf, &id);
    file->has_build_id = length >= LEAST_BUILD_ID_SIZE && 2 * length < ELF_IDENTITY_SIZE;
    if (!file->has_build_id) {
        hash_contents(file, size);
        return;
    }
    char *hex = text_hex(id, (size_t)length);
    snprintf(file->identity, sizeof(file->identity), "%s", hex);
    free(hex);
}

static void read_interpreter(struct elf_file *file, const GElf_Phdr *header)
{
    if (file->interpreter || header->p_filesz >= PATH_MAX)
        return;
    file->interpreter = must_alloc(header->p_filesz + 1);
    file_read_at(file->fd, file->interpreter, header->p_filesz, header->p_offset);
}

static bool lies_in_file(const GElf_Phdr *header, uint64_t file_size)
{
    if (!header->p_filesz)
        return true;
    return header->p_offset <= file_size && header->p_filesz <= file_size - header->p_offset;
}

static void add_segment(struct elf_file *file, const GElf_Phdr *header)
{
    vec_push(&file->segments, (struct elf_segment){.address = header->p_vaddr,
                                                   .offset = header->p_offset,
                                                   .size = header->p_filesz,
                                                   .memory_size = header->p_memsz,
                                                   .is_code = header->p_flags & PF_X,
                                                   .is_writable = header->p_flags & PF_W});
    file->start = MIN(file->start, header->p_vaddr);
    file->end = MAX(file->end, header->p_vaddr + header->p_memsz);
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_segments(struct elf_file *file, Elf *elf, uint64_t file_size)
{
    size_t count;
    if (elf_getphdrnum(elf, &count) || count > MAX_SEGMENTS)
        return "its program headers are damaged";
    file->start = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(elf, (int)i, &header))
            return "it is truncated";
        if (header.p_type == PT_INTERP)
            read_interpreter(file, &header);
        if (header.p_type != PT_LOAD)
            continue;
        if (!lies_in_file(&header, file_size))
            return "it is truncated";
        add_segment(file, &header);
    }
    return file->segments.count ? NULL : "it has nothing to load";
}

/* For a DT_SONAME or a DT_NEEDED entry. */
static void keep_library_name(struct elf_file *file, int64_t tag, const char *name)
{
    if (!name)
        return;
    if (tag == DT_SONAME && !file->soname)
        file->soname = must_format("%.*s", NAME_MAX, name);
    else if (tag == DT_NEEDED && file->needed.count < MAX_NEEDED)
        vec_push(&file->needed, must_format("%.*s", NAME_MAX, name));
}

static void read_dynamic(struct elf_file *file, Elf *elf, Elf_Scn *section, size_t strings)
{
    Elf_Data *data = elf_section_data(section);
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        if (entry.d_tag == DT_SONAME || entry.d_tag == DT_NEEDED)
            keep_library_name(file, entry.d_tag, elf_strptr(elf, strings, entry.d_un.d_val));
        else if (entry.d_tag == DT_FLAGS_1 && entry.d_un.d_val & DF_1_PIE)
            file->is_program = true;
    }
}

static void note_named_section(struct elf_file *file, const char *name, const GElf_Shdr *header)
{
    if (!strcmp(name, ".gcc_except_table")) {
        file->has_exception_tables = true;
    } else if (!strcmp(name, ".nv_fatbin")) {
        file->has_gpu_code = true;
    } else if (!strcmp(name, ".rodata")) {
        file->constants = header->sh_addr;
        file->constants_size = header->sh_size;
    }
}

static void read_sections(struct elf_file *file, Elf *elf)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section; section = elf_nextscn(elf, section)) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header))
            return;
        const char *name = elf_strptr(elf, names, header.sh_name);
        if (name)
            note_named_section(file, name, &header);
        if (header.sh_type == SHT_SYMTAB)
            file->has_symbol_table = true;
        else if (header.sh_type == SHT_DYNAMIC)
            read_dynamic(file, elf, section, header.sh_link);
    }
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_headers(struct elf_file *file, Elf *elf)
{
    struct stat status;
    GElf_Ehdr header;
    if (!elf || fstat(file->fd, &status) || !gelf_getehdr(elf, &header))
        return "it is not an ELF file, or is truncated";
    if (gelf_getclass(elf) != ELFCLASS64)
        return "it is 32-bit code, and only 64-bit code is supported";
    if (header.e_machine != processor->elf_machine)
        return processor_has_link_register() ? "it is not arm64 code" : "it is not x86-64 code";
    const char *problem = read_segments(file, elf, (uint64_t)status.st_size);
    if (problem)
        return problem;
    read_sections(file, elf);
    /* Older linkers do not flag a PIE. Some libraries, such as libc, can be run too, but they have
     * a soname. */
    bool looks_like_pie = file->interpreter && !file->soname;
    file->is_program |= header.e_type == ET_EXEC || looks_like_pie;
    identify(file, elf, (uint64_t)status.st_size);
    return NULL;
}

struct elf_file *elf_file_open(int fd, const char **problem)
{
    struct elf_file *file = must_alloc(sizeof(*file));
    file->fd = fd;
    Elf *elf = elf_file_begin(file);
    *problem = read_headers(file, elf);
    elf_end(elf);
    if (!*problem)
        return file;
    elf_file_close(file);
    return NULL;
}

void elf_file_close(struct elf_file *file)
{
    if (!file)
        return;
    file_close(file->fd);
    vec_free(&file->segments);
    free(file->interpreter);
    free(file->soname);
    string_vec_free(&file->needed);
    free(file);
}

const struct elf_segment *elf_file_segment_at(const struct elf_file *file, uint64_t address)
{
    vec_each(segment, &file->segments)
        if (address - segment->address < segment->size)
            return segment;
    return NULL;
}

bool elf_file_is_code(const struct elf_file *file, uint64_t address)
{
    const struct elf_segment *segment = elf_file_segment_at(file, address);
    return segment && segment->is_code;
}

size_t elf_file_read(const struct elf_file *file, uint64_t address, void *to, size_t size)
{
    const struct elf_segment *segment = elf_file_segment_at(file, address);
    if (!segment)
        return 0;
    uint64_t skipped = address - segment->address;
    size = MIN(size, segment->size - skipped);
    return file_read_at(file->fd, to, size, segment->offset + skipped) ? size : 0;
}

bool elf_file_read_whole(const struct elf_file *file, uint64_t address, void *to, size_t size)
{
    return elf_file_read(file, address, to, size) == size;
}

void elf_file_scan(const struct elf_file *file, uint64_t address, uint64_t size, elf_piece_visitor *visit,
                   void *context)
{
    const size_t room = PIECE_SIZE + ELF_PIECE_OVERLAP;
    uint8_t *bytes = must_resize(NULL, room);
    for (uint64_t done = 0; done < size; done += PIECE_SIZE) {
        size_t got = elf_file_read(file, address + done, bytes, MIN(size - done, room));
        if (!got || !visit(context, address + done, bytes, got))
            break;
    }
    free(bytes);
}

bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias)
{
    vec_each(segment, &file->segments) {
        /* A mapping starts at the page that has the segment's first byte. */
        uint64_t first_page = segment->offset - segment->offset % page_size();
        if (segment->is_code && offset >= first_page && offset < segment->offset + segment->size) {
            uint64_t segment_in_memory = start - offset + segment->offset;
            *bias = segment_in_memory - segment->address;
            return true;
        }
    }
    return false;
}
