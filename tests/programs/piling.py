"""Piles up shared files, descriptors and threads in several ways, beside innocent code that makes the same.

The argument is a directory on a tmpfs. It has a file `old`, which is not this program's doing.
"""

import mmap
import os
import socket
import sys
import threading

MIB = 1 << 20
directory = sys.argv[1]
kept = []
for_ever = threading.Event()


def new_memfd(name, size):
    descriptor = os.memfd_create(name)
    os.write(descriptor, bytes(size))
    return descriptor


def keep_memfd(number):
    kept.append(new_memfd(f"batch-{number}", MIB))


def leave_file(number):
    with open(f"{directory}/below/partial", "wb") as file:
        file.write(bytes(MIB // 2))
    os.rename(f"{directory}/below/partial", f"{directory}/below/left-{number}")


def receive_and_map():
    _, (descriptor,), _, _ = socket.recv_fds(ours, 1, 1)
    kept.append(mmap.mmap(descriptor, 0))
    os.close(descriptor)


def send_all():
    for number in range(20):
        descriptor = new_memfd(f"sent-{number}", MIB // 4)
        socket.send_fds(theirs, [b"x"], [descriptor])
        os.close(descriptor)
    with open(f"{directory}/of-child", "wb") as file:
        file.write(bytes(2 * MIB))


def innocent():
    os.close(new_memfd("temporary", MIB))
    os.close(os.open(__file__, os.O_RDONLY))
    with open(f"{directory}/temporary", "wb") as file:
        file.write(bytes(MIB))
    os.unlink(f"{directory}/temporary")
    thread = threading.Thread(target=int)
    thread.start()
    thread.join()


def keep_file():
    kept.append(os.open(__file__, os.O_RDONLY))


def keep_pipe():
    kept.append(os.pipe())


def keep_thread():
    threading.Thread(target=for_ever.wait, daemon=True).start()


def replace_buffer():
    global buffer
    os.close(buffer)
    buffer = new_memfd("buffer", 4 * MIB)


os.mkdir(f"{directory}/below")
ours, theirs = socket.socketpair()
buffer = new_memfd("buffer", 4 * MIB)
print("ready", flush=True)
sys.stdin.readline()
if not os.fork():
    send_all()
    os._exit(0)
os.wait()
kept.append(os.open(f"{directory}/old", os.O_RDONLY))
for number in range(20):
    innocent()
    keep_memfd(number)
    leave_file(number)
    receive_and_map()
    keep_file()
    keep_pipe()
    keep_thread()
replace_buffer()
print("done", flush=True)
sys.stdin.readline()
