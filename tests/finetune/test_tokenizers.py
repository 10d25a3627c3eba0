"""Scull's tokenizer gives the ids, offsets and text that Hugging Face's `tokenizers` does."""

# ruff: noqa: RUF001
import ctypes as c
import functools
import itertools
import json
import os
import random
import time
import unicodedata
from pathlib import Path

import pytest
from hub import fetch
from libscull import Library, int64s
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

MODELS = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "Xenova/all-MiniLM-L6-v2"
MODELS += "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
ROOT = Path(__file__).resolve().parents[2]
PHRASES = """It's what we'd've said, ISN'T it? I'll pay $1,234.56 — “no”…
    Größere Übungen, ẞ; İstanbul'da ılık; Tiếng Việt rất đẹp; ǅ ﬁ ½ x² Ⅻ ＡＢＣ１２３
    ΟΔΥΣΣΕΥΣ ἦλθε. Съешь ещё этих булок. Բարեւ. გამარჯობა. שָׁלוֹם עוֹלָם. مَرْحَبًا ٣٤٥
    नमस्ते दुनिया १२३। ক্ষমা தமிழ் สวัสดีครับ བོད་ ሰላም ᠮᠣᠩᠭᠣᠯ
    今天天气很好。日本語のテキスト、がぎぐ ｶﾞ 한국어 문장 𠀀𫠠豈
    😀 👍🏽 👨‍👩‍👧‍👦 🇳🇴 ❤️ 1️⃣ 🫠 ∀x∈ℝ 𝔘𝔫𝔦 ┌─┐
    <|endoftext|> <|im_start|> <|im_end|> <|im_ <repo_name> [SEP] [MASK] [mask] ##ing
    <s> </s> <unk> <mask> <extra_id_7> ＜/s＞ <0x41> ▁ a▁▁b
    가\u11a7 \u1100\u1161\u11a8 e\u0301 ª\u0301 0xBEEF"""
SPACES = [*"\t\n\r\v\f\0\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff"]
SPACES += ["\r\n", "\n\n", "   ", " \n ", "", "", *" " * 20]


class Encoding(c.Structure):
    _fields_ = ("ids", c.POINTER(c.c_int64)), ("spans", c.POINTER(c.c_int64)), ("count", c.c_int64)


class Ours:
    def __init__(self, file):
        self.scull, file = Library(), file.encode()
        build = Path(os.environ["SCULL"]).resolve().parent
        self.probes = c.CDLL(build / "tests" / "libtokenizer_probe.so")
        self.tokenizer = None  # for __del__, if the file is refused
        self.tokenizer = self.scull.make(
            "tokenizer_open_bytes", self.scull.context, file, len(file)
        )

    def __del__(self):
        self.scull.tokenizer_free(self.tokenizer)
        self.scull.close(self.scull.context)

    def probe(self, name, *arguments):
        """Calls what the public header lacks."""
        status = getattr(self.probes, f"scull_probe_{name}")(self.tokenizer, *arguments)
        assert status == 0, self.scull.error(self.scull.context)

    def encode(self, text):
        ids, count, raw = c.POINTER(c.c_int64)(), c.c_int64(), text.encode()
        self.scull.encode(self.tokenizer, raw, len(raw), None, c.byref(ids), c.byref(count))
        return ids[: count.value]

    def spans(self, text, is_plain=False):
        """Each token's id and its offsets in characters."""
        out, raw = Encoding(), text.encode()
        size, plain = c.c_int64(len(raw)), int64s([0, len(raw)])
        self.probe("spans", raw, size, plain, c.c_int64(is_plain), c.byref(out))
        starts = itertools.accumulate((len(x.encode()) for x in text), initial=0)
        place = {byte: i for i, byte in enumerate(starts)}
        bounds = [place[byte] for byte in out.spans[: 2 * out.count]]
        return list(zip(out.ids[: out.count], bounds[::2], bounds[1::2], strict=True))

    def stream(self, ids, primed=0):
        pieces, counts = [], (c.c_int64(len(ids)), c.c_int64(primed))
        callback = c.CFUNCTYPE(None, c.c_void_p, c.c_int64)
        take = callback(lambda text, size: pieces.append(c.string_at(text, size)))
        self.probe("stream", int64s(ids), *counts, take)
        return "".join(piece.decode(errors="replace") for piece in pieces)

    def decode(self, ids):
        text, size = c.c_void_p(), c.c_size_t()
        self.scull.decode(self.tokenizer, int64s(ids), len(ids), None, c.byref(text), c.byref(size))
        return c.string_at(text, size.value).decode(errors="replace")


@functools.cache
def settled_characters():
    """Those with the category that they had in Unicode 3.2. The libraries' tables differ in age."""
    old = unicodedata.ucd_3_2_0.category
    letters = map(chr, itertools.chain(range(0xD800), range(0xF800, 0x2A700)))
    return [x for x in letters if old(x) == unicodedata.category(x) != "Cn"]


