#include "arch/extensions.h"

#include <string.h>

#include "arch/processor.h"

/* x86-64. An opcode lies in a *map*, which escape bytes or a prefix of several bytes choose. Each *encoding*
 * has maps of its own. One of the prefixes 66, F3 and F2 may be a further part of the opcode. */

/* These two are sets, so that a row can stand for several. */
enum encoding {
    NO_ENCODING = 0,
    LEGACY = 1 << 0,
    VEX_128 = 1 << 1,
    VEX_256 = 1 << 2,
    VEX = VEX_128 | VEX_256,
    EVEX = 1 << 3,
    XOP = 1 << 4,
    REX2 = 1 << 5,
};

/* In the order in which VEX numbers them. */
enum opcode_prefix {
    NO_PREFIX = 1 << 0,
    WITH_66 = 1 << 1,
    WITH_F3 = 1 << 2,
    WITH_F2 = 1 << 3,
    ANY_PREFIX = 0xf,
};

enum opcode_map {
    ANY_MAP,
    MAP_0F,
    MAP_0F38,
    MAP_0F3A,
};

struct opcode {
    enum encoding encoding;
    enum opcode_prefix prefix;
    uint8_t map, number;
};

struct opcode_range {
    uint8_t first, last;
};

#define ALL_OPCODES {{0, 0xff}}
#define MOST_RANGES 4

