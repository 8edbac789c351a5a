"""Waits that are not for a threading lock. The first argument names one, and the rest are for it."""

import ctypes
import mmap
import multiprocessing
import os
import re
import socket
import sys
import threading
import time

KEPT = []


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def heartbeat():
    while True:
        time.sleep(0.05)


def start_all(context, *jobs):
    workers = [context.Process(target=job[0], args=job[1:]) for job in jobs]
    for worker in workers:
        worker.start()
    return workers


def join_all(workers):
    for worker in workers:
        worker.join()


def take_both(first, second, both_have_one):
    with first:
        both_have_one.wait()
        with second:  # takes the second lock
            pass


def acquire_both(first, second, both_have_one):
    first.acquire()
    both_have_one.wait()
    second.acquire()  # acquires the second lock


def in_both_orders(method, job, make="Lock"):
    context = multiprocessing.get_context(method)
    one, other, barrier = getattr(context, make)(), getattr(context, make)(), context.Barrier(2)
    KEPT.extend([one, other, barrier])
    return start_all(context, (job, one, other, barrier), (job, other, one, barrier))


def locks_in_both_orders(method):
    in_background(heartbeat)
    join_all(in_both_orders(method, take_both))


def acquired_in_both_orders(method):
    join_all(in_both_orders(method, acquire_both))


def acquired_in_both_orders_beside_a_sharer(method):
    in_both_orders(method, acquire_both)
    heartbeat()


def rlocks_acquired_in_both_orders(method):
    in_both_orders(method, acquire_both, "RLock")
    heartbeat()


def take_global_lock():
    with LOCK:  # takes the global lock
        pass


def join_under_a_global_lock(method):
    global LOCK
    context = multiprocessing.get_context(method)
    LOCK = context.Lock()
    LOCK.acquire()
    join_all(start_all(context, (take_global_lock,)))


def fill(results):
    results.put("x" * 500_000)


def join_before_the_queue_is_read(method):
    context = multiprocessing.get_context(method)
    results = context.Queue()
    join_all(start_all(context, *[(fill, results)] * 3))  # joins before it reads


def pass_gate(gate):
    gate.acquire()


def open_gate_later(gate):
    time.sleep(1000)
    gate.release()


def hold_for_long(lock):
    with lock:
        time.sleep(1000)


def put_twice(queue):
    queue.put(1)
    queue.put(2)


def idle_locks(method):
    """A lock as a gate that a third process opens, a slow holder, and a queue whose one place is taken."""
    context = multiprocessing.get_context(method)
    gate, lock, queue = context.Lock(), context.Lock(), context.Queue(1)
    gate.acquire()
    join_all(start_all(context, (pass_gate, gate), (open_gate_later, gate), (hold_for_long, lock), (hold_for_long, lock),
                       (put_twice, queue)))


def backtrack():
    in_background(heartbeat)
    re.match(r"(a+)+$", "a" * 64 + "b")  # backtracks


def sleep_with_the_gil():
    in_background(heartbeat)
    ctypes.PyDLL(None).sleep(1000)  # sleeps with the lock


def count():
    total = 0
    while True: total += 1  # noqa: E701  # counts


def count_in_two_threads():
    in_background(count)
    count()


def count_alone():
    in_background(heartbeat)
    count()


def multiply():
    import numpy
    in_background(heartbeat)
    matrix = numpy.ones((6000, 6000), dtype=numpy.int8)
    print("multiplying", flush=True)
    matrix @ matrix  # multiplies


def sockets(directory):
    """Its threads wait to write, to read, to accept, and on a Unix socket."""
    server = socket.create_server(("127.0.0.1", 0))
    writer, reader = (socket.create_connection(server.getsockname()) for _ in range(2))
    accepted = [server.accept() for _ in range(2)]  # noqa: F841
    local_server = socket.create_server(f"{directory}/socket", family=socket.AF_UNIX)
    local = socket.socket(socket.AF_UNIX)
    local.connect(local_server.getsockname())
    local.send(b"unheard")
    local_accepted = local_server.accept()  # noqa: F841
    print("ports", server.getsockname()[1], writer.getsockname()[1], reader.getsockname()[1], flush=True)
    in_background(writer.sendall, bytes(64 << 20))
    in_background(reader.recv, 1)
    in_background(local.recv, 1)
    in_background(server.accept)
    heartbeat()


def files(directory, link):
    """After a second line of input, its threads wait for files in a directory. It has code from there too."""
    library = ctypes.CDLL(f"{directory}/library.so")  # noqa: F841
    data = os.open(f"{directory}/data", os.O_RDONLY)
    pages = mmap.mmap(os.open(f"{directory}/pages", os.O_RDONLY), 0, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    # The loader may read the library as it looks this up, and that must not wait for the directory.
    strlen = ctypes.CDLL(None).strlen
    print("opened", flush=True)
    sys.stdin.readline()
    in_background(os.stat, f"{link}/../{os.path.basename(directory)}/missing")
    in_background(strlen, ctypes.c_void_p(address))
    os.read(data, 1)  # reads


if __name__ == "__main__":
    print("ready", flush=True)
    sys.stdin.readline()
    globals()[sys.argv[1]](*sys.argv[2:])
