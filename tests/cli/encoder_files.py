"""Tiny encoders of each family, with weights from a seed, and made-up records for each task."""

import csv
import json
import random
from pathlib import Path

import numpy as np
from hf_files import drawn, save_tensors, write_json

GOOD, BAD = ["good", "fine", "great"], ["bad", "poor", "awful"]
NAMES, PLACES = ["ada", "bob", "cleo"], ["rome", "oslo", "lima"]
TOPICS = ["bees", "ships", "stars", "bread", "chess", "rain", "gold", "music"]
FILLERS = ["the", "it", "was", "so", "and", "in", "met", "very"]
LETTERS = "abcdefghijklmnopqrstuvwxyz.,!"
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *NAMES, *PLACES]
VOCABULARY += [*TOPICS, *FILLERS, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
TAGS = ["O", "B-PER", "I-PER", "B-LOC"]
WIDTH, INNER, LAYERS = 16, 24, 2

SIZES = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 200, "pad_token_id": 1}
BERT = SIZES | {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS}
BERT |= {"num_attention_heads": 2}
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
CONFIGS = {
    "bert": BERT | STILL,
    "distilbert": SIZES
    | {"dim": WIDTH, "hidden_dim": INNER, "n_layers": LAYERS, "n_heads": 2}
    | {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0},
    "roberta": BERT | STILL | {"type_vocab_size": 1},
    "xlm-roberta": BERT | STILL | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "mpnet": BERT | STILL,
    "modernbert": BERT
    | {"local_attention": 4, "global_attn_every_n_layers": 2, "local_rope_theta": 50.0}
    | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
}
STEMS = {"distilbert": "DistilBert", "xlm-roberta": "XLMRoberta", "mpnet": "MPNet"}
STEMS |= {"modernbert": "ModernBert", "bert": "Bert", "roberta": "Roberta"}
PREFIXES = {"xlm-roberta": "roberta.", "modernbert": "model."}
SEQUENCE, TOKEN, BARE = "ForSequenceClassification", "ForTokenClassification", "Model"
SQUARE, NORM, UP, DOWN = (WIDTH, WIDTH), (WIDTH,), (INNER, WIDTH), (WIDTH, INNER)


def modules_of(family, config):
    """Each one's weight's shape, without the prefix."""
    tokens, positions = (config["vocab_size"], WIDTH), (config["max_position_embeddings"], WIDTH)
    if family == "modernbert":
        layer = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.Wo": SQUARE, "mlp_norm": NORM}
        layer |= {"mlp.Wi": (2 * INNER, WIDTH), "mlp.Wo": DOWN}
        own = {"embeddings.tok_embeddings": tokens, "embeddings.norm": NORM, "final_norm": NORM}
        own |= {f"layers.{i}.attn_norm": NORM for i in range(1, LAYERS)}
        return own | {f"layers.{i}.{m}": s for i in range(LAYERS) for m, s in layer.items()}
    own = {"embeddings.word_embeddings": tokens, "embeddings.position_embeddings": positions}
    own["embeddings.LayerNorm"] = NORM
    layer = {"intermediate.dense": UP, "output.dense": DOWN, "output.LayerNorm": NORM}
    if family == "distilbert":
        layer = {f"attention.{m}_lin": SQUARE for m in ("q", "k", "v", "out")}
        layer |= {
            "ffn.lin1": UP,
            "ffn.lin2": DOWN,
            "sa_layer_norm": NORM,
            "output_layer_norm": NORM,
        }
    elif family == "mpnet":
        own["encoder.relative_attention_bias"] = (32, 2)
        layer |= {f"attention.attn.{m}": SQUARE for m in "qkvo"} | {"attention.LayerNorm": NORM}
    else:
        own["embeddings.token_type_embeddings"] = (config.get("type_vocab_size", 2), WIDTH)
        layer |= {f"attention.self.{m}": SQUARE for m in ("query", "key", "value")}
        layer |= {"attention.output.dense": SQUARE, "attention.output.LayerNorm": NORM}
    layers = "transformer.layer" if family == "distilbert" else "encoder.layer"
    return own | {f"{layers}.{i}.{m}": s for i in range(LAYERS) for m, s in layer.items()}


def head_of(family, head, outputs):
    last = {"classifier": (outputs, WIDTH)}
    if head == BARE:
        return {"pooler.dense": SQUARE} if family not in ("distilbert", "modernbert") else {}
    if family == "modernbert":
        return last | {"head.dense": SQUARE, "head.norm": NORM}
    if head == TOKEN:
        return last
    if family in ("bert", "distilbert"):
        return last | {"bert.pooler.dense" if family == "bert" else "pre_classifier": SQUARE}
    return {"classifier.dense": SQUARE, "classifier.out_proj": (outputs, WIDTH)}


def write_tokenizer(folder, family):
    """The families before RoBERTa get only a vocab.txt."""
    if family in ("bert", "distilbert", "mpnet"):
        write_json(folder, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})
        (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
        return
    wrapping = {"type": "RobertaProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    wrapping |= {"trim_offsets": False, "add_prefix_space": False}
    if family == "modernbert":
        items = [{"SpecialToken": {"id": name, "type_id": 0}} for name in ("[CLS]", "[SEP]")]
        a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        specials = {
            VOCABULARY[i]: {"id": VOCABULARY[i], "ids": [i], "tokens": [""]} for i in (2, 3)
        }
        wrapping = {"type": "TemplateProcessing", "single": [items[0], a, items[1]]}
        wrapping |= {"pair": [items[0], a, items[1], b, items[1]], "special_tokens": specials}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {t: i for i, t in enumerate(VOCABULARY)}}
    whole = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}}
    write_json(folder, "tokenizer.json", whole | {"post_processor": wrapping, "model": model})
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    write_json(folder, "tokenizer_config.json", config)


