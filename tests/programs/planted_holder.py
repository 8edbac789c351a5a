"""Plants one holder among decoys. Usage: planted_holder.py KIND SEED

It prints the path that should be reported and `ready`. After a line it lets go of the holder, and prints how many
bytes that has released."""

import array
import collections
import ctypes
import functools
import gc
import mmap
import os
import random
import re
import sys
import tempfile
import threading
import tracemalloc
import weakref

MB = 1000 * 1000
random.seed(" ".join(sys.argv[1:]))
SIZE = random.randrange(12 * MB, 20 * MB)
IS_FREE_THREADED = "free-threading" in sys.version


class Box:
    pass


class Slotted:
    __slots__ = ("name", "rows")


class Record:
    def __init__(self, number, size):
        self.number = number
        self.data = b"r" * size


ITEMS = [
    (100_000, lambda number: bytearray(b"x") * 100_000),
    (5000, lambda number: f"{number:5000}"),
    (2200, lambda number: Record(number, 2000)),
    (700, lambda number: {"id": number + 1000, "text": f"{number:400}"}),
    (8100, lambda number: array.array("d", [number]) * 1000),
    (3300, lambda number: tuple(number + index / 7 for index in range(100))),
]
CONTAINERS = [list, tuple, collections.deque, lambda items: dict(enumerate(items)), lambda items: collections.OrderedDict(enumerate(items))]


def payload(size=SIZE):
    item_size, make = random.choice(ITEMS)
    return random.choice(CONTAINERS)(make(number) for number in range(size // item_size))


# Each of these plants a holder, and returns its path and a function that lets go of it.

def in_global():
    globals()["rows"] = payload()
    return "__main__.rows", lambda: globals().pop("rows")


def in_attribute():
    trainer = globals()["trainer"] = Box()
    trainer.log = Box()
    trainer.log.name, trainer.log.history = "run", payload()
    if random.random() < 0.5:
        vars(trainer.log)
    return "__main__.trainer.log.history", lambda: globals().pop("trainer")


def in_slot():
    table = globals()["table"] = Slotted()
    table.rows = payload()
    return "__main__.table.rows", lambda: globals().pop("table")


def in_class():
    Box.registry = payload()
    return "__main__.Box.registry", lambda: delattr(Box, "registry")


def in_item():
    globals()["settings"] = {"name": "run", "seen": payload(), 7: None}
    return "__main__.settings['seen']", lambda: globals().pop("settings")


def in_closure():
    seen = payload()
    globals()["callback"] = lambda: seen
    return "__main__.callback.__closure__[0].cell_contents", lambda: globals().pop("callback")


def in_default():
    globals()["remember"] = lambda item, seen=payload(): None
    return "__main__.remember.__defaults__[0]", lambda: globals().pop("remember")


def in_cache():
    load = globals()["load"] = functools.lru_cache(maxsize=random.choice([None, 1000]))(lambda number: payload(SIZE // 40))
    for number in range(40):
        load(number)
    return "__main__.load", lambda: globals().pop("load")


def fail():
    batch = payload()
    raise ValueError(len(batch))


def in_traceback():
    try:
        fail()
    except ValueError as error:
        globals()["last_error"] = error
    return "__main__.last_error.__traceback__.tb_next.tb_frame.f_locals['batch']", lambda: globals().pop("last_error")


def read_rows():
    buffered = payload()
    yield
    yield buffered


def in_generator():
    next(globals().setdefault("reader", read_rows()))
    return "__main__.reader.gi_frame.f_locals['buffered']", lambda: globals().pop("reader")


def in_thread(work):
    """Runs `work` in a thread, with a function that waits until the holder is to go."""
    planted, released = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=[lambda: (planted.set(), released.wait())])
    thread.start()
    planted.wait()
    return thread.native_id, lambda: (released.set(), thread.join())


def serve(wait):
    pending = payload()
    wait()
    return len(pending)


def in_frame():
    tid, release = in_thread(serve)
    return f"pending in serve() of thread {tid}", release


def in_thread_local():
    globals()["state"] = threading.local()
    _, release = in_thread(lambda wait: (setattr(globals()["state"], "scratch", payload()), wait()))
    return "__main__.state.scratch", release


def in_views():
    globals()["headers"] = [memoryview(bytearray(b"x") * (SIZE // 50))[:16] for _ in range(50)]
    return "__main__.headers", lambda: globals().pop("headers")


def in_garbage():
    for _ in range(20):
        box = Box()
        box.itself, box.rows = box, payload(SIZE // 20)
    return "cycles of Box", gc.collect


def in_native_code():
    box = Box()
    box.rows = payload()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(box))
    # The address is kept as text, so that nothing points at the object.
    address = str(id(box))
    return "Box objects that no Python object refers to", lambda: ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(int(address)))


KINDS = {name[len("in_"):]: plant for name, plant in list(globals().items()) if name.startswith("in_") and name != "in_thread"}


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()]


def size_in_mimalloc(size):
    """It has four size classes for each power of two. A large block counts by its pages."""
    step = 4096 if size > 16384 else max(16, 1 << max(size - 1, 8).bit_length() - 3)
    return -(-size // step) * step


def allocated():
    """By the allocators' own counts. The resident size would also depend on which other blocks share a page."""
    if IS_FREE_THREADED:
        # Its mimalloc gives no count, so the test runs it a second time with -X tracemalloc.
        return sum(size_in_mimalloc(trace[1]) for trace in tracemalloc._get_traces())
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    with tempfile.TemporaryFile() as statistics:
        errors = os.dup(2)
        os.dup2(statistics.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(errors, 2)
        statistics.seek(0)
        in_python = re.search(rb"bytes in allocated blocks += +([\d,]+)", statistics.read())[1]
    return info.uordblks + info.hblkhd + int(in_python.replace(b",", b""))


if __name__ == "__main__":
    gc.disable()
    # The decoys: smaller holders, memory that was never touched or has been freed, and a weak reference.
    smaller = payload(SIZE // 3)
    other = Box()
    other.rows = payload(SIZE // 4)
    weak = weakref.ref(other)
    untouched = mmap.mmap(-1, 3 * SIZE, mmap.MAP_PRIVATE) if IS_FREE_THREADED else bytes(3 * SIZE)
    freed = [b"f" * 3000 for _ in range(SIZE // 2000)]
    survivors = freed[::500]
    del freed
    gc.collect()

    path, release = KINDS[sys.argv[1]]()
    print(path, "ready", sep="\n", flush=True)
    sys.stdin.readline()
    before = allocated()
    release()
    gc.collect()
    print(before - allocated(), "released", flush=True)
