"""The inputs that each fuzz target starts from. All are sound, so the target reads them to the end.

Usage: seeds.py FOLDER, which gets a folder for each target, with the inputs from found/ too.
"""

import base64
import gzip
import io
import json
import shutil
import struct
import sys
from datetime import datetime, time
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS / "cli"), str(TESTS / "onnx")]

import encoder_files  # noqa: E402
import vision_files  # noqa: E402
from cases import FAMILIES, Draw  # noqa: E402
from gguf_files import F32, LIST, STRING, U32, File, Tensor, random_blocks  # noqa: E402
from hf_files import CONFIGS, config_of, tensors_bytes, weights_of  # noqa: E402
from image_files import bitmaps, png, scene, tiff  # noqa: E402
from onnx_files import attribute, classifier, field, function, graph, model, node, tensor, value  # noqa: E402
from run_files import blobs, safetensors_bytes  # noqa: E402
from template_seeds import jinja, records  # noqa: E402
from torch_files import lossy_export, older_pair, two_modes  # noqa: E402
from workbook_files import OWN_DATE, Raw, members  # noqa: E402

X, Y = blobs(6)["input"], blobs(6)["target"]


def parts(*files):
    return b"\n--part--\n".join(f.encode() if isinstance(f, str) else f for f in files)


def idx():
    def file(array, code, dtype):
        head = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
        return head + array.astype(dtype).tobytes()

    for code, dtype in {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        yield parts(file(X, code, dtype), file(Y, code, dtype))
    for level in 0, 9:
        yield parts(*(gzip.compress(file(a, 8, "u1"), level, mtime=0) for a in (X, Y)))


def npy():
    def file(array, version=None):
        out = io.BytesIO()
        np.lib.format.write_array(out, array, version)
        return out.getvalue()

    words = np.array(["ant", "bee", "émeu"])[Y]
    yield parts(file(X), file(Y), file(Y.reshape(6, 1)))
    yield parts(file(np.asfortranarray(X.astype(">f8")), (2, 0)), file(words.astype(">U4"), (3, 0)))
    yield parts(file(X.astype("f2")), file(np.char.encode(words)))
    yield parts(file(X > 0), file(X[:, 0] / 3))
    yield parts(file(X.astype("u8")), file(Y > 0))
    for save in np.savez, np.savez_compressed:
        out = io.BytesIO()
        save(out, input=X, target=Y.astype("i1"))
        yield out.getvalue()


def safetensors():
    for kind, size, label in ("F32", 4, "I64"), ("BF16", 2, "F64"), ("BOOL", 1, "U64"):
        header = {
            "__metadata__": {"a": "b"},
            "input": {"dtype": kind, "shape": [6, 2], "data_offsets": [0, 12 * size]},
            "target": {"dtype": label, "shape": [6], "data_offsets": [48, 96]},
            "ids": {"dtype": "U8", "shape": [6, 1], "data_offsets": [96, 102]},
        }
        yield safetensors_bytes(header, bytes(48) + Y.tobytes() + bytes(range(6)))


def table():
    plain = "a,b,target\n1.5,x,no\n2,x,yes\nNA,y,no\n-3e2,y,yes\n"
    yield plain.encode()
    yield gzip.compress(plain.encode(), 0, mtime=0)
    yield parts(plain, "\ufeffB\tA\rz\t7\r\t\r")
    yield parts(
        '\ufeffsep=;\r\nTitle\r\nDay;Cost;"Näme";Target;\r\n'
        '31.01.2024;1.234,5 €;"a ""b""\nc";1,5;\r\n'
        '\r\n01.02.24 9:30 PM;(12);55" wide;2 000;\r\n;5 €;#N/A;-7;\r\n'
    )
    yield parts(
        "at|mass|target\n2024-01-31T09:30:00.5+01:00|12 kg|1.0\n"
        '"Wed, January 3rd, 2024"|1\'000 kg|2\n'
        "3-Feb-24|-|1\n12/13/2024|4|2\n"
    )
    yield parts(
        "target,Id,code,version,day,share,name\n"
        + '"NA",1,a,1.2.10,98/01/31,5%,"Big" Jim\n"EU",2,A,1.3.11,99/12/01,0,"a\nb,c"\n' * 2
        + 'EU,3,A\nNA,4,É,,,,55"\ntarget,Id,code,version,day,share,name\n',
        'Id;code;version;day;share;name\n1;a;;01/02/03;1.25%;"x "y" z"\n2\n',
    )


def xlsx():
    day, formula = datetime(2024, 1, 31, 9, 30), Raw("><f>1+1</f><v>2</v>")
    rows = [
        ["Title"],
        ["a", "b", "c", "target"],
        ["x_x000D_", day, 1.5, True],
        [],
        [None, day, formula, False],
        [time(9), None, Raw('t="e"><v>#N/A</v>'), True],
    ]
    for options in (
        {"merges": ["A3:A5"]},
        {"inline": True, "from_1904": True, "date_style": OWN_DATE},
    ):
        files = members({"Data": rows, "Old": []}, hidden=["Old"], **options)
        book = files["xl/workbook.xml"] + files["xl/_rels/workbook.xml.rels"]
        shared = files["xl/strings.xml"] + files["xl/styles.xml"]
        yield parts(files["xl/worksheets/0.xml"], f"<a>{shared}</a>", f"<a>{book}</a>")


def chats():
    turns = [
        {"Role": role, "content": "ab é<|im_end|>"} for role in ("system", "user", "Assistant")
    ]
    records = [{"prompt": "a" * 30, "completion": 12, "system": turns[:1]}, {"messages": turns}]
    records += [{"prompt": "a", "completion": "b " * 30}, {"text": "ab " * 30, "more": [{}, None]}]
    lines = "\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    yield parts("\ufeff" + lines)
    yield parts(json.dumps(records[2:], indent=1), "Q: {prompt}\\nA: {completion}")
    yield parts('Prompt;Completion\r\nab;"b; a"\r\n;\r\na;12\r\n')
    yield parts(gzip.compress(b"plain\rtext ab\n" * 9, mtime=0), "none")
    answers = {"chosen": turns[2:], "rejected": {"from": "gpt", "value": "b " * 30}}
    pairs = [{"question": "a", "chosen": "b", "rejected": ""}, {"prompt": turns[:2]} | answers]
    pairs += [{"prompt": "a", "chosen": turns[1:], "rejected": [turns[1], answers["rejected"]]}]
    yield parts(json.dumps({"chosen": "ab a", "rejected": "ab b"}))
    pairs += [{"input": {"messages": turns[1:2]}, "preferred_output": 1, "non_preferred_output": 2}]
    yield parts("\n".join(map(json.dumps, pairs)), "none")
    yield parts('prompt,chosen,rejected\na,"[{""role"": ""assistant"", ""content"": ""a""}]",b\n')


def checkpoint():
    stored = TESTS / "cli" / "version1" / "table"
    files = "run/run.json", "run/checkpoint.safetensors", "sales.csv"
    yield parts(*((stored / name).read_bytes() for name in files))
    yield b"SCULLMEM" + bytes(1200)

    def sealed(counts, **metadata):
        header, end = {"__metadata__": metadata}, 0
        for name, count in {**counts, "checksum": 2}.items():
            offsets = [end, end := end + 4 * count]
            header[name] = {"dtype": "F32", "shape": [count], "data_offsets": offsets}
        return safetensors_bytes(header, bytes(end))

    listing = {"weight/table": "rows,4,2", "weight/w": "elements,3", "version": "2"}
    listing |= dict.fromkeys(("step", "evaluated", "metrics_bytes", "run"), "0")
    yield parts(
        sealed({"state/step": 1}, parts=f"{'A' * 16},{'B' * 16}", **listing),
        *(sealed({"weight/table": 4, "weight/w": count}) for count in (2, 1)),
    )


def tokenizer():
    def kind(name, **fields):
        return {"type": name, **fields}

    def file(tokens, model, **fields):
        model["vocab"] = {token: i for i, token in enumerate(tokens.split())}
        if model["type"] == "Unigram":
            model["vocab"] = [[token, -i / 2] for token, i in model["vocab"].items()]
        flags = [{"special": True}, {"lstrip": True, "rstrip": True}, {"single_word": True}]
        added = [{"id": 20 + i, "content": "<X>"[i:], **flag} for i, flag in enumerate(flags)]
        text = "ab abab\n  Ab's <X> x> é\u0301\u0323中 12ﬁ,İ >"
        return parts(json.dumps({"model": model, "added_tokens": added, **fields}), text)

    pairs = "a b Ġ ab Ġab abab ?", kind("BPE", merges=["a b", "Ġ ab", ["ab", "ab"]], unk_token="?")
    pieces = "[UNK] a ##b ##ab , e", kind("WordPiece", max_input_chars_per_word=9)
    byte_level, split = kind("ByteLevel"), {"pattern": {"Regex": r"\s+(?!\S)|[[\w]']{1,3}|\b"}}
    yield file(*pairs, pre_tokenizer=byte_level, decoder=byte_level, post_processor=byte_level)
    for behavior in "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous":
        steps = [
            kind("Split", behavior=behavior, invert=False, **split),
            kind("Digits"),
            byte_level,
        ]
        pairs[1].update(fuse_unk=True, ignore_merges=True, end_of_word_suffix="b", dropout=0)
        yield file(*pairs, pre_tokenizer=kind("Sequence", pretokenizers=steps))
    template = [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}, {"SpecialToken": {"id": "s"}}]
    yield file(
        *pieces,
        normalizer=kind("BertNormalizer", lowercase=True),
        pre_tokenizer=kind("BertPreTokenizer"),
        post_processor=kind(
            "TemplateProcessing", single=template, special_tokens={"s": {"ids": [1]}}
        ),
        decoder=kind("WordPiece", prefix="##"),
    )
    steps = [kind(name) for name in ("NFKC", "NFD", "StripAccents", "Lowercase", "Strip")]
    steps += [kind("Prepend", prepend="a"), kind("Replace", content="ab", **split)]
    wrapping = kind("RobertaProcessing", cls=["a", 1], sep=["e", 5])
    yield file(
        *pieces,
        normalizer=kind("Sequence", normalizers=steps),
        pre_tokenizer=kind("Sequence", pretokenizers=[kind("Whitespace"), kind("Punctuation")]),
        post_processor=kind("Sequence", processors=[wrapping]),
    )
    tokens = "? a b ▁ ab ▁ab <0x0A> <0xC3> <0xA9> <0x27> X>"
    marks = kind("Metaspace", replacement="▁", prepend_scheme="first", split=True)
    spaces = kind("Replace", pattern={"String": "▁"}, content=" ")
    steps = [spaces, kind("ByteFallback"), kind("Fuse"), kind("Strip", content=" ", start=1)]
    yield file(
        tokens,
        kind("BPE", merges=["a b", "▁ ab"], unk_token="?", byte_fallback=True),
        pre_tokenizer=marks | {"split": False},
        decoder=kind("Sequence", decoders=steps),
    )
    units = np.zeros(128, "<u4")  # a double-array trie, for A to "aé" and s to nothing
    for byte, leaf, start in (ord("A"), 1, 0), (ord("s"), 2, 4):
        units[byte], units[leaf] = byte | 1 << 8 | (byte ^ leaf) << 10, 1 << 31 | start
    charsmap = np.array(units.nbytes, "<u4").tobytes() + units.tobytes() + "aé\0\0".encode()
    yield file(
        tokens,
        kind("Unigram", unk_id=0, byte_fallback=True),
        normalizer=kind("Precompiled", precompiled_charsmap=base64.b64encode(charsmap).decode()),
        pre_tokenizer=marks,
        decoder=kind("Sequence", decoders=[kind("ByteFallback"), marks]),
    )
    for pattern in (
        r"(?i:'s|[a-c])\h{,2}+|\p{Han}{2}?|\P{^Lu}*+\R|(?<!\x41)\u00e9\B$",
        r"[^[:punct:]\W]+?|[\w&&[^\x{61}-z]]{1,}|(?>\p{Letter}.)\z|[^]a&&\S](?i)b\t",
    ):
        yield file(*pieces, pre_tokenizer=kind("Split", pattern={"Regex": pattern}))