def write_encoder(folder, family="bert", head=BARE, labels=(), **changes):
    """`changes` are config keys."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": family, "architectures": [STEMS[family] + head], **CONFIGS[family]}
    if labels:
        config["id2label"] = dict(enumerate(labels))
    config |= changes
    prefix = "" if head == BARE else PREFIXES.get(family, f"{family}.")
    modules = {prefix + name: shape for name, shape in modules_of(family, config).items()}
    weights = {}
    for module, shape in (modules | head_of(family, head, len(labels))).items():
        weights[f"{module}.weight"] = drawn(module, shape) * 2 + (len(shape) == 1)
        is_table = module.endswith(("_embeddings", "_bias"))
        if not is_table and (family != "modernbert" or module == "classifier"):
            weights[f"{module}.bias"] = drawn(f"{module}.bias", shape[:1]) / 4
    write_json(folder, "config.json", config)
    write_tokenizer(folder, family)
    save_tensors(folder / "model.safetensors", weights)
    return folder


def add_stages(folder, pooling=("mean",), dense=0, normalizes=True, **settings):
    """Makes it a folder of sentence-transformers. `dense`: the outputs of such a stage."""
    stages = ["Transformer", "Pooling", *["Dense"] * bool(dense), *["Normalize"] * normalizes]
    listed = []
    for i, stage in enumerate(stages):
        path = f"{i}_{stage}" if i else ""
        Path(folder, path).mkdir(exist_ok=True)
        listed.append(
            {
                "idx": i,
                "name": str(i),
                "path": path,
                "type": f"sentence_transformers.models.{stage}",
            }
        )
    write_json(folder, "modules.json", listed)
    write_json(folder, "sentence_bert_config.json", {"max_seq_length": 40})
    write_json(folder, "config_sentence_transformers.json", settings)
    write_json(
        folder, "1_Pooling/config.json", {"embedding_dimension": WIDTH, "pooling_mode": pooling}
    )
    if dense:
        inputs = WIDTH * len(pooling)
        write_json(folder, "2_Dense/config.json", {"in_features": inputs, "out_features": dense})
        weights = {
            "linear.weight": drawn("w", (dense, inputs)),
            "linear.bias": drawn("b", (dense,)),
        }
        save_tensors(Path(folder, "2_Dense/model.safetensors"), weights)
    return folder


def sentence(rng, *words, most=9):
    parts = [*words, *rng.choices(FILLERS, k=rng.randint(2, most))]
    return " ".join(rng.sample(parts, len(parts)))


def reviews(count, seed=0):
    rng = random.Random(seed)
    return [
        {
            "text": sentence(rng, rng.choice(GOOD if i % 2 else BAD), most=20),
            "label": ["no", "yes"][i % 2],
        }
        for i in range(count)
    ]


def paired_reviews(count):
    return [r | {"text_pair": reviews(1, i)[0]["text"]} for i, r in enumerate(reviews(count))]


def tagged(count, seed=0):
    """The second word of a name has several tokens."""
    rng, records = random.Random(seed), []
    for _ in range(count):
        parts = [[(word, "O")] for word in rng.choices(FILLERS, k=rng.randint(1, 9))]
        parts.append([(rng.choice(NAMES), "B-PER"), *[("zork", "I-PER")] * rng.randint(0, 1)])
        parts += [[(rng.choice(PLACES), "B-LOC")]] * rng.randint(0, 2)
        words, tags = zip(*(x for part in rng.sample(parts, len(parts)) for x in part), strict=True)
        records.append({"tokens": list(words), "ner_tags": list(tags)})
    return records


def related(count, seed=0, negatives=False):
    """An anchor and its positive share two topics. No text comes twice."""
    rng, records = random.Random(seed), []
    for i in range(count):
        topics, mark = rng.sample(TOPICS, 4), "".join(LETTERS[i // 26**n % 26] for n in range(2))
        record = {"anchor": f"{sentence(rng, *topics[:2], most=3)} q{mark}"}
        record["positive"] = f"{sentence(rng, *topics[:2], most=20)} p{mark}"
        records.append(record | ({"negative": sentence(rng, *topics[2:])} if negatives else {}))
    return records


def scored(count, seed=0):
    rng, records = random.Random(seed), []
    for i in range(count):
        topics, shared = rng.sample(TOPICS, 4), i % 3
        first, second = sentence(rng, *topics[:2]), sentence(rng, *topics[2 - shared :][:2])
        records.append({"sentence1": first, "sentence2": second, "score": shared * 2.5})
    return records


def judged(queries, seed=0):
    """Four passages for each query, with grades from 0 to 2."""
    rng, records = random.Random(seed), []
    for query in related(queries, seed):
        for grade in rng.sample([0, 0, 1, 2], 4):
            words = rng.choices(GOOD, k=grade) or [rng.choice(BAD)]
            records.append(
                {"query": query["anchor"], "passage": sentence(rng, *words), "label": grade}
            )
    return records


def save_records(path, records, **dialect):
    """As JSON Lines, or as a table."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        if str(path).endswith(".jsonl"):
            file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            writer = csv.DictWriter(file, list(records[0]), **dialect)
            writer.writeheader()
            writer.writerows(records)
    return path


def array_in(path, name="output"):
    with np.load(path) as arrays:
        return arrays[name]
