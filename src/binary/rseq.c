#include "binary/rseq.h"

#include <assert.h>
#include <linux/rseq.h>

/* Only the three deprecated RSEQ_CS_FLAG_NO_RESTART_* flags have ever been defined. */
#define KNOWN_FLAGS 7U
#define MAX_SECTION_SIZE (1 << 20)
#define MAX_DYNAMIC_ENTRIES 4096
#define RELOCATIONS_PER_READ 1024

/* The signatures that glibc registers for each thread, and so that every library beside it must use. */
#define SIGNATURE_ON_X86 0x53053053U
#define SIGNATURE_ON_ARM 0xd428bc00U

static_assert(sizeof(struct rseq_cs) <= ELF_PIECE_OVERLAP, "a scan sees each descriptor whole");

/* Data that has the shape of a descriptor. Its two pointers may still await relocation. */
struct candidate {
    uint64_t address;
    uint64_t start, size, abort;
};

struct search {
    const struct elf_file *file;
    bool is_position_independent;
    struct rseq_range named_section; /* __rseq_cs, if the section headers show it */
    uint64_t relocations, relocations_size, symbols;
    VEC(struct candidate) candidates;
    struct map candidate_by_address; /* index + 1 */
};

static void read_dynamic_entries(struct search *search, uint64_t address)
{
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        Elf64_Dyn entry;
        if (!elf_file_read_whole(search->file, address + i * sizeof(entry), &entry, sizeof(entry)))
            return;
        if (entry.d_tag == DT_NULL)
            return;
        if (entry.d_tag == DT_RELA)
            search->relocations = entry.d_un.d_ptr;
        else if (entry.d_tag == DT_RELASZ)
            search->relocations_size = entry.d_un.d_val;
        else if (entry.d_tag == DT_SYMTAB)
            search->symbols = entry.d_un.d_ptr;
    }
}

static struct rseq_range find_named_section(Elf *elf)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section; section = elf_nextscn(elf, section)) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header))
            break;
        const char *name = elf_strptr(elf, names, header.sh_name);
        if (name && !strcmp(name, "__rseq_cs"))
            return (struct rseq_range){header.sh_addr, header.sh_addr + header.sh_size};
    }
    return (struct rseq_range){0};
}

static void read_headers(struct search *search)
{
    Elf *elf = elf_file_begin(search->file);
    GElf_Ehdr header;
    GElf_Phdr segment;
    search->is_position_independent = gelf_getehdr(elf, &header) && header.e_type == ET_DYN;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == PT_DYNAMIC) {
            read_dynamic_entries(search, segment.p_vaddr);
            break;
        }
    }
    search->named_section = find_named_section(elf);
    elf_end(elf);
}

static bool has_read_only_data_segment(const struct elf_file *file)
{
    vec_each(segment, &file->segments)
        if (!segment->is_code && !segment->is_writable)
            return true;
    return false;
}

/* Code and constants are most of a large file, so they are read only where a descriptor can be. */
static bool may_hold_descriptors(const struct search *search, const struct elf_segment *segment)
{
    bool has_named_section = search->named_section.end &&
                             segment == elf_file_segment_at(search->file, search->named_section.start);
    if (segment->is_writable || has_named_section)
        return true;
    /* Pointers that the loader relocates lie in writable data. */
    if (search->is_position_independent)
        return false;
    /* Some linkers put the constants into the segment of the code. */
    return !segment->is_code || !has_read_only_data_segment(search->file);
}

/* Some linkers leave 0 in a word that a relocation fills. */
static bool may_point_at_code(const struct search *search, uint64_t word)
{
    return elf_file_is_code(search->file, word) || (!word && search->is_position_independent);
}

static bool has_shape_of_descriptor(const struct search *search, const struct rseq_cs *data)
{
    if (data->version != 0 || data->flags & ~KNOWN_FLAGS)
        return false;
    if (data->post_commit_offset == 0 || data->post_commit_offset > MAX_SECTION_SIZE)
        return false;
    return may_point_at_code(search, data->start_ip) && may_point_at_code(search, data->abort_ip);
}

static bool collect_candidates(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct search *search = context;
    struct rseq_cs data;
    /* The kernel's header asks for an alignment of 32 bytes, but the kernel does not insist on it. */
    for (size_t at = -address % sizeof(uint64_t); at + sizeof(data) <= size; at += sizeof(uint64_t)) {
        memcpy(&data, bytes + at, sizeof(data));
        if (!has_shape_of_descriptor(search, &data) || map_get(&search->candidate_by_address, address + at))
            continue;
        vec_push(&search->candidates,
                 (struct candidate){address + at, data.start_ip, data.post_commit_offset, data.abort_ip});
        map_put(&search->candidate_by_address, address + at)->value = search->candidates.count;
    }
    return true;
}

