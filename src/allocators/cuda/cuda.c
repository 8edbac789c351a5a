/* CUDA's allocation functions, in the runtime (cudaMalloc) and in the driver (cuMemAlloc). The two take each
 * other's blocks, so they are one allocator.
 *
 * Every allocation is marked THROWS to keep return probes off it: the driver reaches cancellation points, and
 * a cancellation unwinds as an exception does. Every free is marked FOREIGN_OK, because the driver's internal
 * functions also make blocks that cudaFree takes, so an unknown pointer is no error. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"

#define ON_DEVICE THROWS, .device_action = DEVICE_ALLOCATES
#define IN_STREAM THROWS, .device_action = DEVICE_ALLOCATES_IN_STREAM
/* Such a call may be a process's first use of CUDA, as any allocation may. */
#define IS_USE .site_flags = HW_SITE_CUDA

static const struct heap_function runtime_functions[] = {
    ALLOC("Malloc", "os", ON_DEVICE),
    ALLOC("MallocHost", "os", THROWS),
    ALLOC("HostAlloc", "os", THROWS),
    ALLOC("MallocManaged", "os", ON_DEVICE),
    ALLOC("MallocPitch", "o_sc", ON_DEVICE),
    ALLOC("Malloc3D", "o", THROWS),
    ALLOC("MallocAsync", "os", IN_STREAM),
    ALLOC("MallocAsync_ptsz", "os", IN_STREAM),
    ALLOC("MallocFromPoolAsync", "os", IN_STREAM),
    ALLOC("MallocFromPoolAsync_ptsz", "os", IN_STREAM),
    FREE("Free", "p", FOREIGN_OK),
    FREE("FreeHost", "p", FOREIGN_OK),
    FREE("FreeAsync", "p", FOREIGN_OK),
    FREE("FreeAsync_ptsz", "p", FOREIGN_OK),
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    UNSEEN("GraphLaunch", UNSEEN_REUSE),
    UNSEEN("GraphLaunch_ptsz", UNSEEN_REUSE),
    DEVICE_NOTE("DeviceReset", "", DEVICE_RESETS_CURRENT),
    DEVICE_NOTE("ThreadExit", "", DEVICE_RESETS_CURRENT),
    DEVICE_CALL("SetDevice", "s", DEVICE_SELECTS_NUMBER, IS_USE),
    DEVICE_REQUEST("MemGetInfo", "_o", DEVICE_TELLS_CAPACITY, IS_USE),
    {0},
};

/* The driver has second versions of most functions, and forms for a default stream per thread. */
#define DRIVER_FORMS(form, stem, ...)                                                                        \
    form(stem, __VA_ARGS__), form(stem "_v2", __VA_ARGS__), form(stem "_ptsz", __VA_ARGS__)

static const struct heap_function driver_functions[] = {
    DRIVER_FORMS(ALLOC, "MemAlloc", "os", ON_DEVICE),
    DRIVER_FORMS(ALLOC, "MemAllocPitch", "o_sc", ON_DEVICE),
    DRIVER_FORMS(ALLOC, "MemAllocHost", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocAsync", "os", IN_STREAM),
    DRIVER_FORMS(ALLOC, "MemAllocFromPoolAsync", "os", IN_STREAM),
    ALLOC("MemAllocManaged", "os", ON_DEVICE),
    ALLOC("MemHostAlloc", "os", THROWS),
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    DRIVER_FORMS(FREE, "MemFree", "p", FOREIGN_OK),
    DRIVER_FORMS(FREE, "MemFreeAsync", "p", FOREIGN_OK),
    FREE("MemFreeHost", "p", FOREIGN_OK),
    DRIVER_FORMS(UNSEEN, "GraphLaunch", UNSEEN_REUSE, ),
    DRIVER_FORMS(DEVICE_NOTE, "CtxDestroy", "p", DEVICE_DESTROYS_CONTEXT, ),
    DRIVER_FORMS(DEVICE_NOTE, "DevicePrimaryCtxReset", "p", DEVICE_RESETS_NUMBER, ),
    DEVICE_REQUEST("MemCreate", "osk", DEVICE_CREATES_HANDLE, IS_USE),
    DEVICE_NOTE("MemRelease", "p", DEVICE_RELEASES_HANDLE),
    DEVICE_NOTE("MemMap", "ps_k", DEVICE_MAPS_HANDLE),
    DEVICE_NOTE("MemUnmap", "ps", DEVICE_UNMAPS),
    DEVICE_REQUEST("DevicePrimaryCtxRetain", "os", DEVICE_RETAINS_CONTEXT, IS_USE),
    DEVICE_REQUEST("CtxCreate", "o_s", DEVICE_CREATES_CONTEXT, IS_USE),
    DEVICE_REQUEST("CtxCreate_v2", "o_s", DEVICE_CREATES_CONTEXT, IS_USE),
    DEVICE_REQUEST("CtxCreate_v3", "o___s", DEVICE_CREATES_CONTEXT, IS_USE),
    DEVICE_REQUEST("CtxCreate_v4", "o__s", DEVICE_CREATES_CONTEXT, IS_USE),
    DEVICE_NOTE("CtxSetCurrent", "p", DEVICE_SETS_CONTEXT),
    DRIVER_FORMS(DEVICE_NOTE, "CtxPushCurrent", "p", DEVICE_PUSHES_CONTEXT, ),
    DRIVER_FORMS(DEVICE_NOTE, "CtxPopCurrent", "", DEVICE_POPS_CONTEXT, ),
    {0},
};

const struct allocator_kind cuda_allocator = {
    .name = "cuda",
    .identity.interfaces =
        {
            {.prefix = "cuda", .signatures = {"Free"}, .functions = runtime_functions},
            {.prefix = "cu", .signatures = {"MemAlloc_v2", "MemAlloc"}, .functions = driver_functions},
        },

    .identity.device_library = "libcuda.so",
    .traits.is_device = true,
    .site_flags = HW_SITE_CUDA,
};
