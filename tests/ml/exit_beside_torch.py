"""A daemon thread is inside PyTorch when the interpreter exits."""

import threading

import torch

running = threading.Event()


def keep_warm():
    weights = torch.ones(300, 300)
    while True:
        torch.mm(weights, weights)  # multiplies
        running.set()


torch.set_num_threads(1)
threading.Thread(target=keep_warm, daemon=True).start()
running.wait()
