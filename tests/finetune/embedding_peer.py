"""examples/embedding.c in PyTorch: embedding_peer.py PAIRS. It has no dropout, as the ONNX file."""

import sys
from pathlib import Path

import torch
from hub import fetch
from tokenizers import Tokenizer
from transformers import BertModel

PAIRS = 16


class Peer:
    def __init__(self):
        files = "config.json", "model.safetensors", "tokenizer.json"
        folder = fetch("sentence-transformers/all-MiniLM-L6-v2", *files)
        self.model = BertModel.from_pretrained(folder, add_pooling_layer=False).eval()
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), 2e-5, weight_decay=0, fused=True
        )
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding(pad_to_multiple_of=8)
        self.tokenizer.enable_truncation(128)

    def inputs(self, lines):
        """Queries and answers by turns."""
        texts = self.tokenizer.encode_batch([text for line in lines for text in line.split("\t")])
        return {
            "input_ids": torch.tensor([text.ids for text in texts]),
            "attention_mask": torch.tensor([text.attention_mask for text in texts]),
        }

    def embed(self, inputs):
        states, kept = self.model(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
        return torch.nn.functional.normalize((states * kept).sum(1) / kept.sum(1))

    def train(self, lines):
        for first in range(0, len(lines), PAIRS):
            loss = judge(self.embed(self.inputs(lines[first : first + PAIRS])))[0]
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            yield loss.item()


def judge(embeddings):
    """The loss, and the share of the queries whose nearest answer is their own."""
    logits = 20 * embeddings[0::2] @ embeddings[1::2].T
    own = torch.arange(len(logits))
    return torch.nn.functional.cross_entropy(logits, own), (logits.argmax(1) == own).float().mean()


if __name__ == "__main__":
    for step, loss in enumerate(Peer().train(Path(sys.argv[1]).read_text().splitlines()), 1):
        print(f"step {step}: loss {loss:.6f}", flush=True)
