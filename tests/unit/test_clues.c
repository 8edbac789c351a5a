/* The clues to a crash that need no process: an instruction's extension, and an index that has wrapped. */
#include <elf.h>

#include "arch/extensions.h"
#include "arch/processor.h"
#include "binary/demangle.h"
#include "examine/deaths/wrapped_index.h"
#include "support.h"

struct assembled {
    const char *extension; /* NULL for an instruction that every processor has */
    uint8_t bytes[EXTENSION_CONTEXT_SIZE];
};

static void check_extensions(uint16_t machine, const struct assembled *samples, size_t count)
{
    const struct processor *before = processor;
    assert_true(processor_choose(machine));
    for (size_t i = 0; i < count; i++) {
        const char *name = instruction_extension(samples[i].bytes).name;
        assert_string_equal(name ? name : "none", samples[i].extension ? samples[i].extension : "none");
        assert_false(instruction_is_undefined(samples[i].bytes));
    }
    processor = before;
}

/* The bytes are clang's. */
TEST(x86_64_instructions_have_their_extensions)
{
    static const struct assembled samples[] = {
        {NULL, {0x48, 0x01, 0xc3}},                             /* addq */
        {NULL, {0x66, 0x0f, 0xfe, 0xc1}},                       /* paddd */
        {NULL, {0x8f, 0x00}},                                   /* popq (%rax) */
        {"SSSE3", {0x66, 0x0f, 0x38, 0x00, 0xc1}},              /* pshufb */
        {"SSE4.1", {0x66, 0x41, 0x0f, 0x38, 0x40, 0xc1}},       /* pmulld */
        {"SSE4.2", {0x66, 0xf2, 0x0f, 0x38, 0xf1, 0xd8}},       /* crc32w */
        {"SSE4a", {0x66, 0x0f, 0x79, 0xc1}},                    /* extrq */
        {"POPCNT", {0xf3, 0x48, 0x0f, 0xb8, 0xd8}},             /* popcntq */
        {"AVX", {0xc5, 0xec, 0x58, 0xc1}},                      /* vaddps */
        {"AVX", {0xc5, 0xf9, 0xef, 0xc0}},                      /* vpxor */
        {"AVX", {0xc4, 0xc1, 0x7e, 0x6f, 0x00}},                /* vmovdqu (%r8), */
        {"AVX2", {0xc5, 0xed, 0xfe, 0xc1}},                     /* vpaddd */
        {"AVX2", {0xc4, 0xe2, 0x79, 0x58, 0xc1}},               /* vpbroadcastd */
        {"AVX2", {0xc4, 0xe3, 0x6d, 0x38, 0xc1, 0x01}},         /* vinserti128 $1, */
        {"FMA", {0xc4, 0xe2, 0x6d, 0xb8, 0xc1}},                /* vfmadd231ps */
        {"F16C", {0xc4, 0xe2, 0x7d, 0x13, 0xc1}},               /* vcvtph2ps */
        {"BMI1", {0xc4, 0xe2, 0x60, 0xf2, 0xc8}},               /* andnl */
        {"BMI2", {0xc4, 0xe2, 0xf9, 0xf7, 0xcb}},               /* shlxq */
        {"AES", {0x66, 0x0f, 0x38, 0xdc, 0xc1}},                /* aesenc */
        {"SHA", {0x0f, 0x38, 0xcc, 0xc1}},                      /* sha256msg1 */
        {"ADX", {0x66, 0x48, 0x0f, 0x38, 0xf6, 0xd8}},          /* adcxq */
        {"XOP", {0x8f, 0xe8, 0x78, 0xc0, 0xc0, 0x01}},          /* vprotb $1, */
        {"AVX-512", {0x62, 0xf1, 0x6c, 0x48, 0x58, 0xc1}},      /* vaddps */
        {"AVX-512", {0xc5, 0xf8, 0x90, 0xd1}},                  /* kmovw */
        {"AVX-512 VNNI", {0x62, 0xf2, 0x6d, 0x48, 0x50, 0xc1}}, /* vpdpbusd */
        {"AVX-512 BF16", {0x62, 0xf2, 0x6e, 0x48, 0x52, 0xc1}}, /* vdpbf16ps */
        {"AVX-512 FP16", {0x62, 0xf5, 0x6c, 0x48, 0x58, 0xc1}}, /* vaddph */
        {"AVX-VNNI", {0xc4, 0xe2, 0x6d, 0x50, 0xc1}},           /* {vex} vpdpbusd */
        {"AMX", {0xc4, 0xe2, 0x72, 0x5c, 0xc2}},                /* tdpbf16ps */
        {"AMX", {0xc4, 0xe2, 0x78, 0x49, 0x00}},                /* ldtilecfg (%rax) */
    };
    check_extensions(EM_X86_64, samples, COUNT_OF(samples));
}

