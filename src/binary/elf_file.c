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

#define NAMES_FETCHED_AHEAD 8
#define MAX_SEGMENTS 256
#define MAX_NEEDED 1024
#define MAX_TABLE_SIZE (1ULL << 30)
#define HASH_SAMPLES 16
#define HASH_SAMPLE_SIZE 16384

Elf *elf_file_begin(const struct elf_file *file)
{
    elf_version(EV_CURRENT);
    return elf_begin(file->fd, ELF_C_READ, NULL);
}

/* Reading all of a 500 MB library would delay the attach. Small files are covered whole. */
static void hash_contents(struct elf_file *file, uint64_t size)
{
    uint8_t sample[HASH_SAMPLE_SIZE];
    uint64_t hash = size, length = MIN(size, sizeof(sample));
    for (uint64_t i = 0; i < HASH_SAMPLES; i++)
        if (file_read_at(file->fd, sample, length, (size - length) * i / (HASH_SAMPLES - 1)))
            hash = hash_bytes(sample, length, hash);
    snprintf(file->identity, sizeof(file->identity), "%016" PRIx64, hash);
}

static void identify(struct elf_file *file, Elf *elf, uint64_t size)
{
    const void *id;
    ssize_t length = dwelf_elf_gnu_build_id(elf, &id);
    file->has_build_id = length >= 2 && 2 * length < ELF_IDENTITY_SIZE;
    if (!file->has_build_id) {
        hash_contents(file, size);
        return;
    }
    char *hex = text_hex(id, (size_t)length);
    snprintf(file->identity, sizeof(file->identity), "%s", hex);
    free(hex);
}

static const char *read_segments(struct elf_file *file, Elf *elf, uint64_t size)
{
    size_t count;
    if (elf_getphdrnum(elf, &count) || count > MAX_SEGMENTS)
        return "its program headers are damaged";
    file->start = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(elf, (int)i, &header))
            return "it is truncated";
        if (header.p_type == PT_INTERP && header.p_filesz < PATH_MAX && !file->interpreter) {
            file->interpreter = must_alloc(header.p_filesz + 1);
            file_read_at(file->fd, file->interpreter, header.p_filesz, header.p_offset);
        }
        if (header.p_type != PT_LOAD)
            continue;
        if (header.p_filesz && (header.p_offset > size || header.p_filesz > size - header.p_offset))
            return "it is truncated";
        vec_push(&file->segments,
                 (struct elf_segment){header.p_vaddr, header.p_offset, header.p_filesz, header.p_memsz,
                                      header.p_flags & PF_X, header.p_flags & PF_W});
        file->start = MIN(file->start, header.p_vaddr);
        file->end = MAX(file->end, header.p_vaddr + header.p_memsz);
    }
    return file->segments.count ? NULL : "it has nothing to load";
}

static Elf_Data *table_data(Elf_Scn *section, const GElf_Shdr *header)
{
    return section && header->sh_size <= MAX_TABLE_SIZE ? elf_getdata(section, NULL) : NULL;
}

static void read_dynamic(struct elf_file *file, Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Data *data = table_data(section, header);
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        bool is_name = entry.d_tag == DT_SONAME || entry.d_tag == DT_NEEDED;
        const char *name = is_name ? elf_strptr(elf, header->sh_link, entry.d_un.d_val) : NULL;
        if (name && entry.d_tag == DT_SONAME && !file->soname)
            file->soname = must_format("%.*s", NAME_MAX, name);
        if (name && entry.d_tag == DT_NEEDED && file->needed.count < MAX_NEEDED)
            vec_push(&file->needed, must_format("%.*s", NAME_MAX, name));
        if (entry.d_tag == DT_FLAGS_1 && entry.d_un.d_val & DF_1_PIE)
            file->is_program = true;
    }
}

static void read_sections(struct elf_file *file, Elf *elf)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, names, header.sh_name);
        file->has_symbol_table |= header.sh_type == SHT_SYMTAB;
        file->has_exception_tables |= name && !strcmp(name, ".gcc_except_table");
        file->has_gpu_code |= name && !strcmp(name, ".nv_fatbin");
        if (name && !strcmp(name, ".rodata")) {
            file->constants = header.sh_addr;
            file->constants_size = header.sh_size;
        }
        if (header.sh_type == SHT_DYNAMIC)
            read_dynamic(file, elf, section, &header);
    }
}

