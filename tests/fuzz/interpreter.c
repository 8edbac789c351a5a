/* The memory of a Python interpreter, in the version that the input's size picks. */
#include "examine/python/python_contexts.h"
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
    uint32_t version = size % HW_PYTHON_VERSIONS;
    struct target memory = copied_target(image, CHUNKS, NULL);
    struct map known_frames = {0};
    python_calls calls = python_read_calls(catalog, &memory, version, START, &known_frames);
    python_frame_vec frames = python_read_frames(&memory, version, START);
    vec_each(frame, &frames) {
        struct python_frame_layout layout = python_frame_layout_of(&memory, version, frame);
        u64_vec values = python_frame_live_values(&memory, &layout);
        python_frame_is_entering(&memory, &layout);
        vec_free(&values);
    }
    vec_free(&frames);
    vec_free(&calls);
    map_free(&known_frames);
    catalog_free(catalog);
    return 0;
}