def source_code():
    return "".join(path.read_text() for path in sorted(ROOT.glob("src/formats/*.c")))


def mixed_text(size, seed=0):
    """Phrases, this project's code, runs of neighbouring characters and long words."""
    rng, words, letters = random.Random(seed), PHRASES.split(), settled_characters()
    code, pieces = source_code(), []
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


def without_padding(file):
    tokenizer = Tokenizer.from_str(file)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def compare(file, pieces):
    """On the whole text, and on short ones, whose ends matter. Gives the number of ids."""
    ours, theirs, untrimmed = Ours(file), without_padding(file), without_padding(file)
    untrimmed.post_processor = None
    for text in ["", *("".join(pieces[i : i + 3]) for i in range(0, 3000, 3)), "".join(pieces)]:
        ids, bare = theirs.encode(text).ids, untrimmed.encode(text)
        assert difference(ours.encode(text), ids) is None, ascii(text[:300])
        spans = [(token, *span) for token, span in zip(bare.ids, bare.offsets, strict=True)]
        assert difference(ours.spans(text), spans) is None, ascii(text[:300])
        decoded = theirs.decode(ids)
        assert difference(ours.decode(ids), decoded) is None
        assert difference(ours.stream(ids), decoded) is None
    rng = random.Random(0)
    for _ in range(300):  # a model may write any ids
        noise = rng.choices(range(rng.choice([300, theirs.get_vocab_size()])), k=8)
        assert ours.decode(noise) == ours.stream(noise) == theirs.decode(noise), noise
    return len(ids)


def cpu_seconds(function, argument):
    start = time.process_time()
    result = function(argument)
    return time.process_time() - start, result


def compare_a_megabyte(name, file):
    pieces = mixed_text(2**20)
    print(f"\n{name}: {compare(file, pieces):,} equal ids")
    for library, load in ("Scull", Ours), ("tokenizers", without_padding):
        loading, tokenizer = cpu_seconds(load, file)
        encoding, _ = cpu_seconds(tokenizer.encode, "".join(pieces))
        print(f"  {library}: {loading:.2f} s to load, {encoding:.2f} s to encode")


def published(name):
    return (fetch(name, "tokenizer.json") / "tokenizer.json").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_a_megabyte(name):
    compare_a_megabyte(name, published(name))


@pytest.mark.parametrize("name", MODELS)
def test_plain_text_spells_no_special_token(name):
    file = published(name)
    specials = {x["id"]: x["content"] for x in json.loads(file)["added_tokens"] if x["special"]}
    made = {token for token, _, _ in Ours(file).spans(" ".join(specials.values()), is_plain=True)}
    assert {specials[token] for token in made & specials.keys()} <= {"<unk>"}  # T5 has no "<"


@pytest.mark.parametrize("name", MODELS)
def test_a_continuation_keeps_its_space(name):
    ours = Ours(published(name))
    prompt, whole = ([x[0] for x in ours.spans(text)] for text in ("it was", "it was the best"))
    assert ours.stream(whole, primed=len(prompt)) == " the best"


@functools.cache
def trained_with_byte_fallback(kind):
    """The text of a file with a model alone, whose bytes follow three special tokens."""
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    shared = {"vocab_size": 4000, "special_tokens": names, "show_progress": False}
    if kind == "BPE":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
        trainer = trainers.BpeTrainer(limit_alphabet=400, **shared)
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **shared)
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)  # so that some tokens span words
    lines = (PHRASES + source_code()).splitlines()
    tokenizer.train_from_iterator(lines[:3] + lines[4:], trainer)  # one line's scripts stay unknown
    file = json.loads(tokenizer.to_str())
    file["model"]["byte_fallback"] = True
    return json.dumps(file | {"added_tokens": file["added_tokens"][:3], "pre_tokenizer": None})


