/* Decodes arm64's loads and stores. Each class of them spells its address in its own way, so each has a
 * function that reduces it to a `struct access`. arm64_decode_load_store() then draws the conclusions. */
#include "arch/arm64_decoder.h"

#define RT ARM64_BITS(4, 0)    /* the register that is loaded or stored */
#define RT2 ARM64_BITS(14, 10) /* the second one of a pair */
#define RS ARM64_BITS(20, 16)  /* gets the status of an exclusive store, or the old value of a `cas` */
#define LOG2_SIZE ARM64_BITS(31, 30)
#define IS_VECTOR ARM64_BIT(26) /* RT and RT2 name vector registers */
#define IS_LOAD ARM64_BIT(22)

/* The classes. */
#define LITERAL ARM64_ENCODING(0x39000000, 0x18000000)
#define PAIR ARM64_ENCODING(0x38000000, 0x28000000)
#define SINGLE ARM64_ENCODING(0x38000000, 0x38000000)

struct access {
    int64_t offset;          /* from the base register */
    uint8_t width;           /* in bytes, of all its registers together */
    uint8_t second_register; /* or ZERO_OR_SP */
    bool is_load;
    bool updates_base;    /* the offset is added to the base register for good */
    bool is_post_indexed; /* it is added only after the access */
};

/* ldp and stp */
static struct access decode_pair(uint32_t word)
{
    enum {
        POST_INDEXED = 1,
        PRE_INDEXED = 3,
    };
    uint32_t addressing = arm64_get(word, ARM64_BITS(24, 23));
    unsigned register_size;
    if (arm64_get(word, IS_VECTOR))
        register_size = 4U << arm64_get(word, LOG2_SIZE);
    else
        register_size = arm64_get(word, ARM64_BIT(31)) ? 8 : 4;
    return (struct access){.offset = arm64_get_signed(word, ARM64_BITS(21, 15)) * register_size,
                           .width = (uint8_t)(2 * register_size),
                           .second_register = register_in(word, RT2),
                           .is_load = arm64_get(word, IS_LOAD),
                           .updates_base = addressing == POST_INDEXED || addressing == PRE_INDEXED,
                           .is_post_indexed = addressing == POST_INDEXED};
}

/* ldr and str in all their sizes, and the atomic operations such as ldadd and swp. */
static struct access decode_single(uint32_t word, struct instruction *out)
{
    enum {
        /* The values of `form` with an offset of nine bits. */
        POST_INDEXED = 1,
        PRE_INDEXED = 3,
        /* Its values without one. The other two are loads that authenticate their base. */
        ATOMIC = 0,
        INDEX_REGISTER = 2,
    };
    uint32_t form = arm64_get(word, ARM64_BITS(11, 10));
    bool has_12_bit_offset = arm64_get(word, ARM64_BIT(24));
    bool has_9_bit_offset = !has_12_bit_offset && !arm64_get(word, ARM64_BIT(21));

    /* Bit 23 means all 16 bytes of a vector register, or else a load that extends the sign. */
    bool is_whole_vector = arm64_get(word, IS_VECTOR) && arm64_get(word, ARM64_BIT(23));
    bool is_signed_load = !arm64_get(word, IS_VECTOR) && arm64_get(word, ARM64_BIT(23));
    unsigned log2_size = is_whole_vector ? 4 : arm64_get(word, LOG2_SIZE);
    struct access access = {.width = (uint8_t)(1U << log2_size),
                            .second_register = ZERO_OR_SP,
                            .is_load = arm64_get(word, IS_LOAD) || is_signed_load};

    if (has_12_bit_offset) {
        access.offset = (int64_t)arm64_get(word, ARM64_BITS(21, 10)) * access.width;
    } else if (has_9_bit_offset) {
        access.offset = arm64_get_signed(word, ARM64_BITS(20, 12));
        access.updates_base = form == POST_INDEXED || form == PRE_INDEXED;
        access.is_post_indexed = form == POST_INDEXED;
    } else if (form == INDEX_REGISTER) {
        bool scales_index = arm64_get(word, ARM64_BIT(12));
        out->pointers.index = unless_zero_register(register_in(word, RM));
        out->pointers.scale = scales_index ? access.width : 1;
    } else {
        access.is_load = true;
        out->writes_memory = form == ATOMIC;
    }
    return access;
}

/* Returns how many bytes an ld1 to ld4, or such a store, moves when it takes whole registers. */
static unsigned width_of_whole_vectors(uint32_t word)
{
    static const uint8_t registers_by_opcode[16] = {
        [0] = 4, [2] = 4, [4] = 3, [6] = 3, [7] = 1, [8] = 2, [10] = 2};
    unsigned register_size = arm64_get(word, ARM64_BIT(30)) ? 16 : 8;
    return register_size * registers_by_opcode[arm64_get(word, ARM64_BITS(15, 12))];
}

