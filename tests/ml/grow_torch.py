"""Three ways for a PyTorch job to grow. It prints `ready`, waits for a line, grows, prints `done` and waits again."""

import random
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
kept = []


class Paths(torch.utils.data.Dataset):
    def __init__(self):
        self.paths = [f"/data/images/{number:09}.jpg" * 4 for number in range(800_000)]

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return sum(len(random.choice(self.paths)) for _ in range(2000))  # the cause of workers


def losses():
    for _ in range(150):
        kept.append(model(torch.randn(256, 256)).square().mean())  # the cause of losses


def workers():
    for _ in loader:
        pass


def fragments():
    for _ in range(1500):
        batch.append(torch.ones(random.randrange(5000, 30000)))  # the cause of fragments
        kept.append(batch[-1].sum())
    batch.clear()


batch = []
model(torch.randn(256, 256)).square().mean().backward()
if sys.argv[1] == "workers":
    loader = torch.utils.data.DataLoader(Paths(), num_workers=2, persistent_workers=True)
print("ready", flush=True)
input()
globals()[sys.argv[1]]()
print("done", flush=True)
input()
