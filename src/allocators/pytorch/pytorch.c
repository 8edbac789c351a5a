/* PyTorch's caching allocator for a device. It calls two functions of libc10 for its profiler's sake, whether
 * or not a profiler runs, and it holds its lock meanwhile. So their entries show each block and each refusal,
 * in order and with the allocator's own totals. Neither needs a probe on its return, which matters because an
 * exception follows a refusal.
 *
 * The back end that is built on cudaMallocAsync does not call them. */
#include <stdio.h>

#include "allocators/allocator.h"
#include "allocators/function_rows.h"

static const struct heap_function functions[] = {
    DEVICE_CALL("MemoryUsageToProfilerEPvlmmNS_6DeviceE", "pskkk", DEVICE_POOL_REPORTS_BLOCK),
    DEVICE_REFUSAL("OutOfMemoryToProfilerElmmNS_6DeviceE", "skkk", DEVICE_POOL_REPORTS_REFUSAL),
    {0},
};

/* A c10::Device is passed in one register, with its type in the lowest byte and its index in the next. */
static bool name_device(uint64_t code, char name[DEVICE_NAME_SIZE])
{
    /* By the numbers of c10::DeviceType. */
    enum {
        TYPE_CPU = 0
    };
    static const char *const types[] = {[1] = "cuda", [6] = "hip", [12] = "xpu", [14] = "meta"};
    uint8_t type = (uint8_t)code;
    int8_t index = (int8_t)(code >> 8);
    if (type == TYPE_CPU)
        return false;
    if (type < COUNT_OF(types) && types[type])
        snprintf(name, DEVICE_NAME_SIZE, "%s:%d", types[type], index);
    else
        snprintf(name, DEVICE_NAME_SIZE, "type%u:%d", type, index);
    return true;
}

static const struct step_function step_functions[] = {
    {"torch/nn/modules/module.py", "_call_impl", false},
    {"torch/nn/modules/module.py", "_apply", false},
    {"torch/autograd/__init__.py", "backward", true},
    {"torch/optim/optimizer.py", "wrapper", false},
    {"", "__init__", false},
    {"", "from_pretrained", false},
    {0},
};

static const struct device_pool pool = {
    .name_device = name_device,
    .library = "libc10",
    .framework_libraries = {"libtorch"},
    .step_functions = step_functions,
    .fragmentation_remedy = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
};

const struct allocator_kind pytorch_allocator = {
    .name = "pytorch",
    .identity.interfaces = {{.prefix = "_ZN3c1027report",
                             .signatures = {"MemoryUsageToProfilerEPvlmmNS_6DeviceE"},
                             .proof = "MemoryUsageToProfilerEPvlmmNS_6DeviceE",
                             .functions = functions}},
    .identity.device_library = "libc10_cuda",
    .traits.is_device = true,
    .device_pool = &pool,
};
