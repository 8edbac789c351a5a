"""python_hangs.py NAME: hangs, or idles, in the way that the function of that name does.

A test finds a line by the comment at its end."""

import asyncio
import concurrent.futures
import ctypes
import fcntl
import importlib
import logging
import mmap
import multiprocessing
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings

warnings.simplefilter("ignore")
forking = multiprocessing.get_context("fork")


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    return thread


def in_child(function):
    pid = os.fork()
    if not pid:
        function()
        os._exit(0)
    return pid


def heartbeat():
    while True:
        time.sleep(0.02)


def both_orders(make):
    first, second, meeting = make(), make(), threading.Barrier(2)

    def take(outer, inner):
        with outer:
            meeting.wait()
            with inner:  # takes the second lock
                pass

    start(heartbeat)
    start(take, first, second)
    take(second, first)


def locks_in_both_orders():
    both_orders(threading.Lock)


def rlocks_in_both_orders():
    both_orders(threading.RLock)


def lock_taken_twice():
    lock = threading.Lock()
    with lock:
        with lock:  # takes it again
            pass


def join_under_lock():
    lock = threading.Lock()

    def take():
        with lock:
            pass

    with lock:
        start(take).join()  # joins under the lock


def fork_while_held(hold, use, helper=heartbeat):
    """The holder lets go after the fork, so only the child hangs. Both sides have threads that go on."""
    is_held, has_forked = threading.Event(), threading.Event()

    def child():
        start(helper)
        use()

    start(heartbeat)
    holder = start(hold, lambda: is_held.set() or has_forked.wait())
    is_held.wait()
    print("holder", holder.native_id, flush=True)
    pid = in_child(child)
    has_forked.set()
    os.waitpid(pid, 0)


def fork_with_lock(lock):
    def hold(pause):
        with lock:
            pause()  # holds at the fork

    def use():
        with lock:  # waits in the child
            pass

    fork_while_held(hold, use)


def lock_across_fork():
    fork_with_lock(threading.Lock())


def rlock_across_fork():
    fork_with_lock(threading.RLock())


def acquired_lock_across_fork():
    lock = threading.Lock()
    fork_while_held(lambda pause: (lock.acquire(), pause(), lock.release()), lambda: lock.acquire(), queue.Queue().get)


def logging_under_lock():
    lock, meeting = threading.Lock(), threading.Barrier(2)

    class Handler(logging.Handler):
        def emit(self, record):
            meeting.wait()
            with lock:
                pass

    logging.getLogger().addHandler(Handler())
    start(logging.error, "first")
    with lock:
        meeting.wait()
        logging.error("second")  # logs under the lock


def import_joins_its_importer():
    with open("self_importer.py", "w") as module:
        module.write("import threading\nthread = threading.Thread(target=__import__, args=[__name__])\nthread.start()\nthread.join()\n")
    sys.path.insert(0, os.getcwd())
    importlib.import_module("self_importer")  # imports


def buffered_file_under_lock():
    import io
    lock, meeting = threading.Lock(), threading.Barrier(2)

    class Raw(io.RawIOBase):
        def writable(self):
            return True

        def write(self, data):
            meeting.wait()
            with lock:
                return len(data)

    file = io.BufferedWriter(Raw(), 1)
    start(file.write, b"first")
    with lock:
        meeting.wait()
        file.write(b"second")  # writes under the lock


def child_fills_its_pipe():
    subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE).wait()


def both_listen(ends, wait):
    ours, theirs = ends
    if not os.fork():
        ours.close()
        theirs.recv(1)
    theirs.close()
    wait(ours)


def both_read_a_unix_socket():
    both_listen(socket.socketpair(), lambda end: end.recv(1))


def both_read_a_loopback_socket():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ends = socket.create_connection(server.getsockname()), server.accept()[0]
    both_listen(ends, lambda end: end.recv(1))


def poll_with(poller):
    both_listen(socket.socketpair(), lambda end: (poller.register(end, select.POLLIN), poller.poll()))


