"""A case is a folder: an exported model, data, and how its own framework trains it on that."""

import numpy as np

BATCH, STEPS, RATE = 4, 5, 0.05
TORCH_MODELS = (
    "mlp", "resnet18", "mobilenet_v3", "unet", "vit", "bert", "gpt2", "llama", "lstm", "embedding",
)  # fmt: skip
TORCH_EXPORTS = ("legacy", "dynamo", "legacy-whole", "dynamo-whole")


def is_made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return (folder / "losses.npy").exists()


def save_case(folder, inputs, targets, losses, gradients):
    np.savez(folder / "data.npz", **inputs, target=targets)
    np.savez(folder / "gradients.npz", **gradients)
    np.save(folder / "losses.npy", losses)