/* The first row that fits counts. A range that ends at 0 is unused. */
static const struct opcode_row {
    struct extension extension;
    uint8_t encodings, prefixes, map;
    struct opcode_range ranges[MOST_RANGES];
} x86_64_rows[] = {
    {{"APX", "apx_f"}, REX2, ANY_PREFIX, ANY_MAP, ALL_OPCODES},
    {{"APX", "apx_f"}, EVEX, ANY_PREFIX, 4, ALL_OPCODES},
    {{"AVX-512 FP16", "avx512_fp16"}, EVEX, ANY_PREFIX, 5, ALL_OPCODES},
    {{"AVX-512 FP16", "avx512_fp16"}, EVEX, ANY_PREFIX, 6, ALL_OPCODES},
    {{"AVX-512 BF16", "avx512_bf16"}, EVEX, WITH_F3 | WITH_F2, MAP_0F38, {{0x72, 0x72}}},
    {{"AVX-512 BF16", "avx512_bf16"}, EVEX, WITH_F3, MAP_0F38, {{0x52, 0x52}}},
    {{"AVX-512 VNNI", "avx512_vnni"}, EVEX, WITH_66, MAP_0F38, {{0x50, 0x53}}},
    {{"AVX-512 VPOPCNTDQ", "avx512_vpopcntdq"}, EVEX, WITH_66, MAP_0F38, {{0x55, 0x55}}},
    {{"AVX-512 VBMI2", "avx512_vbmi2"}, EVEX, WITH_66, MAP_0F38, {{0x62, 0x63}, {0x70, 0x73}}},
    {{"AVX-512 VBMI2", "avx512_vbmi2"}, EVEX, WITH_66, MAP_0F3A, {{0x70, 0x73}}},
    {{"AVX-512 IFMA", "avx512ifma"}, EVEX, WITH_66, MAP_0F38, {{0xb4, 0xb5}}},
    {{"AVX-512 VP2INTERSECT", "avx512_vp2intersect"}, EVEX, WITH_F2, MAP_0F38, {{0x68, 0x68}}},
    {{"AVX-512", "avx512f"}, EVEX, ANY_PREFIX, ANY_MAP, ALL_OPCODES},
    /* The instructions on AVX-512's mask registers have the shorter prefix. */
    {{"AVX-512", "avx512f"}, VEX, ANY_PREFIX, MAP_0F, {{0x41, 0x4b}, {0x90, 0x99}}},
    {{"AVX-512", "avx512f"}, VEX, WITH_66, MAP_0F3A, {{0x30, 0x33}}},
    {{"AMX", "amx_tile"}, VEX, ANY_PREFIX, MAP_0F38, {{0x49, 0x4b}, {0x5c, 0x5e}}},
    {{"AVX-VNNI", "avx_vnni"}, VEX, WITH_66, MAP_0F38, {{0x50, 0x53}}},
    {{"FMA", "fma"}, VEX, WITH_66, MAP_0F38, {{0x96, 0x9f}, {0xa6, 0xaf}, {0xb6, 0xbf}}},
    {{"FMA4", "fma4"}, VEX, WITH_66, MAP_0F3A, {{0x5c, 0x5f}, {0x68, 0x6f}, {0x78, 0x7f}}},
    {{"F16C", "f16c"}, VEX, WITH_66, MAP_0F38, {{0x13, 0x13}}},
    {{"F16C", "f16c"}, VEX, WITH_66, MAP_0F3A, {{0x1d, 0x1d}}},
    {{"BMI1", "bmi1"}, VEX, NO_PREFIX, MAP_0F38, {{0xf2, 0xf3}, {0xf7, 0xf7}}},
    {{"BMI2", "bmi2"}, VEX, ANY_PREFIX, MAP_0F38, {{0xf5, 0xf7}}},
    {{"BMI2", "bmi2"}, VEX, WITH_F2, MAP_0F3A, {{0xf0, 0xf0}}},
    {{"GFNI", "gfni"}, LEGACY | VEX, WITH_66, MAP_0F38, {{0xcf, 0xcf}}},
    {{"GFNI", "gfni"}, LEGACY | VEX, WITH_66, MAP_0F3A, {{0xce, 0xcf}}},
    {{"VAES", "vaes"}, VEX_256, WITH_66, MAP_0F38, {{0xdc, 0xdf}}},
    {{"VPCLMULQDQ", "vpclmulqdq"}, VEX_256, WITH_66, MAP_0F3A, {{0x44, 0x44}}},
    {{"AES", "aes"}, LEGACY | VEX, WITH_66, MAP_0F38, {{0xdb, 0xdf}}},
    {{"PCLMULQDQ", "pclmulqdq"}, LEGACY | VEX, WITH_66, MAP_0F3A, {{0x44, 0x44}}},
    /* AVX2 has widened the instructions on integers, and has added a few of both widths. */
    {{"AVX2", "avx2"}, VEX_256, WITH_66, MAP_0F, {{0x60, 0x6d}, {0x70, 0x76}, {0xd1, 0xe5}, {0xe8, 0xfe}}},
    {{"AVX2", "avx2"}, VEX_256, WITH_66, MAP_0F38, {{0x00, 0x0b}, {0x16, 0x16}, {0x1c, 0x2b}, {0x30, 0x40}}},
    {{"AVX2", "avx2"}, VEX, WITH_66, MAP_0F38, {{0x45, 0x47}, {0x58, 0x5a}, {0x78, 0x79}, {0x8c, 0x93}}},
    {{"AVX2", "avx2"}, VEX_256, WITH_66, MAP_0F3A, {{0x0e, 0x0f}, {0x42, 0x42}, {0x4c, 0x4c}}},
    {{"AVX2", "avx2"}, VEX, WITH_66, MAP_0F3A, {{0x00, 0x02}, {0x38, 0x39}, {0x46, 0x46}}},
    {{"AVX", "avx"}, VEX, ANY_PREFIX, ANY_MAP, ALL_OPCODES},
    {{"XOP", "xop"}, XOP, ANY_PREFIX, ANY_MAP, ALL_OPCODES},
    {{"SHA", "sha_ni"}, LEGACY, NO_PREFIX, MAP_0F38, {{0xc8, 0xcd}}},
    {{"SHA", "sha_ni"}, LEGACY, NO_PREFIX, MAP_0F3A, {{0xcc, 0xcc}}},
    {{"ADX", "adx"}, LEGACY, WITH_66 | WITH_F3, MAP_0F38, {{0xf6, 0xf6}}},
    {{"MOVBE", "movbe"}, LEGACY, NO_PREFIX | WITH_66, MAP_0F38, {{0xf0, 0xf1}}},
    {{"POPCNT", "popcnt"}, LEGACY, WITH_F3, MAP_0F, {{0xb8, 0xb8}}},
    {{"SSE4a", "sse4a"}, LEGACY, WITH_66 | WITH_F2, MAP_0F, {{0x78, 0x79}}},
    {{"SSE4a", "sse4a"}, LEGACY, WITH_F3 | WITH_F2, MAP_0F, {{0x2b, 0x2b}}},
    {{"SSE4.2", "sse4_2"}, LEGACY, WITH_F2, MAP_0F38, {{0xf0, 0xf1}}},
    {{"SSE4.2", "sse4_2"}, LEGACY, WITH_66, MAP_0F38, {{0x37, 0x37}}},
    {{"SSE4.2", "sse4_2"}, LEGACY, WITH_66, MAP_0F3A, {{0x60, 0x63}}},
    {{"SSSE3", "ssse3"}, LEGACY, NO_PREFIX | WITH_66, MAP_0F38, {{0x00, 0x0b}, {0x1c, 0x1e}}},
    {{"SSSE3", "ssse3"}, LEGACY, NO_PREFIX | WITH_66, MAP_0F3A, {{0x0f, 0x0f}}},
    {{"SSE4.1", "sse4_1"}, LEGACY, WITH_66, MAP_0F38, {{0x10, 0x41}}},
    {{"SSE4.1", "sse4_1"}, LEGACY, WITH_66, MAP_0F3A, {{0x08, 0x42}}},
};

