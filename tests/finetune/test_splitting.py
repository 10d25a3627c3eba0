"""Which of PyTorch's own exports Scull says a split of the batch would change."""

import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from torch import nn

SAMPLES, LENGTH = 8, 6
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 24, "num_labels": 3, "pad_token_id": 0, "use_cache": False}


class Published(nn.Module):
    def __init__(self, model_type):
        super().__init__()
        config = transformers.AutoConfig.for_model(model_type, **SMALL)
        self.net = transformers.AutoModelForSequenceClassification.from_config(config)

    def forward(self, ids):
        return self.net(input_ids=ids, attention_mask=(ids > 0).long()).logits


class Own(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.table, self.lstm = nn.Embedding(50, 4), nn.LSTM(4, 4, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.fc, self.ending = nn.Linear(4, 3), ending

    def forward(self, ids):
        return self.fc(self.ending(self, self.table(ids), ids))


def places(x):
    return torch.arange(x.shape[0])


def siamese(net, x, ids):
    both = torch.cat([x[:, 0], x[:, 1]]).softmax(1)
    return both[: x.shape[0]] - both[x.shape[0] :]


APART = {
    "lstm": lambda net, x, ids: net.lstm(x)[0][:, -1],
    "attention": lambda net, x, ids: net.attention(x).mean(1),
    "indexed": lambda net, x, ids: x[places(x), ids.argmax(1)],
    "gathered": lambda net, x, ids: x.gather(1, x.argmax(1, keepdim=True))[:, 0],
    "siamese": siamese,
}
MIXING = {
    "cox": lambda net, x, ids: x[:, 0].exp().cumsum(0).log(),
    "listnet": lambda net, x, ids: x[:, 0].log_softmax(0),
    "flip": lambda net, x, ids: x[:, 0] - x[:, 1].flip(0),
    "roll": lambda net, x, ids: x[:, 0] - x[:, 1].roll(1, 0),
    "centred": lambda net, x, ids: x[:, 0] - x[:, 0].mean(0),
    "attention across samples": lambda net, x, ids: net.attention(x.transpose(0, 1)).mean(0),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", *APART, *MIXING])
def test_only_a_model_that_mixes_samples_is_said_to(tmp_path, name, dynamo):
    torch.manual_seed(0)
    ending = (APART | MIXING).get(name)
    model, ids = Own(ending) if ending else Published(name), torch.randint(1, 50, (SAMPLES, LENGTH))
    shapes = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"ids": [0]}}
    path = tmp_path / "model.onnx"
    torch.onnx.export(model.eval(), (ids[:4],), path, input_names=["ids"], dynamo=dynamo, **shapes)
    np.savez(tmp_path / "data.npz", ids=ids.numpy(), target=np.arange(SAMPLES) % 3)
    words = ["train", "--model", path, "--data", tmp_path / "data.npz", "--out", tmp_path / "run"]
    words += ["--batch", SAMPLES, "--micro-batch", SAMPLES // 2, "--steps", 1]
    command = [os.environ["SCULL"], *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("mixes its samples" in done.stderr) == (name in MIXING)