MARK_SPACES = norm.Replace(" ", "▁")
UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
UNMARK_AND_STRIP = [*UNMARK, decoders.Strip(" ", 1, 0)]
LAYOUTS = {  # the model, normalizer, pre-tokenizer and decoders
    "Llama 2": ("BPE", norm.Sequence([norm.Prepend("▁"), MARK_SPACES]), None, UNMARK_AND_STRIP),
    "Mistral": ("BPE", None, pre.Metaspace("▁", "first", split=False), UNMARK_AND_STRIP),
    "Gemma": ("BPE", MARK_SPACES, pre.Split(" ", "merged_with_previous"), UNMARK),
    "Unigram": (
        "Unigram",
        norm.Sequence([norm.Strip(), norm.NFKC(), norm.Replace(Regex(" {2,}"), "▁")]),
        pre.Sequence([pre.Digits(), pre.Metaspace("▁", "first")]),
        [decoders.ByteFallback(), decoders.Metaspace("▁", "first")],
    ),
    "Unigram, unsplit": (
        "Unigram",
        None,
        pre.Metaspace("▁", "never", split=False),
        [decoders.Strip("▁", 2, 0), decoders.Metaspace("▁", "never"), decoders.ByteFallback()],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_byte_fallback(layout):
    kind, normalizer, splitter, steps = LAYOUTS[layout]
    tokenizer = Tokenizer.from_str(trained_with_byte_fallback(kind))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([AddedToken("<|im_end|>", rstrip=True)])  # as Phi-3 has it
    tokenizer.add_tokens(["[MASK]"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    compare_a_megabyte(f"Byte fallback, as in {layout}", tokenizer.to_str())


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
ONIGURUMAS_OWN = r"\p{N}{1,3}+", r"\d{,3}", r"\h+", r"\p{Han}+", r"[\w&&[^\p{Ll}]]+|[[:punct:]]$"
SPLITTERS += [pre.Split(Regex(pattern), "isolated") for pattern in ONIGURUMAS_OWN]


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


def splitting_by(pattern):
    """A tokenizer that makes each piece of a text one unknown token."""
    tokenizer = Tokenizer(models.WordPiece({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre.Split(Regex(pattern), "isolated")
    return tokenizer


def splits_alike(pattern, texts):
    """None if either library refuses the pattern, or finds it too costly."""
    try:
        theirs = splitting_by(pattern)
        ours = Ours(theirs.to_str())
        found = [[span[1:] for span in ours.spans(text)] for text in texts]
    except Exception:
        return None
    return found == [theirs.encode(text).offsets for text in texts]


POSIX = "alnum alpha ascii blank cntrl digit lower punct space upper xdigit"
PROPERTIES = """L Lu Lo M Mn N Nd P S Z C Han Hiragana Katakana Hangul Latin Greek Cyrillic Arabic
    Thai Yi Common Any Alphabetic Lowercase Uppercase White_Space Ideographic Control Decimal_Number
    Letter Lowercase_Letter Uppercase_Letter Mark Number Punctuation Separator Symbol Emoji
    Emoji_Presentation Emoji_Modifier Emoji_Modifier_Base Emoji_Component Extended_Pictographic"""
QUANTIFIERS = "* + ? *? +? ?? *+ ++ ?+ {2} {2}? {,2} {1,} {1,2} {1,2}? {1,2}+ {,}"
SETS = [rf"\p{{{name}}}" for name in f"{PROPERTIES} {POSIX}".split()] + [
    f"\\{x}" for x in "dDhHsSwW"
]


def test_each_set_of_characters():
    became_alphabetic = {*range(0x363, 0x370), 0xF82, 0xF83}  # after Unicode 14
    text = "".join(x for x in settled_characters() if ord(x) not in became_alphabetic)
    patterns = [
        *SETS,
        *(f"[{x}]" for x in SETS),
        *(f"[[:{name}:]]" for name in POSIX.split()),
        "[[:word:]]",
    ]
    assert [x for x in patterns if not splits_alike(x + "+", [text])] == []


def random_pattern(rng, depth=0):
    def members(depth):
        plain = [*"ab1sK-.^]é中", "a-k", "0-9", r"\]", r"\u4e2d", "[:alpha:]", "[:^digit:]"]
        parts = rng.choices(plain + SETS[-8:] + [r"\p{Han}", r"\P{L}"], k=rng.randint(1, 3))
        if depth < 2 and rng.random() < 0.3:
            parts.append(rng.choice(["", "&&"]) + members(depth + 1))
        return "[" + rng.choice(["", "", "^"]) + "".join(parts) + "]"

    def atom():
        kind = rng.random()
        if kind < 0.2 and depth < 2:
            opener = rng.choice(["", "?:", "?:", "?i:", "?>", "?=", "?!", "?<=", "?<!"])
            return f"({opener}{random_pattern(rng, depth + 1)})"
        escapes = [f"\\{x}" for x in "AzZbBRnt.{"] + [r"\x61", r"\x{e9}", r"\p{^L}", "(?i)"]
        return members(0) if kind < 0.4 else rng.choice([*"aab1sk .^$é{}]", *SETS[-8:], *escapes])

    repeats = [""] * 16 + QUANTIFIERS.split()
    return "|".join(
        "".join(atom() + rng.choice(repeats) for _ in range(rng.randint(1, 3)))
        for _ in range(rng.randint(1, 2))
    )


def test_random_patterns():
    rng = random.Random(0)
    texts = [
        "".join(rng.choices("aaab11sSkK  \n\r.-]{},²éſ\u212aß中、", k=k)) for k in range(1, 40, 3)
    ]
    patterns = [random_pattern(rng) for _ in range(5000)]
    outcomes = {pattern: splits_alike(pattern, texts) for pattern in patterns}
    assert [pattern for pattern, is_alike in outcomes.items() if is_alike is False] == []
    print(f"\n{sum(map(bool, outcomes.values()))} of {len(outcomes)} patterns ran in both")
    assert sum(map(bool, outcomes.values())) > len(outcomes) / 2
