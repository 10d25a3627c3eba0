"""Scull's tokenizer gives the ids and the text that Hugging Face's `tokenizers` does."""

# ruff: noqa: RUF001
import ctypes as c
import functools
import itertools
import os
import random
import unicodedata
from pathlib import Path

import pytest
from hub import fetch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

MODELS = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "Xenova/all-MiniLM-L6-v2"
ROOT = Path(__file__).resolve().parents[2]
PHRASES = """It's what we'd've said, ISN'T it? I'll pay $1,234.56 — “no”…
    Größere Übungen, ẞ; İstanbul'da ılık; Tiếng Việt rất đẹp; ǅ ﬁ ½ x² Ⅻ ＡＢＣ１２３
    ΟΔΥΣΣΕΥΣ ἦλθε. Съешь ещё этих булок. Բարեւ. გამარჯობა. שָׁלוֹם עוֹלָם. مَرْحَبًا ٣٤٥
    नमस्ते दुनिया १२३। ক্ষমা தமிழ் สวัสดีครับ བོད་ ሰላም ᠮᠣᠩᠭᠣᠯ
    今天天气很好。日本語のテキスト、がぎぐ ｶﾞ 한국어 문장 𠀀𫠠豈
    😀 👍🏽 👨‍👩‍👧‍👦 🇳🇴 ❤️ 1️⃣ 🫠 ∀x∈ℝ 𝔘𝔫𝔦 ┌─┐
    <|endoftext|> <|im_start|> <|im_end|> <|im_ <repo_name> [SEP] [MASK] [mask] ##ing"""
SPACES = [*"\t\n\r\v\f\0\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff"]
SPACES += ["\r\n", "\n\n", "   ", " \n ", "", "", *" " * 20]


class Ours:
    def __init__(self, file):
        self.library = c.CDLL(Path(os.environ["SCULL"]).resolve().parent / "libscull.so")
        self.library.scull_error.restype = c.c_char_p
        self.context, self.tokenizer, file = c.c_void_p(), c.c_void_p(), file.encode()
        self.call("open", None, c.byref(self.context))
        size = c.c_size_t(len(file))
        self.call("tokenizer_open_bytes", self.context, file, size, c.byref(self.tokenizer))

    def call(self, name, *arguments):
        status = getattr(self.library, f"scull_{name}")(*arguments)
        assert status == 0, self.library.scull_error(self.context)

    def encode(self, text):
        ids, count, raw = c.POINTER(c.c_int64)(), c.c_int64(), text.encode()
        size = c.c_size_t(len(raw))
        self.call("encode", self.tokenizer, raw, size, None, c.byref(ids), c.byref(count))
        return ids[: count.value]

    def decode(self, ids):
        text, size, ids = c.c_void_p(), c.c_size_t(), (c.c_int64 * len(ids))(*ids)
        count = c.c_int64(len(ids))
        self.call("decode", self.tokenizer, ids, count, None, c.byref(text), c.byref(size))
        return c.string_at(text, size.value).decode(errors="replace")


@functools.cache
def settled_characters():
    """Those with the category that they had in Unicode 3.2. The libraries' tables differ in age."""
    old = unicodedata.ucd_3_2_0.category
    letters = map(chr, itertools.chain(range(0xD800), range(0xF800, 0x2A700)))
    return [x for x in letters if old(x) == unicodedata.category(x) != "Cn"]


def mixed_text(size, seed=0):
    """Phrases, this project's code, runs of neighbouring characters and long words."""
    rng, words, letters = random.Random(seed), PHRASES.split(), settled_characters()
    code = "".join(path.read_text() for path in sorted(ROOT.glob("src/formats/*.c")))
    pieces = []
    while size > 0:
        kind = rng.random()
        if kind < 0.7:
            piece = rng.choice([str, str, str.upper])(rng.choice(words))
        elif kind < 0.75:
            piece = code[rng.randrange(len(code)) :][:150]
        elif kind < 0.99:
            start = rng.randrange(rng.choice([1000, 9000, len(letters)]))
            piece = "".join(rng.choices(letters[start : start + 60], k=rng.randint(1, 6)))
        else:
            piece = rng.choice(words + SPACES) * rng.randint(2, 150)
        pieces.append(piece + rng.choice(SPACES))
        size -= len(pieces[-1].encode())
    return pieces


