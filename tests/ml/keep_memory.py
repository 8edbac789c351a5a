"""Ways in which a job with real libraries keeps memory. It grows, prints `ready` and waits for a line. Then it lets go, and
prints how many bytes that has released."""

import ctypes
import functools
import gc
import sys

kept = []


def losses():
    import torch
    global model
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
    for _ in range(100):
        kept.append(model(torch.randn(256, 256)).square().mean())


class Encoder:
    def __init__(self):
        import torch
        self.layer = torch.nn.Linear(512, 512)

    @functools.lru_cache(maxsize=None)
    def width(self):
        return self.layer.out_features


def cache():
    for _ in range(100):
        Encoder().width()


def step():
    import torch
    activations = torch.ones(512, 512)
    return activations @ torch.ones(3, 3)


def exceptions():
    for _ in range(100):
        try:
            step()
        except RuntimeError as error:
            kept.append(error)


def slices():
    import pyarrow
    import pyarrow.compute
    numbers = pyarrow.array(range(250_000))
    for factor in range(50):
        kept.append(pyarrow.table({"value": pyarrow.compute.multiply(numbers, factor)}).slice(1000, 5))


def batches():
    import torch
    for batch in torch.utils.data.DataLoader([torch.ones(64, 512)] * 800, batch_size=8, num_workers=2):
        kept.append(batch)


def used_memory():
    """Anonymous memory, and all of the shared memory that is mapped."""
    ctypes.CDLL(None).malloc_trim(0)
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].default_memory_pool().release_unused()
    with open("/proc/self/smaps_rollup") as lines:
        anonymous = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Anonymous:"))
    with open("/proc/self/maps") as lines:
        ranges = [line.split()[0].split("-") for line in lines if "/dev/shm/" in line]
    return anonymous + sum(int(end, 16) - int(start, 16) for start, end in ranges)


globals()[sys.argv[1]]()
print("ready", flush=True)
input()
before = used_memory()
kept.clear()
Encoder.width.cache_clear()
gc.collect()
print(before - used_memory(), "released", flush=True)
