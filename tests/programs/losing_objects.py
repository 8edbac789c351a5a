"""Loses Python objects as an extension does that forgets a Py_DECREF, beside objects that are no leak."""

import ctypes
import gc
import sys

take_reference = ctypes.pythonapi.Py_IncRef
take_reference.argtypes = [ctypes.py_object]


class Row:
    pass


def lose_dicts(count):
    for number in range(count):
        take_reference({"tags": [str(number) * 30]})


def lose_rows(count):
    for _ in range(count):
        take_reference(Row())


def lose_bytes(count):
    for number in range(count):
        take_reference(b"%d" % (number + 100))


def make_garbage(count):
    for _ in range(count):
        cycle = []
        cycle.append(cycle)


gc.disable()
print("ready", flush=True)
sys.stdin.readline()
count = int(sys.argv[1])
kept = [{"kept": [number]} for number in range(300)]
make_garbage(300)
lose_dicts(count)
lose_rows(count)
lose_bytes(count)
print("done", flush=True)
sys.stdin.readline()