def setting(name, given):
    if name.endswith("_branch"):
        return attribute(name, graph([node(f"z = {given} x1")], output="z"))
    if name == "value_floats":
        return field(1, name) + field(7, given) + field(20, 6)
    return attribute(name, given)


def one_op(op, opset, inputs, attributes):
    """Its first input is the model's, and the rest are tensors."""
    domain, _, op = op.rpartition(":")
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    attributes, nodes = dict(attributes), []
    outputs = ["y", "y1", "y2"][: attributes.pop("outputs", 1)]
    if "then" in attributes:
        then, operand = attributes.pop("then")
        outputs, arrays["operand"] = ["inner"], np.array(operand)
        nodes = [node(f"y = {then} inner operand")]
    call = field(1, names[: attributes.pop("inputs", None)]) + field(2, outputs) + field(4, op)
    call += field(5, [setting(*pair) for pair in attributes.items()]) + field(7, domain)
    fed = "unused" if op in ("ConstantOfShape", "Range", "If") else "x0"  # theirs decide shapes
    first = arrays.pop(fed, np.float32(0))
    tensors = [tensor(*pair) for pair in arrays.items()]
    whole = model([call, *nodes], [value(fed, first.shape, first.dtype.name)], tensors, opset=opset)
    return whole + (field(8, field(1, domain) + field(2, 1)) if domain else b"")


