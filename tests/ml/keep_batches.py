"""Keeps the batches of a DataLoader, whose workers put them into shared memory. The argument is how they are shared."""

import sys

import torch

torch.multiprocessing.set_sharing_strategy(sys.argv[1])
loader = torch.utils.data.DataLoader(torch.ones(1, 1 << 16).expand(400, -1), batch_size=4, num_workers=2)
kept = []
print("ready", flush=True)
input()
for batch in loader:  # the cause
    kept.append(batch)
print("done", flush=True)
input()
