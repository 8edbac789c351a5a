/* Landmarks are the functions outside allocators that matter to us: in libc, the loader, the C++ runtime,
 * CPython and CUDA. A landmark's row gives its frames a role in stacks, and may ask for a probe. The first
 * row that matches a name counts. symbols.h declares all this. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "binary/symbols.h"
#include "model/catalog.h"

/* A landmark with no probe. */
#define MARK(name, scope, roles) {name, scope, roles, NO_PROBE, "", 0}
#define CUDA(name, role) {name, IN_ANY_FILE, FRAME_CUDA, role, "", 0}

static const struct landmark landmarks[] = {
    {"fork", IN_LIBC, FRAME_FORK, HW_ROLE_FORK, "", 0},
    {"execve", IN_LIBC, 0, HW_ROLE_EXECVE, "p", 0},
    {"execveat", IN_LIBC, 0, HW_ROLE_EXECVE, "sp", 0},
    {"fexecve", IN_LIBC, 0, HW_ROLE_EXECVE, "s", 0},
    {"abort", IN_LIBC, FRAME_ABORT, HW_ROLE_ABORT, "", 0},
    {"_exit", IN_LIBC, 0, HW_ROLE_END_PROCESS, "p", 0},
    {"_Exit", IN_LIBC, 0, HW_ROLE_END_PROCESS, "p", 0},
    {"mmap", IN_LIBC, 0, HW_ROLE_POOL_ALLOC, "_sc", HW_SITE_MAPPING | HW_SITE_MMAP},
    {"mremap", IN_LIBC, 0, HW_ROLE_POOL_REALLOC, "p_s", HW_SITE_MAPPING | HW_SITE_MREMAP},
    {"munmap", IN_LIBC, 0, HW_ROLE_POOL_FREE, "ps", HW_SITE_MAPPING},
    {"mprotect", IN_LIBC, 0, HW_ROLE_MAPPING, "", HW_SITE_MPROTECT},
    {"pkey_mprotect", IN_LIBC, 0, HW_ROLE_MAPPING, "", HW_SITE_MPROTECT},
    {"dlopen", IN_LIBC, FRAME_DLOPEN, HW_ROLE_DLOPEN, "", 0},
    {"dlmopen", IN_LIBC, FRAME_DLOPEN, HW_ROLE_DLOPEN, "", 0},
    {"dlsym", IN_LIBC, FRAME_KEEPS_FOR_EVER, HW_ROLE_LOOKUP, "_p", HW_SITE_CONTROL},
    {"pthread_create", IN_LIBC, FRAME_SPAWN, HW_ROLE_SPAWN, "__p", 0},
    {"pthread_once", IN_LIBC, FRAME_ONCE, HW_ROLE_ONCE_BEGIN, "", 0},
    {"_ZNSt*__call_onceERVmPvPFvS2_E", IN_ANY_FILE, FRAME_ONCE, HW_ROLE_ONCE_BEGIN, "p", 0},
    {"_dl_debug_state", IN_ANY_FILE, 0, HW_ROLE_LOADER, "", 0},
    {"__cxa_guard_acquire", IN_ANY_FILE, FRAME_GUARD, HW_ROLE_GUARD_ACQUIRE, "p", 0},
    {"__cxa_guard_release", IN_ANY_FILE, 0, HW_ROLE_INIT_END, "p", 0},
    {"__cxa_guard_abort", IN_ANY_FILE, 0, HW_ROLE_INIT_END, "p", 0},
    MARK("exit", IN_LIBC, FRAME_EXIT),
    MARK("quick_exit", IN_LIBC, FRAME_EXIT),
    MARK("Py_FinalizeEx*", IN_ANY_FILE, FRAME_FINALIZE),
    MARK("_Py_Finalize", IN_ANY_FILE, FRAME_FINALIZE),
    MARK("_Py_Finalize.*", IN_ANY_FILE, FRAME_FINALIZE),
    MARK("__cxa_throw", IN_ANY_FILE, FRAME_THROW),
    MARK("__cxa_rethrow", IN_ANY_FILE, FRAME_THROW),
    MARK("_ZSt9terminatev", IN_ANY_FILE, FRAME_THROW),
    MARK("pthread_mutex_lock", IN_LIBC, FRAME_MUTEX),
    MARK("pthread_mutex_timedlock", IN_LIBC, FRAME_MUTEX),
    MARK("pthread_rwlock_*", IN_LIBC, FRAME_RWLOCK),
    MARK("pthread_cond_*", IN_LIBC, FRAME_CONDITION),
    MARK("sem_*", IN_LIBC, FRAME_SEMAPHORE),
    MARK("__lll_lock_wait_private", IN_LIBC, FRAME_LIBC_LOCK),
    MARK("_IO_file_doallocate", IN_LIBC, FRAME_KEEPS_FOR_EVER),
    MARK("__cxa_atexit", IN_LIBC, FRAME_KEEPS_FOR_EVER),
    MARK("_GLOBAL__sub_I_eh_alloc*", IN_ANY_FILE, FRAME_KEEPS_FOR_EVER | FRAME_LIBC),
    MARK("setlocale", IN_LIBC, FRAME_KEEPS_FOR_EVER),
    /* mimalloc frees a heap by inlined code, which no probe sees. */
    MARK("mi_heap_new*", IN_ANY_FILE, FRAME_KEEPS_FOR_EVER),
    MARK("__malloc_arena_thread_freeres", IN_LIBC, FRAME_THREAD_CLEANUP),
    MARK("tcache_thread_shutdown*", IN_LIBC, FRAME_THREAD_CLEANUP),
    MARK("_PyEval_EvalFrameDefault*", IN_ANY_FILE, FRAME_EVAL),
    MARK("runtime.asmcgocall*", IN_ANY_FILE, FRAME_STACK_SWITCH),
    /* These need not initialize the driver. Where one does, as some do in CUDA 13, it reaches cuInit. */
    MARK("cudaGetError*", IN_ANY_FILE, 0),
    MARK("cuda*LastError", IN_ANY_FILE, 0),
    MARK("cuda*GetVersion", IN_ANY_FILE, 0),
    MARK("cudaGetDriverEntryPoint*", IN_ANY_FILE, 0),
    MARK("cudaCreateChannelDesc", IN_ANY_FILE, 0),
    /* Only rare CUDA calls are probed. Any other that comes first shows in the stack that starts
     * the driver. */
    CUDA("cuInit", HW_ROLE_CUDA_QUERY),
    CUDA("cuDeviceGetCount", HW_ROLE_CUDA_QUERY),
    CUDA("cuDevicePrimaryCtxRetain", HW_ROLE_CUDA_USE),
    CUDA("cuCtxCreate*", HW_ROLE_CUDA_USE),
    CUDA("cuMemAlloc*", HW_ROLE_CUDA_USE),
    CUDA("cuModuleLoad*", HW_ROLE_CUDA_USE),
    CUDA("cuStreamCreate*", HW_ROLE_CUDA_USE),
    CUDA("cudaGetDeviceCount", HW_ROLE_CUDA_QUERY),
    CUDA("cudaGetDeviceProperties*", HW_ROLE_CUDA_QUERY),
    CUDA("cudaSetDevice*", HW_ROLE_CUDA_USE),
    CUDA("cudaInitDevice", HW_ROLE_CUDA_USE),
    CUDA("cudaMalloc*", HW_ROLE_CUDA_USE),
    CUDA("cudaFree*", HW_ROLE_CUDA_USE),
    CUDA("cudaHostAlloc", HW_ROLE_CUDA_USE),
    CUDA("cudaHostRegister", HW_ROLE_CUDA_USE),
    CUDA("cudaMemGetInfo", HW_ROLE_CUDA_USE),
    CUDA("cudaMemcpy", HW_ROLE_CUDA_USE),
    CUDA("cudaMemset", HW_ROLE_CUDA_USE),
    CUDA("cudaStreamCreate*", HW_ROLE_CUDA_USE),
    CUDA("cudaDeviceSynchronize", HW_ROLE_CUDA_USE),
};