/* The start or abort pointer of a candidate that lies at `address`, or NULL. */
static uint64_t *pointer_at(struct search *search, uint64_t address, size_t field)
{
    uint64_t number = map_get(&search->candidate_by_address, address - field);
    if (!number)
        return NULL;
    struct candidate *candidate = &search->candidates.items[number - 1];
    return field == offsetof(struct rseq_cs, start_ip) ? &candidate->start : &candidate->abort;
}

/* A relative relocation has no symbol, and its addend is the whole address. */
static uint64_t relocated_value(const struct search *search, const Elf64_Rela *relocation)
{
    uint64_t index = ELF64_R_SYM(relocation->r_info);
    Elf64_Sym symbol = {0};
    if (index &&
        !elf_file_read_whole(search->file, search->symbols + index * sizeof(symbol), &symbol, sizeof(symbol)))
        return 0;
    return symbol.st_value + (uint64_t)relocation->r_addend;
}

static void apply_relocation(struct search *search, const Elf64_Rela *relocation)
{
    static const size_t fields[] = {offsetof(struct rseq_cs, start_ip), offsetof(struct rseq_cs, abort_ip)};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        uint64_t *pointer = pointer_at(search, relocation->r_offset, fields[i]);
        if (pointer)
            *pointer = relocated_value(search, relocation);
    }
}

/* Packed relocations (DT_RELR) need no work, since they keep the address in the word itself. */
static void apply_relocations(struct search *search)
{
    Elf64_Rela batch[RELOCATIONS_PER_READ];
    for (uint64_t done = 0; done < search->relocations_size; done += sizeof(batch)) {
        size_t wanted = MIN(search->relocations_size - done, sizeof(batch));
        size_t size = elf_file_read(search->file, search->relocations + done, batch, wanted);
        for (size_t i = 0; i < size / sizeof(batch[0]); i++)
            apply_relocation(search, &batch[i]);
        if (size < wanted)
            return;
    }
}

static bool follows_signature(const struct elf_file *file, uint64_t abort)
{
    uint32_t signature;
    return elf_file_read_whole(file, abort - RSEQ_SIGNATURE_SIZE, &signature, sizeof(signature)) &&
           (signature == SIGNATURE_ON_X86 || signature == SIGNATURE_ON_ARM);
}

/* A table of function pointers can have the same shape, so the signature or the section's name must confirm
 * it. */
static bool is_descriptor(const struct search *search, const struct candidate *candidate)
{
    if (!candidate->start || !candidate->abort)
        return false;
    if (!elf_file_is_code(search->file, candidate->start) ||
        !elf_file_is_code(search->file, candidate->abort))
        return false;
    bool is_in_named_section =
        candidate->address >= search->named_section.start && candidate->address < search->named_section.end;
    return is_in_named_section || follows_signature(search->file, candidate->abort);
}

static int by_section_start(const void *a, const void *b)
{
    return COMPARE(((const struct candidate *)a)->start, ((const struct candidate *)b)->start);
}

/* Sections must come in the order of their starts. */
static void add_section(struct rseq_sections *sections, const struct candidate *section)
{
    uint64_t end = section->start + section->size;
    struct rseq_range *last = NULL;
    if (sections->ranges.count)
        last = &sections->ranges.items[sections->ranges.count - 1];
    if (last && section->start <= last->end)
        last->end = MAX(last->end, end);
    else
        vec_push(&sections->ranges, (struct rseq_range){section->start, end});
    map_put(&sections->abort_by_start, section->start)->value = section->abort;
    map_put(&sections->abort_handlers, section->abort)->value = true;
}

struct rseq_sections rseq_sections_read(const struct elf_file *file)
{
    struct search search = {.file = file};
    read_headers(&search);
    vec_each(segment, &file->segments)
        if (may_hold_descriptors(&search, segment))
            elf_file_scan(file, segment->address, segment->size, collect_candidates, &search);
    if (search.candidates.count)
        apply_relocations(&search);

    struct rseq_sections sections = {0};
    vec_sort(&search.candidates, by_section_start);
    vec_each(candidate, &search.candidates)
        if (is_descriptor(&search, candidate))
            add_section(&sections, candidate);
    vec_free(&search.candidates);
    map_free(&search.candidate_by_address);
    return sections;
}

void rseq_sections_free(struct rseq_sections *sections)
{
    vec_free(&sections->ranges);
    map_free(&sections->abort_by_start);
    map_free(&sections->abort_handlers);
}

bool rseq_is_in_section(const struct rseq_sections *sections, uint64_t address)
{
    size_t started = vec_count_up_to(&sections->ranges, start, address);
    return started && address < sections->ranges.items[started - 1].end;
}

bool rseq_is_abort_handler(const struct rseq_sections *sections, uint64_t address)
{
    return map_get(&sections->abort_handlers, address);
}

uint64_t rseq_abort_handler_of(const struct rseq_sections *sections, uint64_t address)
{
    return map_get(&sections->abort_by_start, address);
}