def difference(a, b):
    """Around the first place where they differ. pytest's own account of a megabyte is too slow."""
    if a == b:
        return None
    start = max(next(i for i in itertools.count() if a[i : i + 1] != b[i : i + 1]) - 4, 0)
    return a[start : start + 12], b[start : start + 12]


def compare(file, pieces):
    """On the whole text, and on short ones, whose ends matter. Gives the number of ids."""
    ours, theirs = Ours(file), Tokenizer.from_str(file)
    theirs.no_padding()
    theirs.no_truncation()
    for text in ["", *("".join(pieces[i : i + 3]) for i in range(0, 3000, 3)), "".join(pieces)]:
        ids = theirs.encode(text).ids
        assert difference(ours.encode(text), ids) is None, ascii(text[:300])
        assert difference(ours.decode(ids), theirs.decode(ids)) is None
    return len(ids)


def published(name):
    return (fetch(name, "tokenizer.json") / "tokenizer.json").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_a_megabyte(name):
    print(f"{name}: {compare(published(name), mixed_text(2**20)):,} equal ids")


LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = "removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"
NORMALIZERS = [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.Strip()]
NORMALIZERS += [norm.StripAccents(), norm.Prepend("_"), norm.Replace(Regex(r"\s+"), " ")]
NORMALIZERS += [norm.Replace("'", "(.)"), norm.BertNormalizer(False, False, None, False)]
SPLITTERS = [pre.Whitespace(), pre.WhitespaceSplit(), pre.Digits(), pre.BertPreTokenizer()]
SPLITTERS += [
    pre.Split(Regex(LLAMA3), "isolated"),
    pre.Split(Regex(" ?[^(\\s|[.,。])]+"), "isolated"),
]
SPLITTERS += [pre.Split(Regex(r"(?=(\d{3})+(?!\d))"), "isolated"), pre.Split(".", "removed")]
SPLITTERS += [pre.Punctuation(how) for how in BEHAVIORS]
SPLITTERS += [pre.Split(Regex(r"[\w']"), how, invert=True) for how in BEHAVIORS]


@pytest.mark.parametrize("case", range(len(SPLITTERS)))
def test_every_kind_of_part(case):
    """Small tokenizers that are trained here, each with another choice of parts."""
    pieces, is_bpe = mixed_text(2**16, seed=case), case % 3 != 0
    affixes = (
        {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "+"} if case % 4 == 1 else {}
    )
    shared = {"vocab_size": 700, "special_tokens": ["?", "[SEP]"], "show_progress": False}
    splitters = [SPLITTERS[case]]
    if is_bpe:
        unknown = {"unk_token": "?", "fuse_unk": case % 4 == 0} if case % 2 == 0 else {}
        tokenizer = Tokenizer(models.BPE(ignore_merges=case % 5 == 0, **unknown, **affixes))
        trainer = trainers.BpeTrainer(limit_alphabet=150, **shared, **affixes)
        splitters += [pre.ByteLevel(add_prefix_space=case % 2 == 1, use_regex=case == 2)]
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer = Tokenizer(models.WordPiece(unk_token="?", max_input_chars_per_word=20))
        trainer = trainers.WordPieceTrainer(limit_alphabet=250, **shared)
        tokenizer.decoder = decoders.WordPiece(cleanup=False) if case % 2 else None
    tokenizer.normalizer = NORMALIZERS[case % len(NORMALIZERS)]
    tokenizer.pre_tokenizer = pre.Sequence(splitters)
    tokenizer.train_from_iterator([piece.replace("\0", "") for piece in pieces], trainer)
    added = [AddedToken("[MASK]", lstrip=True, normalized=False), AddedToken("<|im_", rstrip=True)]
    tokenizer.add_tokens([*added, "<|im_end|>", AddedToken("it", single_word=True), "Ⅻ"])
    template = processors.TemplateProcessing(
        "? ? $A [SEP]", special_tokens=[("?", 0), ("[SEP]", 1)]
    )
    wrappings = [template, processors.RobertaProcessing(("[SEP]", 1), ("?", 0))]
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), wrappings[case % 2]])
    compare(tokenizer.to_str(), pieces)