def child_reads_until_an_alarm(seconds=1000):
    reading, writing = os.pipe()
    pid = in_child(lambda: (os.close(writing), signal.alarm(1000), signal.alarm(seconds), os.read(reading, 1)))
    os.close(reading)
    os.waitpid(pid, 0)


def child_has_cancelled_its_alarm():
    child_reads_until_an_alarm(0)


def parent_polls():
    poll_with(select.poll())


def parent_epolls():
    poll_with(select.epoll())


def parent_selects():
    both_listen(socket.socketpair(), lambda end: select.select([end], [], []))


def parent_polls_a_pidfd():
    reading, writing = os.pipe()
    pid = in_child(lambda: (os.close(writing), os.read(reading, 1)))
    os.close(reading)
    select.select([os.pidfd_open(pid)], [], [])


def child_wants_the_file(lock):
    with open("locked", "w") as file:
        lock(file, fcntl.LOCK_EX)
        os.waitpid(in_child(lambda: (file.close(), lock(open("locked", "w"), fcntl.LOCK_EX))), 0)


def child_wants_the_flock():
    child_wants_the_file(fcntl.flock)


def child_wants_the_record_lock():
    child_wants_the_file(fcntl.lockf)


def holder_of_a_shared_mutex_dies():
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(8)
    mutex = (ctypes.c_char * 64).from_buffer(mmap.mmap(-1, 4096))
    libc.pthread_mutexattr_setpshared(attributes, 1)
    libc.pthread_mutex_init(mutex, attributes)
    os.waitpid(in_child(lambda: libc.pthread_mutex_lock(mutex)), 0)
    libc.pthread_mutex_lock(mutex)


def holder_of_a_shared_semaphore_is_killed():
    lock = forking.Lock()
    worker = forking.Process(target=lambda: (lock.acquire(), os.kill(os.getpid(), signal.SIGKILL)))
    worker.start()
    time.sleep(0.2)
    lock.acquire()


def idle_waits():
    """None of these is a wait for a lock, though each sleeps on one."""
    condition, signal_lock = threading.Condition(), threading.Lock()

    def wait_on_condition():
        with condition:
            condition.wait()

    signal_lock.acquire()
    for function in (wait_on_condition, threading.Event().wait, queue.Queue().get, queue.SimpleQueue().get,
                     threading.Semaphore(0).acquire, signal_lock.acquire):
        start(function)
    start(threading.Event().wait).join()


def idle_behind_a_busy_holder():
    lock = threading.Lock()

    def take():
        with lock:
            pass

    with lock:
        start(take)
        heartbeat()


def idle_pool():
    with forking.Pool(2) as pool:
        pool.map(abs, range(9))
        threading.Event().wait()


def idle_pool_with_a_slow_task():
    with forking.Pool(2) as pool:
        pool.apply(time.sleep, [1000])


def idle_executors():
    with concurrent.futures.ProcessPoolExecutor(2, forking) as processes, concurrent.futures.ThreadPoolExecutor(2) as threads:
        list(processes.map(abs, range(9)))
        list(threads.map(abs, range(9)))
        sys.stdin.read()


def idle_asyncio_server():
    async def serve():
        server = await asyncio.start_server(lambda reader, _: reader.read(), "127.0.0.1", 0)
        in_child(lambda: socket.create_connection(server.sockets[0].getsockname()).recv(1))
        await server.serve_forever()

    asyncio.run(serve())


def idle_pipeline():
    subprocess.run("cat | sort | uniq -c", shell=True)


def idle_with_a_timeout():
    both_listen(socket.socketpair(), lambda end: select.select([end], [], [], 1000))


def one_worker_differs():
    def work(number):
        if number == 2:
            time.sleep(1000)  # differs
        time.sleep(1000)  # is like the others

    for number in range(5):
        in_child(lambda: work(number))
    os.wait()


print("ready", flush=True)
sys.stdin.readline()
globals()[sys.argv[1]]()