def transformer():
    """With what opening a model undoes: spelt-out ops, a fixed batch, shared and tied weights."""
    weights = np.arange(16, dtype="f4").reshape(4, 4) / 16
    arrays = {"table": weights, "w": weights.T, "gain": np.ones(4, "f4"), "heads": [2, 3, 2, 2]}
    arrays |= {"merged": [2, 3, 4], "one": np.float32(1), "two": np.float32(2)}
    arrays |= {"half": np.float32(0.5), "root": np.float32(2**0.5), "tiny": np.float32(1e-5)}
    lines = """x = Gather table ids, m = ReduceMean x, c = Sub x m, p = Pow c two, v = ReduceMean p,
        e = Add v tiny, s = Sqrt e, n = Div c s, g = Mul n gain, b = Identity gain, h = Add g b,
        r = Reshape h heads, q = Transpose r, k = Transpose r, qk = MatMul q k, z = Div qk root,
        a = Softmax z, av = MatMul a q, t = Transpose av, u = Reshape t merged, d = Div u root,
        f = Erf d, i = Add f one, j = Mul u i, l = Mul j half, o = MatMul l w, y = Softmax o"""
    more = {"m": {"axes": [-1]}, "v": {"axes": [-1]}, "k": {"perm": [0, 2, 3, 1]}}
    more |= {name: {"perm": [0, 2, 1, 3]} for name in "qt"}
    nodes = [node(line, **more.get(line.split()[0], {})) for line in lines.split(",")]
    tensors = [tensor(name, np.asarray(array)) for name, array in arrays.items()]
    return model(nodes, [value("ids", [2, 3], "int64")], tensors, opset=14)