/* No real instruction has more prefixes, and this many leave room for its opcode. */
#define MOST_PREFIXES 8
#define ESCAPE 0x0f

/* Returns the first byte behind the prefixes of one byte. F2 and F3 outrank 66. */
static const uint8_t *skip_prefixes(const uint8_t *bytes, enum opcode_prefix *prefix)
{
    static const uint8_t others[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x67, 0xf0};
    const uint8_t *at = bytes;
    *prefix = NO_PREFIX;
    for (; at < bytes + MOST_PREFIXES; at++) {
        bool is_rex = (*at & 0xf0) == 0x40;
        if (*at == 0xf3)
            *prefix = WITH_F3;
        else if (*at == 0xf2)
            *prefix = WITH_F2;
        else if (*at == 0x66)
            *prefix = *prefix == NO_PREFIX ? WITH_66 : *prefix;
        else if (!is_rex && !memchr(others, *at, sizeof(others)))
            break;
    }
    return at;
}

/* The last byte of a VEX prefix ends with a bit for the width and two for the opcode's prefix. */
static struct opcode vex_opcode(uint8_t last, uint8_t map, uint8_t number)
{
    return (struct opcode){last & 4 ? VEX_256 : VEX_128, 1 << (last & 3), map, number};
}

/* The result is zeros for an opcode of one byte, which every processor has. */
static struct opcode read_opcode(const uint8_t *bytes)
{
    const uint8_t first_xop_map = 8;
    enum opcode_prefix prefix;
    const uint8_t *at = skip_prefixes(bytes, &prefix);
    switch (at[0]) {
    case 0xc5:
        return vex_opcode(at[1], MAP_0F, at[2]);
    case 0xc4:
        return vex_opcode(at[2], at[1] & 0x1f, at[3]);
    case 0x62:
        return (struct opcode){EVEX, 1 << (at[2] & 3), at[1] & 7, at[4]};
    case 0xd5:
        return (struct opcode){.encoding = REX2, .prefix = prefix};
    case 0x8f:
        return (struct opcode){.encoding = (at[1] & 0x1f) >= first_xop_map ? XOP : NO_ENCODING,
                               .prefix = prefix};
    case ESCAPE:
        if (at[1] == 0x38 || at[1] == 0x3a)
            return (struct opcode){LEGACY, prefix, at[1] == 0x38 ? MAP_0F38 : MAP_0F3A, at[2]};
        return (struct opcode){LEGACY, prefix, MAP_0F, at[1]};
    default:
        return (struct opcode){0};
    }
}

