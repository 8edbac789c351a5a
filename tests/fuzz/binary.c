/* An ELF file: its symbols, probe sites, unwind rules and source lines. */
#include "binary/binary_open.h"
#include "binary/call_sites.h"
#include "binary/flow.h"
#include "binary/guessed_rule.h"
#include "binary/symbolizer.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const char *problem;
    struct binary *binary = binary_open(input_file_of(bytes, size).fd,
                                        (struct probe_policy){.avoid_return_probes = size % 2}, &problem);
    if (!binary)
        return 0;
    struct symbolizer *symbolizer = symbolizer_open(
        binary->file, &(struct debug_search){.path = "/none", .identity = "none", .root = -1});
    vec_each(site, &binary->sites) {
        source_places places = symbolizer_lookup(symbolizer, site->address, false);
        u64_vec calls = guarded_calls(binary, site->address);
        call_sites nearby = binary_call_sites(binary, site->address);
        binary_guess_rule(binary, site->address, false);
        source_places_free(&places);
        vec_free(&calls);
        vec_free(&nearby);
    }
    symbolizer_close(symbolizer);
    binary_close(binary);
    return 0;
}
