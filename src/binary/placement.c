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

static bool kernel_refuses_probe(const struct binary *binary, uint64_t address)
{
    struct instruction instruction;
    return binary_decode(binary, address, &instruction) && instruction.is_refused;
}

void place_site(struct placement *placement, uint64_t address, struct hw_site site,
                const struct allocator_kind *allocator)
{
    struct binary *binary = placement->binary;
    if (rseq_is_in_section(&binary->rseq, address)) {
        placement->is_blocked_by_rseq = true;
        return;
    }
    /* One probe that the kernel refuses would fail those of the whole file. */
    if (kernel_refuses_probe(binary, address))
        return;
    const struct elf_segment *segment = elf_file_segment_at(binary->file, address);
    if (!segment || binary->sites.count >= MAX_SITES_A_FILE || binary_has_site(binary, address))
        return;
    uint64_t offset = address - segment->address + segment->offset;
    if (offset > UINT32_MAX)
        return;
    site.offset = (uint32_t)offset;
    vec_push(&binary->sites, (struct probe_site){address, site, .allocator = allocator});
}
