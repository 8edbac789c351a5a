"""workers.py lock|killed: a pool of forked workers that never delivers."""

import multiprocessing
import os
import signal
import sys
import threading
import time

cache_lock = threading.Lock()


def refresh_cache() -> None:
    with cache_lock:
        time.sleep(1)


def load(index: int) -> int:
    if sys.argv[1] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    with cache_lock:
        return index


if sys.argv[1] == "lock":
    threading.Thread(target=refresh_cache).start()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(load, [1])