def onnx():
    yield from (one_op(*case) for family in FAMILIES for case in family(Draw(0)))
    yield transformer()
    yield classifier(4)[0]
    data, weights = classifier(4, location="data", offset=0, length=48)
    yield parts(data, weights.tobytes())
    branches = {f"{side}_branch": graph([node("y = F x", k=1)]) for side in ("then", "else")}
    body = function("F", [node("b = Softmax a", axis="@k")]) + field(6, "k")
    yield model([node("y = If c", **branches)], None, [tensor("c", np.array(True))], [body])
    yield from (lossy_export(2), older_pair("a_1"), two_modes())


def image():
    yield from bitmaps().values()
    pixels = np.random.default_rng(0).integers(0, 65536, (7, 5, 4))
    for stored in pixels.astype(">u2"), pixels[..., :2].astype("u1"):
        yield png(stored, interlaced=True)
        yield tiff(stored, tags={338: [2]})
        yield tiff(stored, (16, 16), planar=True, tags={338: [1]})
    for mode, form in ("P", "TIFF"), ("RGBA", "WEBP"), ("RGB", "JPEG"), ("1", "BMP"):
        scene(9, 6).convert(mode).save(file := io.BytesIO(), form)
        yield file.getvalue()


def hub():
    commit, shards = "0a" * 20, {"a": "m-1.safetensors", "b": "x/m-2.safetensors"}
    linked = f'X-Repo-Commit: {commit}\r\nX-Linked-ETag: "{"1b" * 32}"\r\nX-Linked-Size: 9\r\n'
    plain = f'etag: W/"{commit}"\r\ncontent-length: 7\r\ncontent-range: bytes 2-8/9\r\n'
    busy = 'Retry-After: 3\r\nRateLimit: "api";r=0;t=5\r\nX-Error-Code: GatedRepo\r\n'
    index = {"weight_map": shards | {"c": shards["a"]}}
    tree = {"format_version": 1, "files": {"config.json": {"size": 2}}}
    yield parts("a/b-1.5", f"HTTP/1.1 302\r\n{linked}HTTP/2 206\r\n{plain}", json.dumps(index))
    yield parts("a/b@refs/pr/1", f"HTTP/2 429\r\n{busy}", json.dumps(index | tree))


