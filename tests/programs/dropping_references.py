"""Usage: MISTAKE. Makes that mistake with dropping_references.c, has the address reused, and then crashes."""

import ctypes
import sys

import dropping


class Box:
    def __init__(self, value):
        self.value = value


def make_guilty():
    """Of a size that nothing else asks for, so that the next such object gets the same address."""
    return bytes(SIZE)


def make_innocent():
    return bytes(SIZE)


def fill_with_zeros():
    """A block of that size that is no object, so that a stale reference finds a null pointer for its type."""
    return bytearray(sys.getsizeof(b"") + SIZE - 1)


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
print("ready", flush=True)
sys.stdin.readline()
fetch = globals()[sys.argv[1]]()
for _ in range(3):
    make_innocent()
zeros = fill_with_zeros()
repr(fetch())
