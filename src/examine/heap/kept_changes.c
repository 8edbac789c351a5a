#include "examine/heap/kept_changes.h"

#define CHANGES_KEPT 64

struct kept_change {
    uint64_t block, address;
    uint64_t word; /* the aligned one around `address`, as the change left it */
    uint32_t lifetime;
};

struct kept_changes {
    struct kept_change latest[CHANGES_KEPT];
    size_t count;
};

void kept_changes_add(struct examined_process *process, const struct freed_change *change, uint64_t address)
{
    assert(address - change->address < change->size);
    uint64_t word = change->now[(address - change->address) / HW_WORD];
    /* The block's next owner may well store a null pointer of its own there. */
    if (!word)
        return;
    if (!process->kept_changes)
        process->kept_changes = must_alloc(sizeof(*process->kept_changes));
    struct kept_changes *kept = process->kept_changes;
    kept->latest[kept->count++ % CHANGES_KEPT] = (struct kept_change){
        .block = change->address, .address = address, .word = word, .lifetime = change->block->lifetime};
}

static bool has_caused_fault(const struct heap_exam *exam, const struct kept_change *change,
                             const struct pointer_trail *trail)
{
    if (trail->loaded_from[0] != change->address / HW_WORD * HW_WORD || trail->pointer != change->word)
        return false;
    /* The block must not have been freed again since. */
    const struct block *block = ledger_find(exam->ledger, change->block);
    return block && block->lifetime == change->lifetime;
}

bool kept_changes_blame(struct heap_exam *exam, const struct pointer_trail *trail)
{
    const struct kept_changes *kept = exam->process->kept_changes;
    if (!kept || !trail->count)
        return false;
    for (size_t i = 0; i < MIN(kept->count, CHANGES_KEPT); i++) {
        const struct kept_change *change = &kept->latest[i];
        if (!has_caused_fault(exam, change, trail))
            continue;
        exam->damage = (struct damage){.address = change->address,
                                       .block = change->block,
                                       .lifetime = change->lifetime,
                                       .cause = CAUSE_WRITE_AFTER_FREE,
                                       .evidence = EVIDENCE_CHANGED_BY_REUSE};
        return true;
    }
    return false;
}