def hf():
    sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 2, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1, "no_rope_layers": [1]}
    sizes |= {"n_embd": 4, "n_layer": 1, "n_positions": 4, "layer_types": ["sliding_attention"]}
    index = {"weight_map": {"w": "a.safetensors"}, "eos_token_id": [1, 2], "top_p": 0.9}
    for variant, keys in CONFIGS.items():
        config = config_of(variant, **{key: sizes[key] for key in sizes.keys() & keys})
        yield parts(
            json.dumps(config), json.dumps(index), tensors_bytes(weights_of(config), "BF16")
        )


def vision():
    sizes = {"hidden_size": 4, "intermediate_size": 2, "num_hidden_layers": 1, "patch_size": 2}
    sizes |= {"image_size": 4, "embedding_size": 2, "hidden_sizes": [4], "depths": [1]}
    for keys in vision_files.CONFIGS.values():
        config = keys | {key: sizes[key] for key in sizes.keys() & keys}
        files = [json.dumps(config), tensors_bytes(vision_files.weights_of(config), "BF16")]
        if "model_type" in config:
            files.append(json.dumps(vision_files.PROCESSORS[config["model_type"]]))
        yield parts(*files)


def texts():
    yield parts("0", "Title\nText;Label\na b ab;x\nb;y\nb a;x|y\n")
    yield parts("0", 'tokens,tags\n"[\'a\', ""b\'""]","[\'B-X\' \'O\']"\n')
    yield parts("0", "sentence1\tsentence2\tscore\na a a a a a\tb b b b b b\t1,5\nb\ta\t2\n")
    yield parts("1", '{"query": "a", "passage": "b", "label": 2}')
    yield parts("1", '{"anchor": "a", "positive": "b", "negative": "ab"}')
    yield parts("1", '[{"text": "a", "labels": [0, 1]}, {"text": "é", "labels": [1, 1]}]')
    yield parts("2", "-DOCSTART- O\n\n" + "abab B-X\nb O\n" * 9 + "\n# O\n")
    yield parts("3", "1 a N\n2 b V\n")


def encoder():
    stages = enumerate(["Transformer", "Pooling", "Dense", "Normalize"])
    beside = {
        "tokenizer_config.json": {"added_tokens_decoder": {"4": {"content": "[MASK]"}}},
        "special_tokens_map.json": {"cls_token": {"content": "[CLS]"}},
        "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "a "}},
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "2_Dense/config.json": {"out_features": 2},
        "modules.json": [
            {"path": f"{i}_{name}" * bool(i), "type": f"sentence_transformers.models.{name}"}
            for i, name in stages
        ],
    }
    for family, config in encoder_files.CONFIGS.items():
        vocabulary = "\n".join(encoder_files.VOCABULARY[:9])
        yield parts(json.dumps(config | {"model_type": family}), vocabulary, json.dumps(beside))


