/* TensorFlow's BFC allocator. Each device has an object of the class BFCAllocator, and so has pinned host
 * memory.
 *
 * A NULL from AllocateRaw is no refusal, because kernels ask for scratch space that they can do without. The
 * allocator calls DumpMemoryLog only for a request that matters, after it has waited for memory in vain.
 *
 * The members of the object move between versions, so its name and its statistics are found by their
 * shapes. */
#include <stdio.h>

#include "allocators/allocator.h"
#include "allocators/function_rows.h"
#include "base/text.h"

static const struct heap_function functions[] = {
    DEVICE_REQUEST("11AllocateRawEmmRKNS_20AllocationAttributesE", "p_s", DEVICE_POOL_ALLOCATES),
    DEVICE_NOTE("13DeallocateRawEPv", "pk", DEVICE_POOL_FREES),
    DEVICE_REFUSAL("13DumpMemoryLogEm", "ps", DEVICE_POOL_REFUSES),
    {0},
};

/* The words of an AllocatorStats. An optional number is followed by a word whose lowest byte says whether it
 * is set. */
enum {
    STATS_CALLS,
    STATS_IN_USE,
    STATS_PEAK_IN_USE,
    STATS_LARGEST,
    STATS_LIMIT,
    STATS_POOL = 11,
    STATS_PEAK_POOL = 13,
    STATS_WORDS = 15,
};

static bool is_set(const uint64_t *optional)
{
    return (uint8_t)optional[1] == 1;
}

static bool has_shape_of_statistics(const uint64_t *stats)
{
    if (!is_set(&stats[STATS_LIMIT]) || !is_set(&stats[STATS_POOL]) || !is_set(&stats[STATS_PEAK_POOL]))
        return false;
    bool are_peaks_higher =
        stats[STATS_IN_USE] <= stats[STATS_PEAK_IN_USE] && stats[STATS_POOL] <= stats[STATS_PEAK_POOL];
    return are_peaks_higher && stats[STATS_IN_USE] <= stats[STATS_POOL] && stats[STATS_LIMIT] > 0;
}

/* The object has its limit once more, as a member of its own before the statistics. */
static const uint64_t *find_statistics(const uint64_t *words, size_t count)
{
    for (size_t at = 0; at + STATS_WORDS <= count; at++) {
        if (!has_shape_of_statistics(&words[at]))
            continue;
        for (size_t earlier = 0; earlier < at; earlier++)
            if (words[earlier] == words[at + STATS_LIMIT])
                return &words[at];
    }
    return NULL;
}

/* The name of a GPU's allocator, such as GPU_0_bfc, is so short that libstdc++ keeps it inside the string:
 * a pointer to the characters, their count, and the characters. */
static void find_name(const uint64_t *words, size_t count, uint64_t address, char name[DEVICE_NAME_SIZE])
{
    enum {
        STRING_WORDS = 4,
        LONGEST_INNER_TEXT = 15
    };
    for (size_t at = 0; at + STRING_WORDS <= count; at++) {
        const char *text = (const char *)&words[at + 2];
        uint64_t length = words[at + 1];
        bool is_inner_text = words[at] == address + (at + 2) * sizeof(*words);
        if (is_inner_text && length && length <= LONGEST_INNER_TEXT && strnlen(text, length + 1) == length) {
            snprintf(name, DEVICE_NAME_SIZE, "%s", text);
            return;
        }
    }
}

static struct pool_description describe(const uint64_t *words, size_t count, uint64_t address)
{
    struct pool_description description = {0};
    const uint64_t *stats = find_statistics(words, count);
    if (stats) {
        description.has_totals = true;
        description.allocated = stats[STATS_IN_USE];
        description.reserved = stats[STATS_POOL];
        /* What follows the statistics belongs to another object. */
        count = (size_t)(stats - words);
    }
    find_name(words, count, address, description.device);
    /* TensorFlow's own numbers for GPUs need not be CUDA's, so the name stays in its terms. */
    if (text_ends_with(description.device, "_bfc"))
        description.device[strlen(description.device) - strlen("_bfc")] = '\0';
    return description;
}

static const struct step_function step_functions[] = {
    {"keras/src/layers/layer.py", "__call__", false},
    {"keras/src/optimizers/base_optimizer.py", "apply", false},
    {"python/eager/backprop.py", "gradient", false},
    {"", "__init__", false},
    {0},
};

static const struct device_pool pool = {
    .describe = describe,
    .granule = 256,
    .framework_libraries = {"libtensorflow", "_pywrap_t", "lib_pywrap_t"},
    .step_functions = step_functions,
    .fragmentation_remedy = "Set TF_GPU_ALLOCATOR=cuda_malloc_async.",
};

/* The class has moved from one namespace to another. */
#define INTERFACE_IN(class)                                                                                  \
    {.prefix = (class),                                                                                      \
     .signatures = {"13DeallocateRawEPv"},                                                                   \
     .proof = "11AllocateRawEmmRKNS_20AllocationAttributesE",                                                \
     .functions = functions}

const struct allocator_kind tensorflow_allocator = {
    .name = "tensorflow",
    .identity.interfaces = {INTERFACE_IN("_ZN3tsl12BFCAllocator"),
                            INTERFACE_IN("_ZN10tensorflow12BFCAllocator")},
    .identity.device_library = "libtensorflow_framework",
    .traits.is_device = true,
    .device_pool = &pool,
};
