/* Choosing the sites in the dynamic loader.
 *
 * The loader sets r_debug.r_state and calls _dl_debug_state, both before and after it changes the list of
 * libraries. Debuggers put their breakpoint on that function's only instruction, so the sites go behind the
 * calls to it. */
#include <assert.h>
#include <link.h>

#include "arch/code.h"
#include "binary/placement.h"

#define MAX_LOADER_SIZE (64 << 20)
/* How many bytes before a call are searched for the store to r_state. */
#define STORE_DISTANCE 24
/* A loader calls at least at the end of a load and of an unload. */
#define LEAST_CALLS 2

/* Whether the call at `call_offset` in the code only says that a change is about to begin. */
static bool announces_change(const uint8_t *code, size_t call_offset)
{
    size_t length = MIN(call_offset, STORE_DISTANCE);
    int64_t state = code_last_store(code + call_offset - length, length, offsetof(struct r_debug, r_state));
    return state == RT_ADD || state == RT_DELETE;
}

void place_in_loader(struct placement *placement, const struct wanted_probe *probe)
{
    struct binary *binary = placement->binary;
    const struct elf_segment *segment = elf_file_segment_at(binary->file, probe->function.address);
    assert(segment);
    size_t wanted = MIN(segment->size, MAX_LOADER_SIZE);
    uint8_t *code = must_alloc(wanted);
    size_t size = elf_file_read(binary->file, segment->address, code, wanted);
    u64_vec return_addresses = {0};
    code_find_transfers(code, size, segment->address, probe->function.address, /*with_jumps=*/false,
                        &return_addresses);

    size_t sites_before = binary->sites.count;
    vec_each(address, &return_addresses) {
        size_t call_offset = *address - processor->direct_call_size - segment->address;
        if (!announces_change(code, call_offset))
            place_site(placement, *address, plain_site(HW_ROLE_LOADER, HW_SITE_MID_FUNCTION), NULL);
    }
    /* Some loaders reach the function by a jump as well, and then only the function itself sees all. */
    if (binary->sites.count - sites_before < LEAST_CALLS)
        place_site(placement, probe->function.address, plain_site(HW_ROLE_LOADER, 0), NULL);
    vec_free(&return_addresses);
    free(code);
}
