"""asyncio programs that hang, and ones that only look so. Usage: asyncio_tasks.py SCENARIO [uvloop | python-tasks]

Each prints "ready" and waits for a line. It then sets up its tasks, and prints "set:" with the names of all of them."""

import asyncio
import contextlib
import json
import multiprocessing
import socket
import sys
import threading
import time

KEPT = []


def spawn(name, coroutine):
    KEPT.append(asyncio.get_running_loop().create_task(coroutine, name=name))
    return KEPT[-1]


async def forever():
    await asyncio.get_running_loop().create_future()


async def announce():
    await asyncio.sleep(0.05)
    print("set:", json.dumps([task.get_name() for task in asyncio.all_tasks()]), flush=True)


async def heartbeat():
    while True:
        await asyncio.sleep(0.02)


async def hold(lock, then):
    async with lock:
        await then()


async def take_both(first, second):
    async with first:
        await asyncio.sleep(0)
        async with second:
            pass


# One task for each kind of wait. Its name starts with what it waits for.


async def rows():
    yield 1
    await asyncio.sleep(3600)


async def iterate():
    async for _ in rows():
        pass


async def awaiting(awaitable):
    await awaitable


async def every_wait():
    loop = asyncio.get_running_loop()
    lock, semaphore, condition = asyncio.Lock(), asyncio.Semaphore(2), asyncio.Condition()
    full = asyncio.Queue(1)
    full.put_nowait(0)
    connected = loop.create_future()
    server = await asyncio.start_server(lambda *streams: connected.set_result(streams), "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    KEPT.append((writer, await connected))
    child = await asyncio.create_subprocess_exec("sleep", "3600", stdout=asyncio.subprocess.PIPE)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    KEPT.append(theirs)

    holder = spawn("future holder", hold(lock, forever))
    spawn("asyncio-lock", hold(lock, forever))
    for name in ("future first permit", "future second permit", "asyncio-semaphore"):
        spawn(name, hold(semaphore, forever))
    spawn("asyncio-condition", hold(condition, condition.wait))
    spawn("asyncio-event", asyncio.Event().wait())
    spawn("asyncio-queue empty", asyncio.Queue().get())
    spawn("asyncio-queue full", full.put(1))
    spawn("asyncio-queue-join", full.join())
    sleeper = spawn("timer in a generator", iterate())
    spawn("socket stream", reader.read(1))
    spawn("socket plain", loop.sock_recv(ours, 1))
    spawn("clients", server.serve_forever())
    spawn("pipe", child.stdout.read())
    spawn("child", child.wait())
    spawn("executor", awaiting(loop.run_in_executor(None, threading.Event().wait)))
    spawn("task one", awaiting(holder))
    spawn("task gather", awaiting(asyncio.gather(holder, asyncio.gather(sleeper))))
    spawn("task any", asyncio.wait([holder, sleeper], return_when=asyncio.FIRST_COMPLETED))
    spawn("task timed", asyncio.wait_for(spawn("future under a timeout", forever()), 3600))
    KEPT.extend(asyncio.ensure_future(forever()) for _ in range(100))
    await spawn("ended", asyncio.sleep(0))


async def several_loops():
    def abandon():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        KEPT.append(loop.create_task(reenter(asyncio.Lock()), name="abandoned"))
        loop.run_until_complete(asyncio.sleep(0))

    async def background():
        asyncio.current_task().set_name("in the background")
        started.set()
        await asyncio.sleep(3600)

    started = threading.Event()
    threading.Thread(target=asyncio.run, args=[background()], name="background").start()
    ended = threading.Thread(target=abandon)
    ended.start()
    ended.join()
    started.wait()


# Cycles. Each has functions of its own, so that each is a finding.


async def reenter(lock):
    await hold(lock, lambda: hold(lock, forever))


async def await_partner(index, tasks):
    await tasks[1 - index]


async def gather_under_lock(lock):
    async with lock:
        await asyncio.gather(heartbeat(), hold(lock, forever))


async def crawl(semaphore):
    async with semaphore:
        await asyncio.sleep(0)
        await hold(semaphore, forever)


@contextlib.asynccontextmanager
async def transaction(lock):
    async with lock:
        yield


async def nest_transactions(first, second):
    await take_both(transaction(first), transaction(second))


class Account:
    def __init__(self):
        self.lock = asyncio.Lock()

    async def transfer(self, other):
        await self.lock.acquire()
        await asyncio.sleep(0)
        await other.lock.acquire()
        other.lock.release()
        self.lock.release()


async def group_under_lock(lock):
    async with lock, asyncio.TaskGroup() as group:
        group.create_task(hold(lock, forever))


async def cycles():
    spawn("heartbeat", heartbeat())
    locks = asyncio.Lock(), asyncio.Lock()
    spawn("forward", take_both(*locks))
    spawn("backward", take_both(*reversed(locks)))
    spawn("behind", hold(locks[0], forever))
    spawn("progress", asyncio.wait([spawn("reenter", reenter(asyncio.Lock()))], timeout=3600))
    partners = []
    partners.extend(spawn(f"partner {index}", await_partner(index, partners)) for index in range(2))
    spawn("gatherer", gather_under_lock(asyncio.Lock()))
    semaphore = asyncio.Semaphore(3)
    for index in range(10):
        spawn(f"crawler {index}", crawl(semaphore))
    locks = asyncio.Lock(), asyncio.Lock()
    spawn("transaction 0", nest_transactions(*locks))
    spawn("transaction 1", nest_transactions(*reversed(locks)))
    accounts = Account(), Account()
    spawn("transfer 0", accounts[0].transfer(accounts[1]))
    spawn("transfer 1", accounts[1].transfer(accounts[0]))
    if sys.version_info >= (3, 11):
        spawn("group", group_under_lock(asyncio.Lock()))


# Correct programs.


async def under_timeout(locks):
    async with asyncio.timeout(3600), asyncio.TaskGroup() as group:
        group.create_task(take_both(*locks))
        await forever()


async def give_up(task):
    await asyncio.wait([task], timeout=3600)
    task.cancel()


async def first_of(lock):
    async with lock:
        waiting = [spawn("wants it", hold(lock, forever)), spawn("will end", asyncio.sleep(3600))]
        await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)


