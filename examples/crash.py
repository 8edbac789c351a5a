"""Frees a buffer twice."""

import ctypes

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


class Buffer:
    def __init__(self, size: int) -> None:
        self.data = ctypes.c_void_p(libc.malloc(size))

    def close(self) -> None:
        libc.free(self.data)

    def reset(self) -> None:
        libc.free(self.data)


buffer = Buffer(200)
buffer.reset()
buffer.close()
