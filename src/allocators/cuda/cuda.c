/* CUDA's allocation functions, in the runtime (cudaMalloc) and in the driver (cuMemAlloc). The two take each
 * other's blocks, so they are one allocator.
 *
 * Every allocation is marked THROWS to keep return probes off it: the driver reaches cancellation points, and
 * a cancellation unwinds as an exception does. Every free is marked FOREIGN_OK, because the driver's internal
 * functions also make blocks that cudaFree takes, so an unknown pointer is no error. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"

static const struct heap_function runtime_functions[] = {
    ALLOC("Malloc", "os", THROWS),
    ALLOC("MallocHost", "os", THROWS),
    ALLOC("HostAlloc", "os", THROWS),
    ALLOC("MallocManaged", "os", THROWS),
    ALLOC("MallocPitch", "o_sc", THROWS),
    ALLOC("Malloc3D", "o", THROWS),
    ALLOC("MallocAsync", "os", THROWS),
    ALLOC("MallocAsync_ptsz", "os", THROWS),
    ALLOC("MallocFromPoolAsync", "os", THROWS),
    ALLOC("MallocFromPoolAsync_ptsz", "os", THROWS),
    FREE("Free", "p", FOREIGN_OK),
    FREE("FreeHost", "p", FOREIGN_OK),
    FREE("FreeAsync", "p", FOREIGN_OK),
    FREE("FreeAsync_ptsz", "p", FOREIGN_OK),
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    UNSEEN("GraphLaunch", UNSEEN_REUSE),
    UNSEEN("GraphLaunch_ptsz", UNSEEN_REUSE),
    UNSEEN("DeviceReset", UNSEEN_RESET),
    UNSEEN("ThreadExit", UNSEEN_RESET),
    {0},
};

/* The driver has second versions of most functions, and forms for a default stream per thread. */
#define DRIVER_FORMS(form, stem, ...)                                                                        \
    form(stem, __VA_ARGS__), form(stem "_v2", __VA_ARGS__), form(stem "_ptsz", __VA_ARGS__)

static const struct heap_function driver_functions[] = {
    DRIVER_FORMS(ALLOC, "MemAlloc", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocPitch", "o_sc", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocHost", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocAsync", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocFromPoolAsync", "os", THROWS),
    ALLOC("MemAllocManaged", "os", THROWS),
    ALLOC("MemHostAlloc", "os", THROWS),
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    DRIVER_FORMS(FREE, "MemFree", "p", FOREIGN_OK),
    DRIVER_FORMS(FREE, "MemFreeAsync", "p", FOREIGN_OK),
    FREE("MemFreeHost", "p", FOREIGN_OK),
    DRIVER_FORMS(UNSEEN, "GraphLaunch", UNSEEN_REUSE, ),
    DRIVER_FORMS(UNSEEN, "CtxDestroy", UNSEEN_RESET, ),
    DRIVER_FORMS(UNSEEN, "DevicePrimaryCtxReset", UNSEEN_RESET, ),
    {0},
};

const struct allocator_kind cuda_allocator = {
    .name = "cuda",
    .identity.interfaces =
        {
            {.prefix = "cuda", .signatures = {"Free"}, .functions = runtime_functions},
            {.prefix = "cu", .signatures = {"MemAlloc_v2", "MemAlloc"}, .functions = driver_functions},
        },

    .traits.is_device = true,
    .site_flags = HW_SITE_CUDA,
};