def gguf():
    def ones(length):
        return Tensor("F32", (length,), np.ones(length, "<f4").tobytes())

    sizes = {"context_length": 8, "embedding_length": 32, "block_count": 1}
    sizes |= {"feed_forward_length": 32, "attention.head_count": 2, "attention.sliding_window": 4}
    tokens = {"tokens": (LIST, (STRING, ["<unk>", "<s>", "a", "aa"]))}
    tokens |= {"token_type": (LIST, (U32, [2, 3, 1, 1])), "eos_token_id": (U32, 1)}
    pieces = {"model": (STRING, "llama"), "scores": (LIST, (F32, [0, 0, -2, -1]))}
    merges = {
        "model": (STRING, "gpt2"),
        "pre": (STRING, "qwen2"),
        "merges": (LIST, (STRING, ["a a"])),
    }
    for name, kind, tokenizer, more in [
        ("llama", "Q4_0", pieces, {"rope_freqs": 8}),
        ("qwen3", "IQ4_NL", merges, {"blk.0.attn_q_norm": 16, "blk.0.attn_k_norm": 16}),
        ("gemma2", "Q5_1", pieces, {"blk.0.post_attention_norm": 32, "blk.0.post_ffw_norm": 32}),
    ]:
        keys = {"general.architecture": (STRING, name), "general.sampling.temp": (F32, 0.5)}
        keys |= {f"{name}.{key}": (U32, size) for key, size in sizes.items()}
        keys |= {f"{name}.attention.layer_norm_rms_epsilon": (F32, 1e-5)}
        keys |= {f"tokenizer.ggml.{key}": value for key, value in (tokens | tokenizer).items()}
        keys |= {"tokenizer.chat_template": (STRING, "{{ messages[0].content }}")}
        vectors = dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], 32) | more
        tensors = {module: ones(length) for module, length in vectors.items()}
        tensors["token_embd"] = random_blocks("Q8_0", (4, 32))
        for module in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
            tensors[f"blk.0.{module}"] = random_blocks(kind, (32, 32))
        yield bytes(File(keys, {f"{module}.weight": t for module, t in tensors.items()}))


def with_metadata(tensors, metadata):
    end = 8 + int.from_bytes(tensors[:8], "little")
    header = json.dumps(json.loads(tensors[8:end]) | {"__metadata__": metadata}).encode()
    return len(header).to_bytes(8, "little") + header + tensors[end:]


def peft():
    shapes = {"A": (1, 2), "B": (3, 1)}
    factors = {f"base_model.model.net.fc.lora_{f}.weight": np.ones(s) for f, s in shapes.items()}
    keys = {"peft_type": "LORA", "r": 1, "lora_alpha": 2, "use_rslora": True, "rank_pattern": {}}
    for targets in ["fc"], ".*fc":
        yield parts(json.dumps(keys | {"target_modules": targets}), tensors_bytes(factors, "F16"))
    head = factors | {"base_model.model.score.weight": np.ones((2, 3))}
    labels = {"scull.labels": '["a", "b"]', "scull.new_head": "true"}
    keys |= {"target_modules": ["fc"], "modules_to_save": ["score"]}
    yield parts(json.dumps(keys), with_metadata(tensors_bytes(head, "F16"), labels))


TARGETS = {
    f.__name__: f
    for f in (
        idx,
        npy,
        safetensors,
        table,
        xlsx,
        chats,
        jinja,
        records,
        checkpoint,
        tokenizer,
        onnx,
        image,
        hub,
        hf,
        peft,
        gguf,
        vision,
        texts,
        encoder,
    )
}


def write(target, folder):
    """Gives the paths of the seeds, and of the inputs that once showed a fault."""
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {folder / f"seed-{i}": data for i, data in enumerate(TARGETS[target]())}
    for path, data in seeds.items():
        path.write_bytes(data)
    found = sorted((TESTS / "fuzz" / "found").glob(f"{target}-*"))
    return list(seeds), [shutil.copy(path, folder) for path in found]


if __name__ == "__main__":
    for name in TARGETS:
        write(name, Path(sys.argv[1], name))
