#include "binary/placement.h"

#include "binary/unwind_rule.h"

bool binary_has_site(const struct binary *binary, uint64_t address)
{
    vec_each(site, &binary->sites)
        if (site->address == address)
            return true;
    return false;
}

bool unwind_tables_agree(struct binary *binary, uint64_t address, uint32_t frame_size)
{
    struct unwind_rule rule = binary_table_rule(binary, address);
    return rule.kind == UNWIND_UNKNOWN || rule_has_frame_size(&rule, (int32_t)frame_size);
}

/* One probe that the kernel refuses would fail those of the whole file, so none must be asked for. */
static bool kernel_refuses_probe(const struct binary *binary, uint64_t address)
{
    struct instruction instruction;
    return binary_decode(binary, address, &instruction) && instruction.is_refused;
}

void note_obstacle(struct placement *placement, enum site_obstacle obstacle)
{
    /* The file's other functions, such as fork and dlopen, have little to do with one another. Where one of
     * them has odd code, it is better to do without that site than without them all. */
    bool is_odd_code = obstacle == OBSTACLE_REFUSED || obstacle == OBSTACLE_UNWIND_TABLES;
    if (is_odd_code && !placement->needs_all_sites) {
        placement->binary->lacks_a_site = true;
        return;
    }
    if (placement->obstacle == OBSTACLE_NONE)
        placement->obstacle = obstacle;
}

/* Returns false if the address is not in the file, or too far into it for a struct hw_site. */
static bool find_file_offset(const struct binary *binary, uint64_t address, uint32_t *result)
{
    const struct elf_segment *segment = elf_file_segment_at(binary->file, address);
    if (!segment)
        return false;
    uint64_t offset = address - segment->address + segment->offset;
    *result = (uint32_t)offset;
    return offset <= UINT32_MAX;
}

void place_site(struct placement *placement, uint64_t address, struct hw_site site,
                const struct allocator_kind *allocator)
{
    struct binary *binary = placement->binary;
    if (binary_has_site(binary, address))
        return;
    if (rseq_is_in_section(&binary->rseq, address))
        note_obstacle(placement, OBSTACLE_RSEQ);
    else if (kernel_refuses_probe(binary, address))
        note_obstacle(placement, OBSTACLE_REFUSED);
    else if (!find_file_offset(binary, address, &site.offset))
        note_obstacle(placement, OBSTACLE_OUT_OF_REACH);
    else if (binary->sites.count >= MAX_SITES_PER_FILE)
        note_obstacle(placement, OBSTACLE_TOO_MANY);
    else
        vec_push(&binary->sites, (struct probe_site){address, site, .allocator = allocator});
}