static const char *read_headers(struct elf_file *file, Elf *elf)
{
    struct stat status;
    GElf_Ehdr header;
    if (!elf || fstat(file->fd, &status) || !gelf_getehdr(elf, &header))
        return "it is not an ELF file, or is truncated";
    if (gelf_getclass(elf) != ELFCLASS64)
        return "it is 32-bit code, and only 64-bit code is supported";
    if (header.e_machine != processor->elf_machine)
        return processor_has_link() ? "it is not arm64 code" : "it is not x86-64 code";
    const char *problem = read_segments(file, elf, (uint64_t)status.st_size);
    if (problem)
        return problem;
    read_sections(file, elf);
    file->is_program |= header.e_type == ET_EXEC || (file->interpreter && !file->soname);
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

void elf_file_scan(const struct elf_file *file, uint64_t address, uint64_t size, elf_piece_visitor *visit,
                   void *context)
{
    enum {
        PIECE = 1 << 17,
        OVERLAP = 32
    };
    uint8_t *bytes = must_resize(NULL, PIECE + OVERLAP);
    for (uint64_t done = 0; done < size; done += PIECE) {
        size_t got = elf_file_read(file, address + done, bytes, MIN(size - done, PIECE + OVERLAP));
        if (!got || !visit(context, address + done, bytes, got))
            break;
    }
    free(bytes);
}

bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias)
{
    vec_each(segment, &file->segments) {
        if (segment->is_code && offset >= segment->offset / page_size() * page_size() &&
            offset < segment->offset + segment->size) {
            *bias = start - offset + segment->offset - segment->address;
            return true;
        }
    }
    return false;
}

struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const char *names;
    size_t names_size; /* up to the last terminator */
};

static struct symbol_table open_symbol_table(Elf *elf, Elf_Scn *section)
{
    GElf_Shdr header, names_header;
    if (!section || !gelf_getshdr(section, &header) ||
        (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
        return (struct symbol_table){0};
    Elf_Scn *names_section = elf_getscn(elf, header.sh_link);
    Elf_Data *symbols = table_data(section, &header);
    Elf_Data *names = names_section && gelf_getshdr(names_section, &names_header)
                          ? table_data(names_section, &names_header)
                          : NULL;
    const char *end = names && names->d_buf ? memrchr(names->d_buf, 0, names->d_size) : NULL;
    if (!symbols || !symbols->d_buf || symbols->d_type != ELF_T_SYM || !end)
        return (struct symbol_table){0};
    return (struct symbol_table){symbols->d_buf, symbols->d_size / sizeof(Elf64_Sym), names->d_buf,
                                 (size_t)(end - (const char *)names->d_buf)};
}

static bool read_symbol(const struct symbol_table *table, size_t index, struct elf_symbol *symbol)
{
    if (index >= table->count)
        return false;
    const Elf64_Sym *raw = &table->symbols[index];
    unsigned type = ELF64_ST_TYPE(raw->st_info);
    if (!raw->st_name || raw->st_name >= table->names_size ||
        (type != STT_FUNC && type != STT_OBJECT && type != STT_NOTYPE))
        return false;
    *symbol = (struct elf_symbol){
        .name = table->names + raw->st_name,
        .address = raw->st_value,
        .size = raw->st_size,
        .is_function = type == STT_FUNC,
        .is_defined = raw->st_shndx != SHN_UNDEF,
        .is_global = ELF64_ST_BIND(raw->st_info) != STB_LOCAL,
        .is_exported =
            ELF64_ST_BIND(raw->st_info) != STB_LOCAL && ELF64_ST_VISIBILITY(raw->st_other) != STV_HIDDEN,
    };
    return true;
}

void elf_visit_symbols(Elf *elf, elf_symbol_visitor *visit, void *context)
{
    /* A file has at most one table of each kind. A hostile one must not have us read thousands. */
    size_t tables = 0;
    for (Elf_Scn *section = NULL; tables < 2 && (section = elf_nextscn(elf, section));) {
        struct symbol_table table = open_symbol_table(elf, section);
        struct elf_symbol symbol;
        tables += table.count > 0;
        for (size_t i = 0; i < table.count; i++) {
            /* The names are in another order, and may be many megabytes. */
            size_t later_name = table.symbols[MIN(i + NAMES_FETCHED_AHEAD, table.count - 1)].st_name;
            __builtin_prefetch(table.names + MIN(later_name, table.names_size));
            if (read_symbol(&table, i, &symbol))
                visit(context, &symbol);
        }
    }
}

void elf_visit_slots(Elf *elf, elf_slot_visitor *visit, void *context)
{
    GElf_Shdr header;
    size_t tables = 0;
    for (Elf_Scn *section = NULL;
         tables < 4 && (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        if (header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC))
            continue;
        tables++;
        struct symbol_table table = open_symbol_table(elf, elf_getscn(elf, header.sh_link));
        Elf_Data *data = table_data(section, &header);
        GElf_Rela relocation;
        struct elf_symbol symbol;
        for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
            uint64_t type = GELF_R_TYPE(relocation.r_info);
            if ((type == processor->slot_relocations[0] || type == processor->slot_relocations[1]) &&
                read_symbol(&table, GELF_R_SYM(relocation.r_info), &symbol))
                visit(context, relocation.r_offset, &symbol);
        }
    }
}
