#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sanitizer/lsan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/code.h"
#include "arch/x86_64.h"
#include "base/files.h"
#include "binary/binary_open.h"
#include "binary/callees.h"
#include "binary/guessed_rule.h"
#include "binary/parse_protocol.h"
#include "binary/sites.h"
#include "binary/symbolizer.h"
#include "model/catalog.h"
#include "support.h"

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"

static struct binary *open_binary(const char *path, struct probe_policy policy)
{
    const char *problem;
    struct binary *binary = binary_open(open(path, O_RDONLY | O_CLOEXEC), policy, &problem);
    assert_non_null(binary);
    return binary;
}

static struct instruction decode(const char *bytes, size_t size)
{
    struct instruction instruction;
    assert_true(instruction_decode((const uint8_t *)bytes, size, 0x1000, &instruction));
    return instruction;
}

TEST(only_what_every_kernel_emulates_counts)
{
    assert_true(decode("\x55", 1).is_emulated && decode("\x41\x54", 2).is_emulated &&
                decode("\x74\x10", 2).is_emulated);
    assert_false(decode("\xc3", 1).is_emulated || decode("\xff\xe0", 2).is_emulated ||
                 decode("\xe8\0\0\0\0", 5).is_emulated);
    assert_int_equal(decode("\x48\x83\xec\x18", 4).sp_change, -24);
    assert_int_equal(decode("\x31\xff", 2).written, 1U << HW_RDI);
    assert_int_equal(decode("\x48\x85\xff", 3).written, 0);
}

TEST(a_loop_over_nops_is_a_spin_and_padding_is_not)
{
    uint8_t code[] = "\x90\x90\x90\x90\x90\x90\x90\x90\x48\x8b\x03\x48\x85\xc0\x74\xf0";
    assert_true(code_has_spin_hint(code, sizeof(code) - 1));
    code[15] += 8;
    assert_false(code_has_spin_hint(code, sizeof(code) - 1));
}

TEST(hot_sites_take_one_trap_and_new_has_no_return_probe)
{
    static const char *const files[] = {LIBRARIES "libc.so.6", LIBRARIES "libtcmalloc_minimal.so.4",
                                        LIBRARIES "libjemalloc.so.2", LIBRARIES "libmimalloc.so"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct binary *binary = open_binary(files[i], (struct probe_policy){0});
        size_t heap_sites = 0;
        vec_each(site, &binary->sites) {
            struct instruction instruction;
            assert_true(binary_decode(binary, site->address, &instruction));
            bool is_hot = site->allocator && !(site->site.flags & HW_SITE_CONTROL);
            assert_true(instruction.is_emulated || !is_hot);
            assert_true(instruction.flow != FLOW_CALL);
            if (site->site.flags & HW_SITE_RETURN_PROBE)
                assert_true(!site->site.frame_size && !(binary_roles_at(binary, site->address) & FRAME_NEW));
            heap_sites += site->allocator != NULL;
        }
        assert_in_range(heap_sites, 8, 100);
        binary_close(binary);
    }
}

TEST(the_usual_allocators_get_all_their_probes)
{
    static const char *const files[] = {
        LIBRARIES "libc.so.6",        "/lib/ld-musl-x86_64.so.1", LIBRARIES "libtcmalloc_minimal.so.4",
        LIBRARIES "libjemalloc.so.2", LIBRARIES "libmimalloc.so", LIBRARIES "libtbbmalloc.so.2"};
    static const struct probe_policy policies[] = {
        {0}, {.avoid_return_probes = true, .wants_size_queries = true, .wants_mappings = true}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        for (size_t policy = 0; policy < COUNT_OF(policies); policy++) {
            struct binary *binary = open_binary(files[i], policies[policy]);
            assert_int_equal(binary->obstacle, OBSTACLE_NONE);
            assert_non_null(binary->allocator);
            binary_close(binary);
        }
    }
}

/* Two functions of arm64 code, which are never run. The kernel can probe `ret`, but not `ldr` of a literal.
 */
__asm__(".pushsection .text\n"
        ".balign 4\n"
        "arm64_functions:\n"
        ".long 0xaa0103e0, 0xd65f03c0\n" /* mov x0, x1; ret */
        ".long 0x58000040, 0xd65f03c0\n" /* ldr x0, . + 8; ret */
        ".popsection\n");

