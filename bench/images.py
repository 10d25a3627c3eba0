"""A step of fine-tuning a published image model by its name, on pictures of 224x224."""

import sys

from common import PEERS, Settings, figure, json_of, table
from imported import medians, peer_run, scull_run

PEER = "torch_images.py"
BATCHES = {
    "timm/resnet18.a1_in1k": 16,
    "microsoft/resnet-50": 16,
    "facebook/dinov2-small": 8,
    "google/vit-base-patch16-224": 8,
}
MODES = ("eager", "compile")
SECONDS = 4


def images(settings: Settings) -> str:
    """Both sides train every weight with AdamW, and neither clips the gradient."""
    photos = json_of([settings.onnx_python, str(PEERS / PEER), "photos"], settings.cores)
    names = {f"{name}, {p}": (name, p) for name in BATCHES for p in settings.precisions()}
    rows = []
    for label in settings.chosen(names):
        name, precision = names[label]
        batch = str(BATCHES[name])
        options = ["--data", photos, "--batch", batch, "--precision", precision]
        options += ["--optimizer", "adamw", "--lr", "0.00001"]  # naming it drops the clipping
        runs = [scull_run(settings, name, options, SECONDS)]
        runs += [peer_run(settings, PEER, [name, batch, precision, m], SECONDS) for m in MODES]
        ours, *theirs = medians(settings, runs)
        best = min(run["ms"] for run in theirs)
        times = [figure(run["ms"]) for run in (ours, *theirs)]
        memory = [figure(ours["peak_mib"]), figure(min(run["peak_mib"] for run in theirs))]
        rows.append([name, batch, precision, *times, f"{best / ours['ms']:.2f}", *memory])
        print(*rows[-1], file=sys.stderr)
    head = ["Model", "Batch", "Precision", "Scull, ms", "PyTorch, ms", "Compiled, ms", "Speed"]
    return table([*head, "Scull, MiB", "PyTorch, MiB"], rows)
