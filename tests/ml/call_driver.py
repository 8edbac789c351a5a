"""Calls the functions of a CUDA driver that heapwarden probes. Prints their statuses, and which of them have a breakpoint."""

import ctypes
import json
import sys

BREAKPOINT, FIRST_BLOCK = 0xcc, 64
driver = ctypes.CDLL(sys.argv[1])
result, properties = ctypes.c_void_p(0x1000), (ctypes.c_int * 8)(1, 0, 1, 0)
out, size = ctypes.byref(result), ctypes.c_size_t(2 << 20)
CALLS = {"cuInit": [0], "cuDevicePrimaryCtxRetain": [out, 0], "cuCtxCreate_v2": [out, 0, 0], "cuCtxCreate_v4": [out, None, 0, 0],
         "cuCtxSetCurrent": [None], "cuCtxPushCurrent_v2": [None], "cuCtxPopCurrent_v2": [out], "cuMemAlloc_v2": [out, size],
         "cuMemAllocAsync": [out, size, None], "cuMemFree_v2": [result], "cuMemCreate": [out, size, properties, None],
         "cuMemMap": [result, size, None, result, None], "cuMemUnmap": [result, size], "cuMemRelease": [result],
         "cuCtxDestroy_v2": [None], "cuDevicePrimaryCtxReset_v2": [0]}


def first_bytes(name):
    return ctypes.string_at(ctypes.cast(driver[name], ctypes.c_void_p), FIRST_BLOCK)


original = {name: first_bytes(name) for name in CALLS}
print("ready", flush=True)
sys.stdin.readline()
print(json.dumps({name: driver[name](*arguments) for name, arguments in CALLS.items()}))
print(json.dumps([name for name in CALLS if first_bytes(name).count(BREAKPOINT) > original[name].count(BREAKPOINT)]))
print("done", flush=True)
sys.stdin.readline()
