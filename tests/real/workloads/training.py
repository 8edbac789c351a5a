"""Trains a small network on batches from forked workers, and prints whether it has learnt."""

import os

import torch

torch.manual_seed(0)
inputs = torch.randn(256, 1, 8, 8)
labels = (inputs.mean(dim=(1, 2, 3)) > 0).long()
batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, labels), batch_size=8, num_workers=1)
model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LayerNorm(144), torch.nn.Linear(144, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loss_of = torch.nn.CrossEntropyLoss()
first_loss = loss_of(model(inputs), labels).item()
for batch, expected in batches:
    for _ in range(int(os.environ["SIZE"])):
        optimizer.zero_grad()
        loss_of(model(batch), expected).backward()
        optimizer.step()
assert loss_of(model(inputs), labels).item() < first_loss
print("learnt")