/* The same when it takes one element of each register. */
static unsigned width_of_vector_elements(uint32_t word)
{
    enum {
        FOUR_OR_EIGHT_BYTES = 2,
        TO_ALL_LANES = 3,
    };
    unsigned registers = 2 * arm64_get(word, ARM64_BIT(13)) + arm64_get(word, ARM64_BIT(21)) + 1;
    unsigned scale = arm64_get(word, ARM64_BITS(15, 14));
    if (scale == TO_ALL_LANES)
        return registers << arm64_get(word, ARM64_BITS(11, 10));
    if (scale == FOUR_OR_EIGHT_BYTES)
        return registers * (arm64_get(word, ARM64_BIT(10)) ? 8 : 4);
    return registers << scale;
}

/* ld1 to ld4, and st1 to st4 */
static struct access decode_vector_structures(uint32_t word, struct instruction *out)
{
    bool is_post_indexed = arm64_get(word, ARM64_BIT(23));
    bool takes_one_element = arm64_get(word, ARM64_BIT(24));
    /* The step may be in a register, so the base simply counts as overwritten. */
    if (is_post_indexed)
        note_write_allowing_sp(out, register_in(word, RN));
    unsigned width = takes_one_element ? width_of_vector_elements(word) : width_of_whole_vectors(word);
    return (struct access){
        .width = (uint8_t)width, .second_register = ZERO_OR_SP, .is_load = arm64_get(word, IS_LOAD)};
}

/* Exclusive accesses (ldxr, stxr), ordered ones (ldar, stlr) and compare-and-swap. Those that have no use
 * for RS or RT2 name the zero register there. */
static struct access decode_synchronizing(uint32_t word, struct instruction *out)
{
    bool is_compare_and_swap = arm64_get(word, ARM64_BIT(21)) && arm64_get(word, ARM64_BIT(23));
    note_write(out, register_in(word, RS));
    out->writes_memory = is_compare_and_swap;
    out->is_refused = true;
    return (struct access){.width = (uint8_t)(1U << arm64_get(word, LOG2_SIZE)),
                           .second_register = register_in(word, RT2),
                           .is_load = arm64_get(word, IS_LOAD)};
}

static struct access decode_access(uint32_t word, struct instruction *out)
{
    if (arm64_matches(word, PAIR))
        return decode_pair(word);
    if (arm64_matches(word, SINGLE))
        return decode_single(word, out);
    if (arm64_get(word, IS_VECTOR))
        return decode_vector_structures(word, out);
    return decode_synchronizing(word, out);
}

/* prfm is encoded as a load of eight bytes that extends the sign. Some atomic operations have those bits
 * too. */
static bool is_prefetch(uint32_t word)
{
    bool is_signed_load_of_8_bytes = arm64_matches(word, ARM64_ENCODING(0xfec00000, 0xf8800000));
    bool is_atomic = arm64_matches(word, ARM64_ENCODING(0x01200c00, 0x00200000));
    return is_signed_load_of_8_bytes && !is_atomic;
}

/* A load of a constant that lies among the code. */
static void decode_literal(uint32_t word, struct instruction *out)
{
    if (!arm64_get(word, IS_VECTOR))
        note_write(out, register_in(word, RT));
    out->is_refused = true;
}

void arm64_decode_load_store(uint32_t word, struct instruction *out)
{
    if (is_prefetch(word))
        return;
    if (arm64_matches(word, LITERAL)) {
        decode_literal(word, out);
        return;
    }

    struct access access = decode_access(word, out);
    uint8_t first_register = register_in(word, RT);
    uint8_t base = register_in(word, RN);
    out->pointers.base = base;
    out->pointers.displacement = access.is_post_indexed ? 0 : access.offset;
    out->pointers.width = access.width;
    if (access.updates_base) {
        out->written |= REGISTER_BIT(base);
        if (base == ARM64_SP)
            out->sp_change = (int32_t)access.offset;
    }
    if (!access.is_load) {
        out->writes_memory = true;
        return;
    }
    if (arm64_get(word, IS_VECTOR))
        return;

    note_write(out, first_register);
    note_write(out, access.second_register);
    /* Only a load of whole registers can fetch a pointer, or restore what a function has saved. */
    size_t registers = arm64_matches(word, PAIR) ? 2 : 1;
    if (access.width != registers * sizeof(uint64_t))
        return;
    out->pointers.result = unless_zero_register(first_register);
    if (base == ARM64_SP && out->pointers.index == HW_NO_REGISTER) {
        out->popped[0] = unless_zero_register(first_register);
        out->popped[1] = unless_zero_register(access.second_register);
        out->popped_at = (int32_t)out->pointers.displacement;
    }
}
