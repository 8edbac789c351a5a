import os

import torch

print("ready", flush=True)
input()
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(2048, 32), torch.randn(2048, 1))
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(3):
    for inputs, wanted in torch.utils.data.DataLoader(data, batch_size=32, num_workers=int(os.environ.get("WORKERS", 2))):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), wanted)
        loss.backward()
        optimizer.step()
print(f"{loss.item():.6f}")