/* Returns this program's own file, with probes for so many of those functions as one allocator's frees. */
static struct binary *place_on_arm64_functions(size_t count)
{
    extern const char arm64_functions[];
    const uint64_t function_size = 8;
    Dl_info info;
    assert_true(dladdr(arm64_functions, &info));
    uint64_t first = (uint64_t)(arm64_functions - (const char *)info.dli_fbase);
    wanted_vec wanted = {0};
    for (size_t i = 0; i < count; i++)
        vec_push(&wanted, (struct wanted_probe){.function = {first + i * function_size, function_size},
                                                .role = HW_ROLE_FREE,
                                                .arguments = "p",
                                                .allocator = allocator_kinds[0]});
    struct binary *binary = open_binary("/proc/self/exe", (struct probe_policy){0});
    binary->sites.count = 0;
    processor_choose(EM_AARCH64);
    binary_place_probes(binary, &wanted, (struct probe_policy){0});
    processor_choose(EM_X86_64);
    vec_free(&wanted);
    return binary;
}

TEST(one_probe_that_the_kernel_would_refuse_hides_the_whole_allocator)
{
    struct binary *binary = place_on_arm64_functions(1);
    assert_int_equal(binary->obstacle, OBSTACLE_NONE);
    assert_int_equal(binary->sites.count, 1);
    binary_close(binary);

    binary = place_on_arm64_functions(2);
    assert_int_equal(binary->obstacle, OBSTACLE_REFUSED);
    assert_int_equal(binary->sites.count, 0);
    assert_ptr_equal(binary->hidden_allocator, allocator_kinds[0]);
    binary_close(binary);
}

static size_t count_whole_call_sites(const char *path, struct probe_policy policy)
{
    struct binary *binary = open_binary(path, policy);
    size_t count = 0;
    vec_each(site, &binary->sites)
        count += site->site.flags & HW_SITE_HAS_RESULT && site->site.size != site->site.pointer;
    binary_close(binary);
    return count;
}

TEST(fast_paths_are_found_where_the_size_survives)
{
    struct probe_policy any = {0};
    /* Debian 13's malloc has none. */
    assert_in_range(count_whole_call_sites(LIBRARIES "libc.so.6", any),
                    !strcmp(gnu_get_libc_version(), "2.36"), 1);
    assert_int_not_equal(count_whole_call_sites(LIBRARIES "libjemalloc.so.2", any), 0);
    assert_int_not_equal(count_whole_call_sites(LIBRARIES "libmimalloc.so", any), 0);
    /* It rounds the size in place. */
    assert_int_equal(count_whole_call_sites(LIBRARIES "libtcmalloc_minimal.so.4", any), 0);
    assert_int_equal(
        count_whole_call_sites(LIBRARIES "libc.so.6", (struct probe_policy){.avoid_fast_paths = true}), 0);
}

static void compare_guessed_rules(const char *path)
{
    struct binary *binary = open_binary(path, (struct probe_policy){0});
    size_t agreed = 0, tried = 0;
    vec_each(mark, &binary->marks) {
        struct instruction at = {.next = mark->start};
        while (at.next < mark->end && binary_decode(binary, at.next, &at)) {
            struct unwind_rule table = binary_table_rule(binary, at.address), guess = {0};
            if (at.flow == FLOW_CALL && table.base == processor->sp && binary_rule_goes_on(binary, at.next))
                guess = binary_guess_rule(binary, at.next, true);
            tried += guess.kind == UNWIND_FRAME;
            agreed += guess.kind == UNWIND_FRAME && guess.offset == table.offset &&
                      guess.return_at == table.return_at;
        }
    }
    assert_true(tried > 100 && agreed > tried * 9 / 10);
    binary_close(binary);
}

TEST(guessed_rules_agree_with_the_tables)
{
    compare_guessed_rules(LIBRARIES "libc.so.6");
    assert_true(processor_choose(EM_AARCH64));
    compare_guessed_rules("/usr/aarch64-linux-gnu/lib/libc.so.6");
    processor_choose(EM_X86_64);
}

static struct instruction decode_arm64(uint32_t word)
{
    processor_choose(EM_AARCH64);
    struct instruction instruction = decode((const char *)&word, sizeof(word));
    processor_choose(EM_X86_64);
    return instruction;
}

