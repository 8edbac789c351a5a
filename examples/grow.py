"""Keeps every batch that it has worked on. It stops after the given number, or a minute."""

import sys
import time

history = []


def step(number: int) -> None:
    batch = bytearray(b"x") * 100_000
    history.append((number, batch))


for number in range(int(sys.argv[1]) if sys.argv[1:] else 6000):
    step(number)
    time.sleep(0.01)
