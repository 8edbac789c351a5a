"""Uses two devices through the stand-ins for CUDA and for PyTorch's allocator, which are in the working directory."""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p

MIB = 1 << 20
driver = ctypes.CDLL("./libcuda.so.1", ctypes.RTLD_GLOBAL)
runtime = ctypes.CDLL("./libcudart.so.12")
pool = ctypes.CDLL("./libc10_cuda.so")
pool.take.restype = c_size_t


def allocate(function, mebibytes, *more):
    result = c_void_p()
    assert function(byref(result), c_size_t(mebibytes * MIB), *more) == 0
    return result


def keep_tensor():
    pool.take(c_size_t(100 * MIB))


def spike():
    pool.give(c_size_t(pool.take(c_size_t(300 * MIB))), c_size_t(300 * MIB))


def workspace():
    allocate(runtime.cudaMalloc, 8)
    allocate(runtime.cudaHostAlloc, 1, 0)
    runtime.cudaFree(allocate(runtime.cudaMalloc, 50))


def other_pool():
    runtime.cudaSetDevice(1)
    allocate(runtime.cudaMallocAsync, 20, None)


def mapped_handle():
    """A handle's memory stays while it is mapped."""
    on_second_device = (ctypes.c_int * 8)(1, 0, 1, 1)
    for address in 1 << 40, 2 << 40:
        handle = allocate(driver.cuMemCreate, 32, on_second_device, c_size_t(0))
        driver.cuMemMap(c_size_t(address), c_size_t(32 * MIB), c_size_t(0), handle, c_size_t(0))
        driver.cuMemRelease(handle)
    driver.cuMemUnmap(c_size_t(1 << 40), c_size_t(32 * MIB))


def short_lived_context():
    context = c_void_p()
    driver.cuCtxCreate_v2(byref(context), 0, 0)
    allocate(driver.cuMemAlloc_v2, 64)
    driver.cuCtxDestroy_v2(context)


pool.take(c_size_t(500 * MIB))
print("ready", flush=True)
sys.stdin.readline()
for step in keep_tensor, spike, workspace, other_pool, mapped_handle, short_lived_context:
    step()
print("done", flush=True)
sys.stdin.readline()
