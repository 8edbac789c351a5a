"""More lines and stacks than the page shows at once, a very deep stack, and two files of one name."""

import ctypes
import os

import images.util
import sounds.util

LINES = 150
malloc = ctypes.CDLL(None).malloc


def spread(depth):
    """Each leaf has a stack of its own."""
    if depth:
        spread(depth - 1)
        spread(depth - 1)
    else:
        malloc(1000)


def deepest():
    return bytearray(7 << 20)


def descend(depth):
    return descend(depth - 1) if depth else deepest()


kept = [images.util.load(), sounds.util.load(), descend(50)]
spread(12)
exec(compile("\n".join(f"malloc({2000 - line})" for line in range(1, LINES + 1)), "/generated/zz_last.py", "exec"))
os._exit(0)
