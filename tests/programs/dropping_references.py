"""Usage: MISTAKE. Makes that mistake with dropping_references.c, has the address reused, and then crashes."""

import ctypes
import os
import sys

import dropping


class Box:
    def __init__(self, value):
        self.value = value


class Wide:
    __slots__ = [f"slot{number}" for number in range(100)]


def make_guilty():
    """Of a size that nothing else asks for, so that the next such object gets the same address."""
    return b"x" * SIZE


def make_innocent():
    return b"x" * SIZE


def fill_with_zeros():
    """A block of that size that is no object, so that a stale reference finds a null pointer for its type."""
    return bytearray(BLOCK_SIZE - 1) if sys.version_info < (3, 15) else Zeros()


def item():
    holder = [make_guilty()]
    dropping.drop_item(holder)
    return lambda: holder[0]


def value():
    holder = {"key": make_guilty()}
    dropping.drop_value(holder)
    return lambda: holder["key"]


def attribute():
    holder = Box(make_guilty())
    dropping.drop_attribute(holder)
    return lambda: holder.value


def stolen():
    holder = dropping.drop_stolen(SIZE)
    return lambda: holder[0]


def borrowed():
    holder = [make_guilty()]
    dropping.return_borrowed(holder)
    return lambda: holder[0]


def borrowed_after_a_correct_free():
    dropping.clear_item([make_innocent()])
    return borrowed()


def borrowed_before_correct_frees():
    fetch = borrowed()
    for _ in range(50):
        dropping.clear_item([make_innocent()])
    return fetch


def make_guilty_box():
    return Wide()


def released():
    """The holder goes too, which lowers the count in a later, freed object. The process does not crash."""
    holder = [make_guilty_box()]
    dropping.drop_item(holder)
    Wide()
    holder.clear()
    Wide()
    os._exit(0)


def unrelated():
    """The stale reference is never used."""
    fetch = item()
    dropping.read_null(fetch)


def none():
    """A correct extension frees an object, and the interpreter crashes for another reason."""
    dropping.clear_item([make_innocent()])
    kept = [make_innocent()]
    return lambda: kept and ctypes.cast(8, ctypes.py_object).value


SIZE = 700
BLOCK_SIZE = sys.getsizeof(b"") + SIZE
# From 3.15 a bytearray has its bytes in an object.
Zeros = ctypes.c_char * BLOCK_SIZE
print("ready", flush=True)
sys.stdin.readline()
fetch = globals()[sys.argv[1]]()
for _ in range(3):
    make_innocent()
zeros = fill_with_zeros()
repr(fetch())