TEST(arm64_instructions_have_their_extensions)
{
    static const struct assembled samples[] = {
        {NULL, {0x20, 0x00, 0x02, 0x8b}},      /* add */
        {NULL, {0x20, 0x68, 0x62, 0xf8}},      /* ldr */
        {NULL, {0x20, 0xfc, 0x5f, 0xc8}},      /* ldaxr */
        {NULL, {0x20, 0xcc, 0x22, 0x4e}},      /* fmla */
        {"SVE", {0xe0, 0xe3, 0x98, 0x25}},     /* ptrue p0.s */
        {"SVE", {0x00, 0xa0, 0x40, 0xa5}},     /* ld1w {z0.s}, p0/z, [x0] */
        {"SVE", {0xe0, 0xe3, 0x20, 0x04}},     /* cntb */
        {"SME", {0x7f, 0x47, 0x03, 0xd5}},     /* smstart */
        {"LSE", {0x41, 0x00, 0xe0, 0xb8}},     /* ldaddal */
        {"LSE", {0x41, 0xfc, 0xe0, 0xc8}},     /* casal */
        {"RCpc", {0x20, 0xc0, 0xbf, 0xf8}},    /* ldapr */
        {"DotProd", {0x20, 0x94, 0x82, 0x6e}}, /* udot */
        {"DotProd", {0x20, 0xe0, 0xa2, 0x4f}}, /* sdot */
        {"I8MM", {0x20, 0xa4, 0x82, 0x4e}},    /* smmla */
        {"BF16", {0x20, 0xfc, 0x42, 0x6e}},    /* bfdot */
        {"BF16", {0x20, 0xec, 0x42, 0x6e}},    /* bfmmla */
        {"CRC32", {0x20, 0x5c, 0xc2, 0x9a}},   /* crc32cx */
        {"AES", {0x20, 0x48, 0x28, 0x4e}},     /* aese */
    };
    check_extensions(EM_AARCH64, samples, COUNT_OF(samples));
}

#define ARRAY (1ULL << 40)

/* Returns the size of the elements, or 0 if the fault is not put down to an index. */
static uint32_t element_of_wrap(uint64_t size, uint64_t in_register, uint64_t fault)
{
    struct memory_area area = {.start = ARRAY, .end = ARRAY + size};
    struct area_list areas = {.areas = {.items = &area, .count = 1}};
    __u64 registers[HW_REGISTERS] = {[3] = in_register};
    struct event wrap;
    bool is_found = wrapped_index_find(&(struct wild_access){fault, registers, NULL, &areas}, &wrap);
    return is_found ? wrap.wrap.element_size : 0;
}

TEST(an_index_has_wrapped_only_if_the_array_is_in_a_register_and_has_the_element)
{
    const uint64_t gib = 1ULL << 30;
    assert_int_equal(element_of_wrap(9 * gib, ARRAY, ARRAY - 8 * gib), 4);
    assert_int_equal(element_of_wrap(3 * gib, ARRAY, ARRAY - 2 * gib + 5), 1);
    assert_int_equal(element_of_wrap(4096, ARRAY, ARRAY + 32 * gib - 8), 8);
    assert_int_equal(element_of_wrap(9 * gib, 0, ARRAY - 8 * gib), 0);
    assert_int_equal(element_of_wrap(8 * gib, ARRAY, ARRAY - 8 * gib), 0);
    assert_int_equal(element_of_wrap(9 * gib, ARRAY, ARRAY - 1), 0);
    assert_int_equal(element_of_wrap(4096, ARRAY, ARRAY + 4 * gib + 8), 0);
}

TEST(rusts_newer_names_are_demangled)
{
    static const char *const names[][2] = {
        {"_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"},
        {"_RNvCs15kBYyAo9fc_7mycrate7example.llvm.8263184812345", "mycrate::example"},
        {"_Reset", "_Reset"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *name = demangle(names[i][0]);
        assert_string_equal(name, names[i][1]);
        free(name);
    }
}
