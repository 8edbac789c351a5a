"""A thread is in native code while the main one ends. The argument says how that kills the process."""

import ctypes
import os
import sys
import threading
import time

way, library = sys.argv[1], ctypes.PyDLL(sys.argv[2])
started, go = os.pipe(), os.pipe()


def prefetch(encode, table):
    encode(started[1], go[0], table)  # calls native code


class Cleanup:
    def __del__(self, write=os.write, sleep=time.sleep, go=go[1]):
        write(go, b"x")
        sleep(100)


def release_after_main():
    threading.main_thread().join()
    os.write(go[1], b"x")


table = ctypes.byref(ctypes.c_int(0)) if way == "wants_gil" else None
threading.Thread(target=prefetch, args=(library.encode, table), daemon=way != "no_daemon").start()
os.read(started[0], 1)
if way == "no_daemon":
    threading.Thread(target=release_after_main).start()
else:
    sys.cleanup = Cleanup()
