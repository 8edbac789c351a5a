"""Thread pools whose tasks wait for other tasks, and threads with names and variables. Usage: python_pools.py SCENARIO"""

import sys
import threading
from concurrent import futures

NEVER = threading.Event()


def arrive(barrier):
    if barrier.wait() == 0:
        print("set:", flush=True)


def load_page(pool, barrier, how):
    arrive(barrier)
    inner = pool.submit(len, "image")
    if how == "result":
        inner.result()
    elif how == "wait":
        futures.wait([inner])
    elif how == "as_completed":
        list(futures.as_completed([inner]))
    elif how == "timed":
        inner.result(timeout=3600)
    else:
        NEVER.wait(3600)


def fill_pool(name, *hows):
    pool, barrier = futures.ThreadPoolExecutor(len(hows), name), threading.Barrier(len(hows))
    return [pool.submit(load_page, pool, barrier, how) for how in hows]


def full_pool():
    fill_pool("pages", "result", "wait", "as_completed")[0].result()


def await_partner(tasks, index, barrier):
    arrive(barrier)
    tasks[1 - index].result()


def partners():
    pool, barrier = futures.ThreadPoolExecutor(4), threading.Barrier(3)
    tasks = []
    tasks.extend(pool.submit(await_partner, tasks, index, barrier) for index in range(2))
    arrive(barrier)
    tasks[0].result()


def look_alikes():
    fill_pool("timed", "result", "timed")
    fill_pool("slow", "result", "slow")[0].result()


def train(step, shared):
    loss, tiny, name, done, nothing = 0.1 + 0.2, 1e-9, "é\x1b[2J'\n", False, None  # noqa: F841
    shape, batch, long, huge = (3, 224), [[0]] * 1000, "x" * 1000, 10 ** 30  # noqa: F841
    password = "hunter2"  # noqa: F841

    def closure():
        return shared
    print("set:", flush=True)
    NEVER.wait()


def variables():
    threading.Thread(target=train, args=(-7, b"abc"), name="trainer\x1b[2J").start()


print("ready", flush=True)
sys.stdin.readline()
globals()[sys.argv[1]]()
