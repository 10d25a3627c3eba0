"""Small models that an export for inference gets wrong. Each function takes the share that its
dropout drops, and gives the model, its named inputs and its labels. Where the labels are None, the
model gives each sample's loss."""

import copy

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from zoo import CLASSES, ITEMS, SIZES, VOCABULARY, images, labels, padding_mask, tokens


def features(width=8):
    return {"x": torch.randn(ITEMS, width)}


def albert(p):
    """One layer is called three times, and the table has a padding row."""
    sizes = SIZES | {"num_hidden_layers": 3, "intermediate_size": 48, "embedding_size": 16}
    dropouts = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout_prob")
    config = transformers.AlbertConfig(
        vocab_size=VOCABULARY,
        max_position_embeddings=16,
        num_labels=CLASSES,
        initializer_range=0.2,
        **sizes,
        **dict.fromkeys(dropouts, p),
    )
    mask = padding_mask()
    ids = tokens() * mask
    ids[:, 2] = 0  # one that attention sees
    net = transformers.AlbertForSequenceClassification(config).eval()
    return net, {"input_ids": ids, "attention_mask": mask}, labels()


class Quantizer(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(p), nn.Linear(16, 4))
        self.codes, self.decoder = nn.Embedding(6, 4), nn.Linear(4, 8)

    def forward(self, x):
        z = self.encoder(x)
        code = self.codes(((z[:, None] - self.codes.weight) ** 2).sum(-1).argmin(1))
        pull = ((code - z.detach()) ** 2).mean(1) + 0.25 * ((code.detach() - z) ** 2).mean(1)
        return ((self.decoder(z + (code - z).detach()) - x) ** 2).mean(1) + pull


def vq_vae(p):
    return Quantizer(p), features(), None


class AveragedCodes(nn.Module):
    """Its codes are buffers, which follow a moving average in training."""

    def __init__(self, p):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 4), nn.Dropout(p))
        self.head = nn.Linear(4, CLASSES)
        self.register_buffer("codes", torch.randn(6, 4))
        self.register_buffer("sums", self.codes.clone())
        self.register_buffer("counts", torch.ones(6))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        z = self.encoder(x)
        nearest = ((z[:, None] - self.codes) ** 2).sum(-1).argmin(1)
        if self.training:
            with torch.no_grad():
                chosen = functional.one_hot(nearest, 6).to(z.dtype)
                self.calls += 1
                self.counts.lerp_(chosen.sum(0), 0.25)
                self.sums.data.mul_(0.75).add_(chosen.T @ z, alpha=0.25)
                self.codes.copy_(self.sums / (self.counts[:, None] + 1 / self.calls.to(z.dtype)))
        return self.head(0.5 * z + self.codes[nearest])


def averaged_codes(p):
    return AveragedCodes(p), features(), labels()


class Standardised(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.register_buffer("shift", torch.randn(8))
        self.register_buffer("inv_std", torch.ones(8), persistent=False)
        self.mixing = torch.randn(8, 8) / 3
        self.first, self.norm = nn.Linear(8, 16), nn.LayerNorm(8)
        self.second, self.heat = nn.Linear(16, CLASSES), nn.Parameter(torch.tensor(1.0))
        self.dropout = nn.Dropout(p)

    def forward(self, x):
        x = self.norm((x + self.shift) * self.inv_std @ self.mixing.to(x.dtype))
        return self.second(self.dropout(self.first(x).relu())) / self.heat


def pruned(p):
    net = Standardised(p)
    prune.l1_unstructured(net.first, "weight", 0.5)
    prune.ln_structured(net.second, "weight", 0.25, 2, 1)
    return net, features(), labels()


class Siamese(nn.Module):
    """One tower, with batch norm, sees both images. One side of the product is detached."""

    def __init__(self, p):
        super().__init__()
        layers = [nn.Conv2d(3, 6, 3, bias=False), nn.BatchNorm2d(6, momentum=0.3), nn.ReLU()]
        self.tower = nn.Sequential(*layers, nn.Dropout2d(p), nn.Flatten(), nn.Linear(96, 10))
        self.head = nn.Linear(20, CLASSES)

    def forward(self, left, right):
        a, b = self.tower(left), self.tower(right)
        return self.head(torch.cat([(a - b).abs(), a * b.detach().clone()], 1))


def siamese(p):
    return Siamese(p), {"left": images(6)["image"], "right": images(6)["image"]}, labels()


def frozen_backbone(p):
    """Of its frozen batch norms, the first still takes the batch's statistics."""
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3)]
    backbone = nn.Sequential(*layers, nn.BatchNorm2d(4), nn.Flatten()).requires_grad_(False)
    backbone[4].eval().running_var.uniform_(0.2, 0.5)
    head = [nn.BatchNorm1d(16, affine=False), nn.Dropout(p), nn.Linear(16, CLASSES)]
    return nn.Sequential(backbone, *head), {"input": images(6)["image"]}, labels()


