"""Waits between processes. With "hidden", a party that /proc does not show could still end them."""

import array
import ctypes
import fcntl
import mmap
import os
import select
import signal
import socket
import sys
import tempfile
import threading

CLONE_NEWPID = 0x20000000
PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None)
is_hidden = sys.argv[2] == "hidden"
mailbox = socket.socketpair()


def in_child(function):
    pid = os.fork()
    if not pid:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        function()
        os._exit(0)
    return pid


def hide(descriptor):
    if is_hidden:
        mailbox[0].sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))])


def wait_for_reader(near, far):
    os.waitpid(in_child(lambda: (os.close(far), os.read(near, 1))), 0)


def pipe():
    reading, writing = os.pipe()
    hide(writing)
    wait_for_reader(reading, writing)


def reopened_pipe():
    reading, writing = os.pipe()
    other = os.open(f"/proc/self/fd/{writing}", os.O_WRONLY)
    hide(other)
    os.close(other)
    wait_for_reader(reading, writing)


def both_wait(wait):
    ours, theirs = socket.socketpair()
    hide(theirs.fileno())
    in_child(lambda: (ours.close(), wait(theirs)))
    theirs.close()
    wait(ours)


def sockets():
    both_wait(lambda end: end.recv(1))


def selected_sockets():
    both_wait(lambda end: select.select([end], [], [end]))


def sockets_and_threads():
    both_wait(lambda end: (threading.Thread(target=end.recv, args=[1]).start(), end.recv(1)))


def flock():
    with tempfile.NamedTemporaryFile() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        hide(file.fileno())
        os.waitpid(in_child(lambda: (os.close(file.fileno()), fcntl.flock(open(file.name), fcntl.LOCK_EX))), 0)


def mutex_held_in_another_namespace():
    """The holder lives, and has an id there that no process has here."""
    attributes, (reading, writing) = ctypes.create_string_buffer(8), os.pipe()
    mutex = (ctypes.c_char * 64).from_buffer(mmap.mmap(-1, 4096))
    libc.pthread_mutexattr_setpshared(attributes, 1)
    libc.pthread_mutex_init(mutex, attributes)

    def hold():
        libc.pthread_mutex_lock(mutex)
        os.write(writing, b".")
        signal.pause()

    def hold_with_unused_id():
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(int(sys.argv[3]) - 1))
        os.waitpid(in_child(hold), 0)

    in_child(lambda: (libc.unshare(CLONE_NEWPID), os.waitpid(in_child(hold_with_unused_id), 0)))
    os.read(reading, 1)
    libc.pthread_mutex_lock(mutex)


print("ready", flush=True)
sys.stdin.readline()
globals()[sys.argv[1]]()
