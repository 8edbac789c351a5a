#include "binary/call_sites.h"

#include "arch/code.h"
#include "binary/callees.h"

static struct call_target target_before(struct binary *binary, const uint8_t before[CODE_CONTEXT_SIZE],
                                        uint64_t return_address)
{
    uint64_t address, slot;
    code_call_before(before, return_address, &address, &slot);
    const struct callee *callee = binary_callee_of(binary, address, slot);
    if (!callee)
        return (struct call_target){0};
    return (struct call_target){callee->use, callee->role == HW_ROLE_FREE && address &&
                                                 map_get_pointer(&binary->callees, address + 1)};
}

struct call_target binary_call_target(struct binary *binary, uint64_t return_address)
{
    uint8_t before[CODE_CONTEXT_SIZE];
    size_t size = elf_file_read(binary->file, return_address - sizeof(before), before, sizeof(before));
    return size == sizeof(before) ? target_before(binary, before, return_address) : (struct call_target){0};
}

call_sites binary_call_sites(struct binary *binary, uint64_t start)
{
    uint8_t code[CALL_AREA_SIZE];
    size_t size = elf_file_read(binary->file, start, code, sizeof(code));
    call_sites calls = {0};
    struct call_site call = {0};
    for (size_t at = CODE_CONTEXT_SIZE; at <= size; at++) {
        const uint8_t *before = &code[at - CODE_CONTEXT_SIZE];
        if (!code_ends_with_call(before))
            continue;
        call.return_address = start + at;
        if (call.return_address > call.rule_end) {
            call.rule = binary_table_rule(binary, call.return_address - 1);
            call.rule_end = binary_rule_end(binary, call.return_address - 1);
        }
        if (call.rule.kind != UNWIND_FRAME)
            continue;
        call.target = target_before(binary, before, call.return_address);
        vec_push(&calls, call);
    }
    return calls;
}
