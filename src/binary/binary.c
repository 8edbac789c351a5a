#include "binary/binary.h"

/* Marks overlap only as aliases do, or as a call lies inside its function. So a mark that covers an address
 * is among the last few that start at or before it. */
#define MAX_OVERLAP 24

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct marked_range *)a)->start, ((const struct marked_range *)b)->start);
}

void binary_sort_marks(struct binary *binary)
{
    vec_sort(&binary->marks, by_start);
}

void binary_close(struct binary *binary)
{
    if (!binary)
        return;
    if (binary->unwind_tables)
        dwarf_cfi_end(binary->unwind_tables);
    elf_end(binary->unwind_elf);
    map_free_with_values(&binary->callees);
    map_free(&binary->stub_slots);
    rseq_sections_free(&binary->rseq);
    vec_free(&binary->imports);
    vec_free(&binary->marks);
    vec_free(&binary->sites);
    string_vec_free(&binary->site_names);
    elf_file_close(binary->file);
    free(binary);
}

void binary_mark(struct binary *binary, uint64_t start, uint64_t end, uint32_t roles)
{
    if (roles)
        vec_push(&binary->marks, (struct marked_range){start, end, roles, HW_NO_REGISTER});
}

void binary_mark_function(struct binary *binary, struct function function, uint32_t roles)
{
    binary_mark(binary, function.address, function.address + function.size, roles);
}

void binary_read_rseq(struct binary *binary)
{
    if (!binary->has_read_rseq)
        binary->rseq = rseq_sections_read(binary->file);
    binary->has_read_rseq = true;
}

/* The marks with indexes from `first` to just before `end` may cover the address. */
struct mark_candidates {
    size_t first, end;
};

static struct mark_candidates marks_near(const struct binary *binary, uint64_t address)
{
    size_t end = vec_count_up_to(&binary->marks, start, address);
    return (struct mark_candidates){end - MIN(end, MAX_OVERLAP), end};
}

uint8_t binary_once_register_at(const struct binary *binary, uint64_t address)
{
    struct mark_candidates near = marks_near(binary, address);
    for (size_t i = near.end; i > near.first; i--) {
        const struct marked_range *mark = &binary->marks.items[i - 1];
        if (address < mark->end && mark->once_register != HW_NO_REGISTER)
            return mark->once_register;
    }
    return HW_NO_REGISTER;
}

uint32_t binary_roles_at(const struct binary *binary, uint64_t address)
{
    struct mark_candidates near = marks_near(binary, address);
    uint32_t roles = 0;
    for (size_t i = near.first; i < near.end; i++)
        if (address < binary->marks.items[i].end)
            roles |= binary->marks.items[i].roles;
    return roles;
}

bool binary_decode(const struct binary *binary, uint64_t address, struct instruction *out)
{
    if (!elf_file_is_code(binary->file, address))
        return false;
    uint8_t bytes[MAX_INSTRUCTION_SIZE];
    size_t size = elf_file_read(binary->file, address, bytes, sizeof(bytes));
    return size && instruction_decode(bytes, size, address, out);
}