static bool row_has(const struct opcode_row *row, struct opcode opcode)
{
    bool is_in_map = row->map == ANY_MAP || row->map == opcode.map;
    if (!is_in_map || !(row->encodings & opcode.encoding) || !(row->prefixes & opcode.prefix))
        return false;
    for (size_t i = 0; i < MOST_RANGES && row->ranges[i].last; i++)
        if (row->ranges[i].first <= opcode.number && opcode.number <= row->ranges[i].last)
            return true;
    return false;
}

static struct extension x86_64_extension(const uint8_t *bytes)
{
    struct opcode opcode = read_opcode(bytes);
    for (size_t i = 0; i < COUNT_OF(x86_64_rows); i++)
        if (row_has(&x86_64_rows[i], opcode))
            return x86_64_rows[i].extension;
    return (struct extension){0};
}

/* ud2, ud1 and ud0. */
static bool x86_64_is_undefined(const uint8_t *bytes)
{
    enum opcode_prefix prefix;
    const uint8_t *at = skip_prefixes(bytes, &prefix);
    return at[0] == ESCAPE && (at[1] == 0x0b || at[1] == 0xb9 || at[1] == 0xff);
}

/* arm64. An instruction is one word, of which some bits are fixed. */

static const struct {
    struct extension extension;
    uint32_t mask, bits;
} arm64_rows[] = {
    {{"SVE", "sve"}, 0x1e000000, 0x04000000},         {{"SME", "sme"}, 0x9e000000, 0x80000000},
    {{"SME", "sme"}, 0xfffff8ff, 0xd503407f},         /* smstart, smstop */
    {{"RCpc", "lrcpc"}, 0x3ffffc00, 0x38bfc000},      /* ldapr */
    {{"LSE", "atomics"}, 0x3f200c00, 0x38200000},     /* ldadd, swp and their like */
    {{"LSE", "atomics"}, 0x3fa07c00, 0x08a07c00},     /* cas */
    {{"DotProd", "asimddp"}, 0x9fe0fc00, 0x0e809400}, /* sdot, udot */
    {{"DotProd", "asimddp"}, 0x9fc0f400, 0x0f80e000}, /* the same by element */
    {{"I8MM", "i8mm"}, 0xdfe0f400, 0x4e80a400},       /* smmla and its like */
    {{"BF16", "bf16"}, 0xbfe0ec00, 0x2e40ec00},       /* bfdot, bfmmla */
    {{"CRC32", "crc32"}, 0x7fe0e000, 0x1ac04000},     {{"AES", "aes"}, 0xffffcc00, 0x4e284800},
};

static uint32_t arm64_word(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof(word));
    return word;
}

static struct extension arm64_extension(const uint8_t *bytes)
{
    for (size_t i = 0; i < COUNT_OF(arm64_rows); i++)
        if ((arm64_word(bytes) & arm64_rows[i].mask) == arm64_rows[i].bits)
            return arm64_rows[i].extension;
    return (struct extension){0};
}

/* udf has only an immediate, in its lower half. */
static bool arm64_is_undefined(const uint8_t *bytes)
{
    return arm64_word(bytes) <= UINT16_MAX;
}

struct extension instruction_extension(const uint8_t bytes[EXTENSION_CONTEXT_SIZE])
{
    return processor == &arm64_processor ? arm64_extension(bytes) : x86_64_extension(bytes);
}

bool instruction_is_undefined(const uint8_t bytes[EXTENSION_CONTEXT_SIZE])
{
    return processor == &arm64_processor ? arm64_is_undefined(bytes) : x86_64_is_undefined(bytes);
}
