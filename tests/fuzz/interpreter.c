/* The memory of a Python interpreter, as each version would have it. */
#include "examine/python_objects.h"
#include "fuzz.h"
#include "target/copied.h"

#define CHUNKS 2
#define START 0x10000

/* Random words would point nowhere, so each four bytes stand for one: an address in the image if they are
 * odd, and otherwise a number with a sign. */
static uint64_t widen(int32_t half)
{
    return half & 1 ? START + (uint32_t)half * 4ULL % (CHUNKS * HW_CHUNK) / 8 * 8 : (uint64_t)(half / 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct hw_chunk image[CHUNKS] = {{.address = START}, {.address = START + HW_CHUNK}};
    for (size_t i = 0; i < MIN(size / 4, CHUNKS * HW_CHUNK / 8); i++) {
        int32_t half;
        memcpy(&half, bytes + 4 * i, sizeof(half));
        memcpy(&image[8 * i / HW_CHUNK].bytes[8 * i % HW_CHUNK], &(uint64_t){widen(half)}, 8);
    }
    struct catalog *catalog = catalog_new();
    for (uint32_t version = 0; version < HW_PYTHON_VERSIONS; version++) {
        struct target memory = copied_target(image, CHUNKS, NULL);
        python_calls calls = python_read_calls(catalog, &memory, version, START);
        vec_free(&calls);
    }
    catalog_free(catalog);
    return 0;
}
