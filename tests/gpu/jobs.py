"""PyTorch jobs for check.py: jobs.py NAME. Sizes are shares of the device, so that any GPU will do.

A comment at the end of a line is a mark by which check.py knows the line.
"""

import contextlib
import json
import os
import sys
import time

import torch

MIB = 1 << 20


def share(fraction):
    """That much of the device's free memory at the start, in whole MiB."""
    return max(int(FREE * fraction) // MIB, 1) * MIB


def of_bytes(size, device="cuda"):
    return {"size": (size,), "dtype": torch.uint8, "device": device}


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1, device="cuda"))

    def forward(self, x):
        return (x * self.weight).relu()  # layer


def train_step(model, optimizer, size):
    batch = torch.ones(size // 4, device="cuda")
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def nested(module, depth):
    return nested(torch.nn.Sequential(module), depth - 1) if depth else module


def new_model(layers, depth=0):
    model = torch.nn.Sequential(*(nested(Layer(), index % 3 * depth) for index in range(layers)))
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def totals():
    """Prints PyTorch's own statistics after each change. The pauses give each its own point on a timeline."""
    def show():
        print(json.dumps([torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), torch.cuda.max_memory_allocated()]), flush=True)
        time.sleep(0.02)

    kept = []
    for size in 1000, 3 * MIB, 30 * MIB + 1, 100:
        kept.append(torch.empty(**of_bytes(size)))  # kept
        show()
    kept.append(nested(torch.nn.ReLU(), 8)(kept[0]))  # deep
    model, optimizer = new_model(4)
    for _ in range(3):
        train_step(model, optimizer, 4 * MIB)
        show()
    del kept[2]
    show()
    torch.cuda.empty_cache()
    show()
    os._exit(0)


def growth():
    weights = torch.empty(**of_bytes(share(0.5)))  # weights
    model, optimizer = new_model(4)
    history = []
    while weights is not None:
        train_step(model, optimizer, share(0.01))
        with torch.no_grad():
            history.append(torch.ones(share(0.01) // 4, device="cuda"))  # leak


def large_first_step():
    """Some of its layers lie so deep that their stacks do not reach the call of the model."""
    train_step(*new_model(40, depth=10), share(0.04))


def large_later_step():
    model, optimizer = new_model(40)
    for fraction in [0.005] * 8 + [0.04]:
        train_step(model, optimizer, share(fraction))


def fragmentation():
    torch.empty(**of_bytes(share(0.9)))
    pieces = [torch.empty(**of_bytes(share(0.04))) for _ in range(22)]  # pieces
    del pieces[::2]
    torch.empty(**of_bytes(share(0.25)))  # whole


def batch_size_search():
    model, optimizer = new_model(40)
    for fraction in 0.16, 0.08, 0.04, 0.01:
        try:
            train_step(model, optimizer, share(fraction))
        except torch.cuda.OutOfMemoryError:
            continue
        return


def cuda_after_fork():
    """PyTorch refuses CUDA in a child by itself, so the child goes past it to the runtime, as an extension would."""
    torch.empty(**of_bytes(MIB))
    runtime = torch.cuda.cudart()
    if os.fork() == 0:  # fork
        with contextlib.suppress(RuntimeError):
            runtime.cudaMemGetInfo(0)
        os._exit(0)
    os.wait()


def fork_without_cuda():
    """The workers of a DataLoader are forked after CUDA has started, and leave it alone."""
    torch.empty(**of_bytes(MIB))
    print(sum(batch.sum().item() for batch in torch.utils.data.DataLoader(range(8), batch_size=2, num_workers=2)))


if __name__ == "__main__":
    FREE = torch.cuda.mem_get_info()[0]
    globals()[sys.argv[1]]()
