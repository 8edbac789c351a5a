#include "binary/call_sites.h"

#include "arch/code.h"
#include "binary/callees.h"

/* `before` has the bytes that end at the return address. */
static struct call_target target_before(struct binary *binary, const uint8_t before[CODE_CONTEXT_SIZE],
                                        uint64_t return_address)
{
    uint64_t address, slot;
    code_call_before(before, return_address, &address, &slot);
    const struct callee *callee = binary_callee_of(binary, address, slot);
    if (!callee)
        return (struct call_target){0};
    bool is_direct = address && binary_callee_at(binary, address);
    return (struct call_target){.use = callee->use, .is_own_free = is_direct && callee->role == HW_ROLE_FREE};
}

struct call_target binary_call_target(struct binary *binary, uint64_t return_address)
{
    uint8_t before[CODE_CONTEXT_SIZE];
    if (!elf_file_read_whole(binary->file, return_address - sizeof(before), before, sizeof(before)))
        return (struct call_target){0};
    return target_before(binary, before, return_address);
}

call_sites binary_call_sites(struct binary *binary, uint64_t start)
{
    uint8_t code[CALL_AREA_SIZE];
    size_t size = elf_file_read(binary->file, start, code, sizeof(code));
    call_sites calls = {0};
    /* Each call keeps the rule of the one before, for as long as that holds. */
    struct call_site call = {0};
    for (size_t end = CODE_CONTEXT_SIZE; end <= size; end++) {
        const uint8_t *before = &code[end - CODE_CONTEXT_SIZE];
        if (!code_ends_with_call(before))
            continue;
        call.return_address = start + end;
        if (call.return_address > call.rule_end) {
            uint64_t inside_call = call.return_address - 1;
            call.rule = binary_table_rule(binary, inside_call);
            call.rule_end = binary_rule_end(binary, inside_call);
        }
        if (call.rule.kind != UNWIND_FRAME)
            continue;
        call.target = target_before(binary, before, call.return_address);
        vec_push(&calls, call);
    }
    return calls;
}
