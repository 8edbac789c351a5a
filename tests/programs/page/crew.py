"""Spikes, workers side by side and workers in turn. Each phase starts with a block whose size marks its time."""

import os
import signal
import time

MIB = 1 << 20
PHASES = ["small spike", "large spike", "side by side", "in turn", "swap", "end"]
MARK = 77000


def begin(phase):
    time.sleep(0.2)
    bytearray(MARK + 10 * PHASES.index(phase))
    time.sleep(0.2)


def small_spike():
    bytearray(60 * MIB)


def large_spike():
    bytearray(190 * MIB)


def innocent():
    return bytearray(371 << 10)


def work(size, steps):
    kept = []
    for _ in range(steps):
        kept.append(bytearray(size))
        time.sleep(0.005)
    os._exit(0)


def start(function, *arguments):
    return os.fork() or function(*arguments)


def load(size):
    return bytearray(size)


def load_old():
    return load(48 * MIB)


def load_new():
    return load(57 * MIB)


def main():
    begin("small spike")
    small_spike()
    kept = [innocent()]
    begin("large spike")
    large_spike()
    begin("side by side")
    workers = [start(work, size, 41) for size in (1024, 1024, MIB, 1024)]
    print("grower", workers[2])
    for worker in workers:
        os.waitpid(worker, 0)
    begin("in turn")
    for _ in range(8):
        os.waitpid(start(work, 25 * MIB, 2), 0)
    victim = start(signal.pause)
    os.kill(victim, signal.SIGKILL)
    os.waitpid(victim, 0)
    print("victim", victim, flush=True)
    kept.append(load_old())
    begin("swap")
    kept.pop()
    kept.append(load_new())
    begin("end")
    os._exit(0)


if __name__ == "__main__":
    main()
