"""A training loop that keeps its validation losses, and with them their graphs. It starts after `ready` and a line."""

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters())
losses = []


def train_step():
    optimizer.zero_grad()
    model(torch.randn(256, 256)).square().mean().backward()
    optimizer.step()


def validate():
    losses.append(model(torch.randn(64, 256)).square().mean())


train_step()
print("ready", flush=True)
input()
while len(losses) < 4000:
    for _ in range(3):
        train_step()
    validate()
