"""An image model in Transformers or in timm, with its own preprocessing."""

import json
from pathlib import Path

import timm
import torch
import transformers
from PIL import Image


class Peer:
    """`classes` gives it a new head. Otherwise every weight must come from the folder."""

    def __init__(self, folder, classes=None):
        config = json.loads(Path(folder, "config.json").read_text())
        self.is_timms = "architecture" in config
        if self.is_timms:
            self.model = timm.create_model(f"local-dir:{folder}", True, num_classes=classes)
            rules = timm.data.resolve_model_data_config(self.model)
            self.prepare = timm.data.create_transform(**rules)
            statistics = rules["mean"], rules["std"]
            self.labels = config.get("label_names")
            self.has_head = self.model.num_classes > 0
        else:
            self.has_head = classes or "Classification" in config["architectures"][0]
            kind = "AutoModelForImageClassification" if self.has_head else "AutoModel"
            new = {"num_labels": classes, "ignore_mismatched_sizes": True} if classes else {}
            self.model, report = getattr(transformers, kind).from_pretrained(
                folder, output_loading_info=True, dtype=torch.float32, **new
            )
            missing = report["missing_keys"]
            assert classes or not (missing or report["unexpected_keys"]), report
            processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
            self.prepare = lambda image: processor(image, return_tensors="pt").pixel_values[0]
            statistics = processor.image_mean, processor.image_std
            self.labels = [name for _, name in sorted(self.model.config.id2label.items())]
        self.mean, self.std = torch.tensor(statistics, dtype=torch.float64)[..., None, None]
        self.model.eval()

    def pixels(self, folder):
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return torch.stack([self.prepare(Image.open(path).convert("RGB")) for path in paths])

    def levels(self, folder):
        """The same before they are normalised, from 0 to 255, in f64."""
        return (255 * (self.pixels(folder) * self.std + self.mean)).round()

    def __call__(self, pixels):
        if self.is_timms:
            return self.model(pixels)
        output = self.model(pixel_values=pixels)
        return output.logits if self.has_head else output.pooler_output.flatten(1)

    @torch.no_grad()
    def outputs(self, folder):
        self.model.eval()
        return torch.cat([self(batch) for batch in self.pixels(folder).split(32)]).numpy()


def labels_of(folder, classes):
    paths = sorted(Path(folder).glob("*/*"))
    return torch.tensor([classes.index(path.parent.name) for path in paths])
