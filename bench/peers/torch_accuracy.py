"""Trains on Fashion-MNIST with momentum and a cosine schedule, and prints test accuracy. Usage: torch_accuracy.py WORKLOAD EPOCHS SEED"""

import gzip
import sys
import time

import numpy as np
import torch
import workloads

name, epochs, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def read(split):
    def idx(kind, skip):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/{split}-{kind}-ubyte.gz") as file:
            return torch.from_numpy(np.frombuffer(file.read(), np.uint8, offset=skip).copy())

    images = idx("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return images.flatten(1) if name == "mlp" else images, idx("labels-idx1", 8).long()


started = time.perf_counter()
torch.manual_seed(seed)
(x, y), (test_x, test_y) = read("train"), read("t10k")
model = workloads.make(name, "cpu")[0]
optimizer = torch.optim.SGD(
    model.parameters(), {"mlp": 0.05, "resnet8": 0.1}[name], momentum=0.9, fused=True
)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(x) // 128))
for _ in range(epochs):
    for rows in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        workloads.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
model.eval()
with torch.no_grad():
    guess = torch.cat([model(part).argmax(1) for part in test_x.split(500)])
print(
    f"{name} epochs {epochs} seed {seed}: accuracy {(guess == test_y).float().mean():.4f}, {time.perf_counter() - started:.1f} s"
)