bool name_matches(const char *pattern, const char *name)
{
    for (; *pattern == *name; pattern++, name++)
        if (!*pattern)
            return true;
    return *pattern == '*' && text_ends_with(name, pattern + 1);
}

/* The runtime's functions are named like cudaMalloc. */
static bool is_cuda_runtime_name(const char *name)
{
    return text_starts_with(name, "cuda") && isupper((unsigned char)name[strlen("cuda")]);
}

const struct landmark *landmark_find(const char *name)
{
    static const struct landmark other_cuda_call = MARK("cuda*", IN_ANY_FILE, FRAME_CUDA);
    /* Most names of a large program are in a C++ namespace, and only std has landmarks. */
    if (text_starts_with(name, "_ZN") && !text_starts_with(name, "_ZNSt"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(landmarks); i++)
        if (name_matches(landmarks[i].name, name))
            return &landmarks[i];
    return is_cuda_runtime_name(name) ? &other_cuda_call : NULL;
}

bool name_is_libc_internal(const char *name)
{
    static const char *const patterns[] = {
        "__*",          "_IO_*",        "_dl_*",        "_start",         "raise",
        "syscall",      "clone*",       "start_thread", "start",          "pthread_*",
        "sleep",        "usleep",       "malloc_*",     "sysmalloc*",     "unlink_chunk*",
        "munmap_chunk", "mremap_chunk", "tcache_*",     "_mid_memalign*", "nontrivial_free",
        "alloc_slot",   "get_meta*",    "strdup",       "strndup",        "libc_start_*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (name_matches(patterns[i], name))
            return true;
    return false;
}