class Distilled(nn.Module):
    """The teacher starts as a copy, and is a moving average that no gradient reaches."""

    def __init__(self, p):
        super().__init__()
        self.student = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.probe, self.dropout = nn.Linear(8, 8), nn.Dropout(p)

    def forward(self, x):
        with torch.no_grad():
            pairs = zip(self.teacher.parameters(), self.student.parameters(), strict=True)
            for old, new in pairs if self.training else ():
                old.mul_(0.5).add_(new, alpha=0.5)
            wanted = self.probe(self.teacher(x.flip(1)))
        return ((self.student(self.dropout(x)) - wanted) ** 2).mean(1)


def distilled(p):
    return Distilled(p), features(), None


class Contrast(nn.Module):
    """Its batch norm runs with and without a gradient, and its buffer is replaced in each step."""

    def __init__(self, p):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Dropout(p))
        self.register_buffer("centre", torch.zeros(6))

    def forward(self, x):
        with torch.no_grad():
            wanted = self.tower(x.flip(1)) - self.centre
        if self.training:
            self.centre = 0.5 * self.centre + wanted.tanh().abs().mean(0)
        return ((self.tower(x) - wanted) ** 2).mean(1)


def contrast(p):
    return Contrast(p), features(), None


class Stack(nn.Module):
    """Its layers are clones, which are equal but apart; its head is tied to a small table."""

    def __init__(self, p):
        super().__init__()
        self.table = nn.Embedding(CLASSES, 8, padding_idx=-1)
        layer = nn.TransformerEncoderLayer(8, 2, 12, p, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, CLASSES, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.layers(self.table(ids)).mean(1))


def cloned_layers(p):
    return Stack(p), {"ids": labels(5)}, labels()


class Recurrent(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.table = nn.Embedding(10, 6, padding_idx=3)
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, dropout=p)
        self.first_state = nn.Parameter(torch.zeros(2, 1, 5))
        self.head = nn.Linear(5, CLASSES)

    def forward(self, ids):
        state = self.first_state.expand(-1, ids.shape[0], -1).contiguous()
        return 8 * self.head(self.lstm(self.table(ids), (state, torch.zeros_like(state)))[0][:, -1])


def recurrent(p):
    return Recurrent(p), {"ids": torch.randint(10, (ITEMS, 4))}, labels()


class Normalised(nn.Module):
    """Spectral norm takes a step of power iteration in each call. A branch is dropped at random."""

    def __init__(self, p):
        super().__init__()
        self.first = parametrizations.spectral_norm(nn.Linear(8, 8))
        self.second = parametrizations.weight_norm(nn.Linear(8, CLASSES))
        self.p = p

    def forward(self, x):
        branch = 3 * self.first(x).tanh()
        if self.training and self.p:
            branch = branch * x.new_empty(x.shape[0], 1).bernoulli_(1 - self.p) / (1 - self.p)
        return self.second(x + branch)


def normalised(p):
    return Normalised(p), features(), labels()


class Variational(nn.Module):
    """It samples in training alone, and only where p is above 0."""

    def __init__(self, p):
        super().__init__()
        self.encoder, self.decoder, self.p = nn.Linear(8, 6), nn.Linear(3, 8), p

    def forward(self, x):
        z, log_variance = self.encoder(x).chunk(2, 1)
        divergence = (z**2 + log_variance.exp() - log_variance - 1).mean(1) / 2
        if self.training and self.p:
            z = z + torch.randn_like(z) * (log_variance / 2).exp()
        return ((self.decoder(z) - x) ** 2).mean(1) + divergence


def vae(p):
    return Variational(p), features(), None


def gpt2(p):
    """It gives a cache beside its logits, and its head is tied."""
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), p)
    special = {"bos_token_id": 1, "eos_token_id": 2}
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_positions=16, initializer_range=0.2, **SIZES, **special, **dropouts
    )
    return transformers.GPT2LMHeadModel(config), {"input_ids": tokens()}, tokens()


MODELS = (
    albert, vq_vae, averaged_codes, pruned, siamese, frozen_backbone, distilled, cloned_layers,
    contrast, recurrent, normalised, vae, gpt2,
)  # fmt: skip