TEST(arm64_instructions_say_what_they_change_and_whether_they_can_be_probed)
{
    const uint32_t paciasp = 0xd503233f, autiasp = 0xd50323bf, bti = 0xd503245f, ret = 0xd65f03c0,
                   retaa = 0xd65f0bff, ldaxr = 0x885ffc41, push_frame = 0xa9bd7bfd, pop_frame = 0xa8c37bfd,
                   x0_to_x19 = 0xaa0003f3, cbz = 0xb4000080, store_x1_at_x0_8 = 0xf9000401;
    assert_int_equal(decode_arm64(paciasp).written, REGISTER_BIT(30));
    assert_false(decode_arm64(paciasp).is_refused || decode_arm64(bti).is_refused ||
                 decode_arm64(bti).written);
    assert_true(decode_arm64(autiasp).is_refused && decode_arm64(retaa).is_refused &&
                decode_arm64(ldaxr).is_refused);
    assert_true(decode_arm64(ret).is_emulated && decode_arm64(retaa).flow == FLOW_RETURN);
    assert_int_equal(decode_arm64(push_frame).sp_change, -48);
    assert_true(decode_arm64(pop_frame).sp_change == 48 && decode_arm64(pop_frame).popped[1] == 30 &&
                !decode_arm64(pop_frame).popped_at);
    assert_true(decode_arm64(x0_to_x19).copy_to == 19 && decode_arm64(x0_to_x19).copy_from == 0);
    assert_true(decode_arm64(cbz).target == 0x1010 && decode_arm64(cbz).is_taken_if_zero);
    struct pointer_use store = decode_arm64(store_x1_at_x0_8).pointers;
    assert_true(store.writes_memory && store.base == 0 && store.displacement == 8 && store.width == 8);
}

TEST(a_rule_holds_up_to_its_end)
{
    struct binary *binary = open_binary(LIBRARIES "libc.so.6", (struct probe_policy){0});
    size_t compared = 0;
    for (uint64_t seed = 11, round = 0; round < 3000; round++) {
        uint64_t address = random_below(&seed, 1 << 21), end = binary_rule_end(binary, address);
        struct unwind_rule first = binary_table_rule(binary, address);
        if (first.kind != UNWIND_FRAME)
            continue;
        assert_true(end > address);
        struct unwind_rule later =
            binary_table_rule(binary, round % 2 ? end - 1 : address + random_below(&seed, end - address));
        assert_true(later.kind == first.kind && later.base == first.base && later.offset == first.offset);
        assert_memory_equal(later.saved, first.saved, sizeof(first.saved));
        compared++;
    }
    assert_true(compared > 1000);
    binary_close(binary);
}

static byte_vec answer_for_area(struct binary *binary, uint64_t start)
{
    call_sites calls = binary_call_sites(binary, start);
    byte_vec answer = {0};
    protocol_put_call_sites(&answer, &calls, start);
    vec_free(&calls);
    return answer;
}

static call_sites read_answer(byte_vec answer, uint64_t start)
{
    return protocol_get_call_sites(&(struct byte_reader){answer.items, answer.items + answer.count, false},
                                   start);
}

TEST(an_area_says_of_each_call_what_is_said_of_it_alone)
{
    struct binary *binary = open_binary(LIBRARIES "libc.so.6", (struct probe_policy){0});
    size_t frees = 0;
    for (uint64_t start = 64 * CALL_AREA_SIZE; start < 80 * CALL_AREA_SIZE; start += CALL_AREA_SIZE) {
        byte_vec answer = answer_for_area(binary, start);
        call_sites calls = read_answer(answer, start);
        size_t next = 0;
        for (uint64_t address = start + CODE_CONTEXT_SIZE; address <= start + CALL_AREA_SIZE; address++) {
            if (!binary_follows_call(binary, address) ||
                binary_table_rule(binary, address - 1).kind != UNWIND_FRAME)
                continue;
            struct unwind_rule rule = binary_table_rule(binary, address - 1);
            struct call_target target = binary_call_target(binary, address);
            assert_true(next < calls.count);
            const struct call_site *call = &calls.items[next++];
            assert_true(call->return_address == address && call->rule.base == rule.base &&
                        call->rule.offset == rule.offset &&
                        call->rule_end == binary_rule_end(binary, address - 1));
            assert_memory_equal(call->rule.saved, rule.saved, sizeof(rule.saved));
            assert_true(call->target.use.api == target.use.api &&
                        call->target.use.allocates == target.use.allocates &&
                        call->target.use.releases == target.use.releases &&
                        call->target.is_own_free == target.is_own_free);
            frees += call->target.use.releases;
        }
        assert_int_equal(next, calls.count);
        vec_free(&calls);
        vec_free(&answer);
    }
    assert_true(frees > 10);
    binary_close(binary);
}

