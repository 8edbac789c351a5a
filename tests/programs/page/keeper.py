"""Keeps memory in an object's attributes, in shared memory and in descriptors, and adds to them until it is killed."""

import os
import time


class Trainer:
    def __init__(self):
        self.history = [bytearray(1 << 20) for _ in range(30)]
        self.cache = {number: bytes([number]) * (1 << 20) for number in range(20)}


trainer = Trainer()
shared = os.memfd_create("batches")
os.write(shared, b"x" * (24 << 20))
descriptors = [os.dup(shared) for _ in range(300)]
print("ready", flush=True)
input()
for _ in range(40):
    trainer.history.append(bytearray(1 << 20))
    time.sleep(0.02)
print("grown", flush=True)
input()
