"""Published models, fetched by name, and a folder that keeps what the tests make from them."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download


def fetch(name, *patterns):
    """The folder with those files of the model. They are downloaded once, into the hub's cache."""
    return Path(snapshot_download(name, allow_patterns=list(patterns)))


def made(name, make):
    """The path `name` in SCULL_MODELS. If nothing is there yet, `make(path)` writes it."""
    path = Path(os.environ["SCULL_MODELS"], name)
    if not path.exists():
        partial = path.parent / "partial" / name
        partial.parent.mkdir(parents=True, exist_ok=True)
        make(partial)
        partial.rename(path)
    return path