TEST(a_damaged_answer_gives_only_calls_of_the_area_in_order)
{
    struct binary *binary = open_binary(LIBRARIES "libc.so.6", (struct probe_policy){0});
    const uint64_t start = 64 * CALL_AREA_SIZE;
    byte_vec answer = answer_for_area(binary, start);
    for (uint64_t seed = 1, round = 0; round < 1000; round++) {
        uint8_t *byte = &answer.items[random_below(&seed, answer.count)], original = *byte;
        *byte = (uint8_t)random_below(&seed, 256);
        call_sites calls = read_answer(answer, start);
        uint64_t before = start;
        vec_each(call, &calls) {
            assert_in_range(call->return_address, before + 1, start + CALL_AREA_SIZE);
            assert_true(call->rule.kind == UNWIND_FRAME && call->target.use.api < API_COUNT);
            before = call->return_address;
        }
        vec_free(&calls);
        *byte = original;
    }
    vec_free(&answer);
    binary_close(binary);
}

TEST(a_damaged_file_is_refused_or_harmless)
{
    size_t size, opened = 0;
    char *original = file_read(LIBRARIES "libmimalloc.so", 1 << 24, &size);
    /* libelf 0.188 leaks a little when some damaged files are closed. */
    __lsan_disable();
    for (uint64_t seed = 9, round = 0; round < 150; round++) {
        int fd = memfd_create("damaged", 0);
        assert_true(file_write_all(fd, original, round % 10 ? size : random_below(&seed, size)));
        for (int changes = 0; changes < 40; changes++) {
            uint64_t value = random_below(&seed, UINT64_MAX),
                     at = random_below(&seed, changes % 4 ? size : 3000);
            assert_int_equal(pwrite(fd, &value, 1, (off_t)(changes % 8 ? at : size - 1 - at)), 1);
        }
        const char *problem = NULL;
        struct binary *binary =
            binary_open(fd, (struct probe_policy){.avoid_return_probes = round % 2}, &problem);
        assert_true(binary || problem);
        if (!binary)
            continue;
        opened++;
        struct symbolizer *symbolizer = symbolizer_open(
            binary->file, &(struct debug_search){.path = "/none", .identity = "none", .root = -1});
        vec_each(site, &binary->sites) {
            source_places places = symbolizer_lookup(symbolizer, site->address, false);
            assert_true(site->site.offset < size);
            source_places_free(&places);
        }
        symbolizer_close(symbolizer);
        binary_close(binary);
    }
    __lsan_enable();
    assert_in_range(opened, 1, 149);
    free(original);
}

TEST(a_masked_store_writes_only_what_its_mask_says)
{
    /* kmovd %ecx,%k1; vmovdqu8 %zmm16,(%rax){%k1} */
    static const uint8_t masked[] = {0xc5, 0xfb, 0x92, 0xc9, 0x62, 0xe1, 0x7f, 0x49, 0x7f, 0x00};
    __u64 registers[HW_REGISTERS] = {[HW_RAX] = HEAP, [HW_RCX] = 0xff};
    uint8_t before[STORE_CONTEXT_SIZE] = {0};
    uint8_t *start = memcpy(before + sizeof(before) - sizeof(masked), masked, sizeof(masked));
    assert_int_equal(code_judge_store(before, registers, HEAP + 7), STORE_WROTE);
    assert_int_equal(code_judge_store(before, registers, HEAP + 8), STORE_LEFT_ALONE);
    start[0] = 0x90;
    assert_int_equal(code_judge_store(before, registers, HEAP + 8), STORE_UNKNOWN);
    start[7] = 0x48; /* no mask */
    assert_int_equal(code_judge_store(before, registers, HEAP + 8), STORE_WROTE);
}
