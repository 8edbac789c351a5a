"""supervisor.py SERVICE [chroot]: runs it from a new file system, once for each way to end, and checks what is left.

It needs a mount namespace of its own.
"""

import ctypes
import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys

IN_UNMOUNT = 0x2000
libc = ctypes.CDLL(None, use_errno=True)


def run_once(number):
    assert libc.mount(b"none", b"volume", b"tmpfs", 0, None) == 0
    shutil.copy(sys.argv[1], "volume/service")
    shutdown = libc.inotify_init1(os.O_CLOEXEC)
    libc.inotify_add_watch(shutdown, b"volume", IN_UNMOUNT)
    argv = ["chroot", ".", "/service"] if "chroot" in sys.argv else ["./service"]
    assert subprocess.run([*argv, str(number)], cwd="volume").returncode == -number

    with open("volume/database") as database:
        fcntl.flock(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(os.open("volume/service", os.O_WRONLY))
    assert libc.umount(b"volume") == 0, f"after signal {number}: {os.strerror(ctypes.get_errno())}"
    return shutdown


os.mkdir("volume")
print("ready", flush=True)
input()
for watch in [run_once(int(number)) for number in (0, signal.SIGTERM, signal.SIGKILL, signal.SIGABRT, signal.SIGSEGV)]:
    assert select.select([watch], [], [], 100)[0], "the file system is still active"
print("nothing is left")
