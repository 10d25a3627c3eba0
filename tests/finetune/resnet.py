"""timm's ResNet-18 in PyTorch, its exports, and photographs to tune it on."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import torch
from hub import fetch, made
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

CLASSES = {0: "t-shirt", 2: "pullover", 5: "sandal", 6: "shirt", 7: "sneaker"}


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.act1, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        for number, width in enumerate((64, 128, 256, 512), 1):
            blocks = Block(max(width // 2, 64), width), Block(width, width)
            self.add_module(f"layer{number}", nn.Sequential(*blocks))
        self.pool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc = nn.Linear(512, 1000)


def published():
    return fetch("timm/resnet18.a1_in1k", "model.safetensors", "config.json")


def pretrained():
    model = ResNet18()
    model.load_state_dict(load_file(published() / "model.safetensors"))
    return model.eval()


def exports():
    """The published files, with model.onnx, which keeps batch norm, and default.onnx."""

    def make(folder):
        shutil.copytree(published(), folder, dirs_exist_ok=True)
        torch.onnx.export(pretrained(), torch.zeros(2, 3, 64, 64), folder / "default.onnx")
        shapes = [{0: "batch", 2: "height", 3: "width"}]
        example, path = torch.zeros(2, 3, 224, 224), folder / "model.onnx"
        torch.onnx.export(pretrained(), example, path, optimize=False, dynamic_shapes=shapes)

    return made("timm-resnet18", make)


def photos():
    """Fashion-MNIST's clothes, tinted and in many sizes: 128 a class in train/, 60 in val/."""

    def read(name, header):
        path = Path(os.environ["FASHION_MNIST"], f"t10k-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), "u1", offset=header)

    def make(folder):
        rng = np.random.default_rng(0)
        images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
        for label, name in CLASSES.items():
            for i, pixels in enumerate(images[labels == label][:188]):
                ends = [tuple(map(int, rng.integers(low, low + 80, 3))) for low in (176, 0)]
                image = ImageOps.colorize(Image.fromarray(pixels), *ends)
                image = image.resize(tuple(rng.integers(80, 160, 2)), Image.BICUBIC)
                path = folder / ("train" if i < 128 else "val") / name
                path.mkdir(parents=True, exist_ok=True)
                image.save(path / f"{i:03}.{'jpg' if i % 4 else 'png'}")

    return made("clothes", make)


def cropped(image, size):
    """As its config says: to a shorter side of size / 0.95, and then the middle."""
    width, height = (int(size / 0.95) * side // min(image.size) for side in image.size)
    # The width first. Pillow's versions differ in that order, and so in their rounding.
    image = image.resize((width, image.height), Image.BICUBIC)
    image = image.resize((width, height), Image.BICUBIC)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return image.crop((left, top, left + size, top + size))


def load(folder, size):
    """Pixels from 0 to 255 as [N,3,size,size], and labels, in the order of the files' names."""
    paths = sorted(folder.glob("*/*"))
    images = [cropped(Image.open(path).convert("RGB"), size) for path in paths]
    labels = [sorted(CLASSES.values()).index(path.parent.name) for path in paths]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).float(), torch.tensor(labels)


def normalised(pixels):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=torch.float64)
    return ((pixels.double() / 255 - mean[:, None, None]) / std[:, None, None]).to(pixels.dtype)