async def notify_and_keep(condition):
    async with condition:
        condition.notify_all()
        await asyncio.sleep(3600)


async def let_go_for_a_while(lock):
    async with lock:
        lock.release()
        await spawn("takes it", lock.acquire())
        await lock.acquire()


async def look_alikes():
    loop = asyncio.get_running_loop()
    limits = [lambda locks: spawn("wait_for", asyncio.wait_for(asyncio.gather(take_both(*locks)), 3600)),
              lambda locks: spawn("gives up", give_up(spawn("given up", take_both(*locks)))),
              lambda locks: loop.call_later(3600, spawn("cancelled later", take_both(*locks)).cancel)]
    if sys.version_info >= (3, 11):
        limits.append(lambda locks: spawn("timeout", under_timeout(locks)))
    for limit in limits:
        locks = asyncio.Lock(), asyncio.Lock()
        await locks[0].acquire()
        await locks[1].acquire()
        limit(locks)
        spawn("other way", take_both(*reversed(locks)))
        await asyncio.sleep(0.01)
        locks[0].release()
        locks[1].release()
    spawn("first of", first_of(asyncio.Lock()))
    condition = asyncio.Condition()
    spawn("notified", hold(condition, condition.wait))
    spawn("notifier", notify_and_keep(condition))
    spawn("lets go", let_go_for_a_while(asyncio.Lock()))
    semaphore = asyncio.Semaphore(2)
    spawn("slow holder", hold(semaphore, lambda: asyncio.sleep(3600)))
    spawn("nested holder", crawl(semaphore))
    # The child has the frames of this task, and of the loop, on its stack for good.
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600]).start()


async def idle_server():
    await look_alikes()
    server = await asyncio.start_server(lambda *streams: None, "127.0.0.1", 0)
    spawn("server", server.serve_forever())


async def loaded_server():
    """Its loop is nearly always in a callback, and its tasks nearly always wait for a lock."""
    locks = asyncio.Lock(), asyncio.Lock()

    async def serve(reader, writer):
        while line := await reader.readline():
            await asyncio.ensure_future(take_both(*locks))
            time.sleep(0.005)
            writer.write(line)

    async def ask(address):
        reader, writer = await asyncio.open_connection(*address)
        while True:
            writer.write(b"ping\n")
            await reader.readline()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    for index in range(20):
        spawn(f"client {index}", ask(server.sockets[0].getsockname()))


async def one_thing_at_a_time():
    await announce()
    time.sleep(3600)


# Blocked loops.


def fetch_report():
    threading.Event().wait()


async def handle_request():
    await asyncio.sleep(0.1)
    fetch_report()


async def blocked_task():
    spawn("heartbeat", heartbeat())
    spawn("request", handle_request())


def spin():
    while True:
        pass


async def blocked_callback():
    asyncio.get_running_loop().call_later(0.1, spin)


async def main():
    asyncio.current_task().set_name("future main")
    await globals()[sys.argv[1]]()
    await announce()
    await forever()


if "uvloop" in sys.argv:
    import uvloop
    uvloop.install()
if "python-tasks" in sys.argv:
    asyncio.Task = asyncio.tasks.Task = asyncio.tasks._PyTask
    asyncio.Future = asyncio.futures.Future = asyncio.futures._PyFuture
print("ready", flush=True)
sys.stdin.readline()
asyncio.run(main())
