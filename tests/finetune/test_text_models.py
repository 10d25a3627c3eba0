"""Encoders and their tasks, beside Transformers, sentence-transformers, PEFT and scikit-learn."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from command import losses_of, run, scull
from hub import fetch
from peft import LoraConfig, PeftModel, get_peft_model
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import losses as st_losses
from seqeval import metrics as seqeval
from sklearn import metrics
from sklearn.preprocessing import normalize

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
import encoder_files as files
from encoder_files import SEQUENCE, TOKEN, array_in, save_records, write_encoder
from hf_files import write_model

TEXTS = [
    "I loved every minute of it!",
    "Angela Merkel met Emmanuel Macron at the Élysée in Paris, on Monday.",
    "Ein naïver Satz über 東京 — with  two spaces, and 3.14 😀",
    "A far longer text, which passes any local window: " + "one thing after another, " * 40,
]
RATE, BATCH, STEPS = 0.002, 4, 20
RECIPE = f"--optimizer adamw --lr {RATE} --schedule constant --batch {BATCH} --steps {STEPS}"
SequenceModel = transformers.AutoModelForSequenceClassification
TokenModel = transformers.AutoModelForTokenClassification


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predicted(model, records, name="output"):
    scull("predict", model, "--data", save_records("new.jsonl", records), "--out", "out.npz")
    return array_in("out.npz", name)


def as_texts(texts):
    return [{"text": text} for text in texts]


def encoded(folder, *columns, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(*columns, padding=True, truncation=True, return_tensors="pt", **options)
    if getattr(transformers.AutoConfig.from_pretrained(folder), "type_vocab_size", 0) < 2:
        batch.pop("token_type_ids", None)
    return batch


def logits_of(model, folder, *columns):
    with torch.no_grad():
        return model.eval()(**encoded(folder, *columns)).logits.numpy()


def assert_near(ours, theirs, most=1e-3):
    assert ours.shape == theirs.shape
    print(f"the largest difference is {np.abs(ours - theirs).max():.2g}")
    assert np.abs(ours - theirs).max() < most


# ---- By name, and untrained ----


def test_published_classifier():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    theirs = logits_of(SequenceModel.from_pretrained(name), name, TEXTS)
    assert_near(predicted(name, as_texts(TEXTS)), theirs)
    assert list(array_in("out.npz", "prediction")[:1]) == ["POSITIVE"]


def test_published_tagger():
    name = "dslim/bert-base-NER"
    theirs = logits_of(TokenModel.from_pretrained(name), name, TEXTS)
    mask = encoded(name, TEXTS)["attention_mask"].numpy()[..., None]
    assert_near(predicted(name, as_texts(TEXTS))[:, : mask.shape[1]], theirs * mask)
    scull("predict", name, "--data", "new.jsonl", "--out", "out.jsonl")
    pipeline = transformers.pipeline("ner", name, aggregation_strategy="first")
    for line, found in zip(
        Path("out.jsonl").read_text().splitlines(), pipeline(TEXTS), strict=True
    ):
        ours = [(e["start"], e["end"], e["label"]) for e in json.loads(line)["entities"]]
        assert ours == [(e["start"], e["end"], e["entity_group"]) for e in found]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_published_embeddings(name):
    ours = predicted(name, as_texts(TEXTS), "embedding")
    assert_near(ours, SentenceTransformer(name).encode(TEXTS))


def test_published_reranker():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [("who met Macron", text) for text in TEXTS]
    pairs += [(TEXTS[3] * a, TEXTS[3] * b) for a, b in [(1, 3), (3, 1), (2, 2), (3, 2)]]
    ours = predicted(name, [{"query": query, "passage": text} for query, text in pairs])
    assert_near(ours[:, 0], CrossEncoder(name).predict(pairs))


# ---- The first steps, and the exports ----


def train(model, records, *options, rate=RATE):
    data = save_records("train.jsonl", records)
    recipe = RECIPE.replace(str(RATE), str(rate)).split()
    scull(
        "train", "--model", model, "--data", data, *recipe, "--no-shuffle", "--out", "run", *options
    )
    return losses_of("run")


def peer_losses(model, records, loss_of, rate=RATE):
    optimizer, losses = torch.optim.AdamW(model.parameters(), rate, weight_decay=0), []
    model.eval()  # no dropout
    for step in range(STEPS):
        loss = loss_of(records[step * BATCH :][:BATCH])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def column(records, key):
    return [record[key] for record in records]


def onnx_output(inputs):
    scull("export", "run", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(["output"], {name: x.numpy() for name, x in inputs.items()})[0]


FORMS = {
    "classes": (["no", "yes"], {}),
    "pair": (["no", "yes"], {}),
    "labels": (["long", "yes"], {"problem_type": "multi_label_classification"}),
    "number": (["LABEL_0"], {}),
}


def labelled(form, count):
    """Records, and the labels that Transformers takes."""
    records, labels = (files.paired_reviews if form == "pair" else files.reviews)(count), []
    for i, record in enumerate(records):
        labels.append(i % 2)
        if form == "labels":
            labels[i] = [float(len(record["text"]) > 50), float(i % 2)]
            record["label"] = [n for n, on in zip(FORMS[form][0], labels[i], strict=True) if on]
        if form == "number":
            record["label"] = labels[i] = len(record["text"]) / 32
    return records, labels


def texts_of(records):
    return [column(records, key) for key in ("text", "text_pair") if key in records[0]]


@pytest.mark.parametrize(
    ("family", "form"),
    [*((family, "pair") for family in files.CONFIGS), *(("bert", form) for form in FORMS)],
)
def test_text_classification(family, form):
    names, keys = FORMS[form]
    write_encoder("m", family, SEQUENCE, names, **keys)
    records, labels = labelled(form, BATCH * STEPS)
    model = SequenceModel.from_pretrained("m")

    def loss_of(batch):
        rows, targets = zip(*batch, strict=True)
        return model(**encoded("m", *texts_of(rows)), labels=torch.tensor(targets)).loss

    theirs = peer_losses(model, list(zip(records, labels, strict=True)), loss_of)
    assert train("m", records) == pytest.approx(theirs, rel=1e-4)
    ours = predicted("run", records)
    scull("export", "run", "--hf", "hf")
    assert_near(
        ours, logits_of(SequenceModel.from_pretrained("hf"), "hf", *texts_of(records)), 1e-4
    )
    assert_near(ours, onnx_output(encoded("hf", *texts_of(records))), 1e-4)
    scores = scull("eval", "run", "--data", "train.jsonl")
    if form == "number":
        assert scores["test_r2"] == pytest.approx(metrics.r2_score(labels, ours), abs=1e-5)
    else:
        chosen, mean = (ours > 0, "macro") if form == "labels" else (ours.argmax(1), "binary")
        assert scores["test_f1"] == pytest.approx(metrics.f1_score(labels, chosen, average=mean))


def tagged_batch(folder, records):
    batch = encoded(folder, column(records, "tokens"), is_split_into_words=True)
    labels = torch.full_like(batch["input_ids"], -100)
    for row, record in enumerate(records):
        words = batch.word_ids(row)
        for word, tag in enumerate(record["ner_tags"]):
            labels[row, words.index(word)] = files.TAGS.index(tag)
    return batch, labels


@pytest.mark.parametrize("family", files.CONFIGS)
def test_token_classification(family):
    write_encoder("m", family, TOKEN, files.TAGS)
    records, model = files.tagged(BATCH * STEPS), TokenModel.from_pretrained("m")

    def loss_of(rows):
        batch, labels = tagged_batch("m", rows)
        return model(**batch, labels=labels).loss

    assert train("m", records) == pytest.approx(peer_losses(model, records, loss_of), rel=1e-4)
    scull("export", "run", "--hf", "hf")
    batch, labels = tagged_batch("hf", records)
    theirs = TokenModel.from_pretrained("hf")(**batch).logits.detach().numpy()
    mask = batch["attention_mask"].numpy()[..., None]
    assert_near(predicted("run", records)[:, : mask.shape[1]], theirs * mask, 1e-4)
    assert_near(onnx_output(batch) * mask, theirs * mask, 1e-4)
    tags = [
        [files.TAGS[i] for i in row.argmax(1)[kept >= 0]]
        for row, kept in zip(theirs, labels.numpy(), strict=True)
    ]
    scores, true = scull("eval", "run", "--data", "train.jsonl"), column(records, "ner_tags")
    for name in "f1", "precision", "recall", "accuracy":
        assert scores[f"test_{name}"] == pytest.approx(
            getattr(seqeval, f"{name}_score")(true, tags)
        )


def test_every_scheme_of_tags():
    """An untrained head gives all sorts of ill-formed runs."""
    names = ["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in ("A", "B"))]
    write_encoder("m", "bert", TOKEN, names)
    records = save_records("words.jsonl", files.tagged(300))
    scull("predict", "m", "--data", records, "--out", "out.jsonl")
    tags = column(map(json.loads, Path("out.jsonl").read_text().splitlines()), "tags")
    rng = np.random.default_rng(0)
    true = [[tag if rng.random() < 0.6 else str(rng.choice(names)) for tag in row] for row in tags]
    rows = [r | {"ner_tags": row} for r, row in zip(files.tagged(300), true, strict=True)]
    scores = scull("eval", "m", "--data", save_records("true.jsonl", rows))
    assert scores["test_f1"] == pytest.approx(seqeval.f1_score(true, tags))
    assert scores["test_recall"] == pytest.approx(seqeval.recall_score(true, tags))


def similarity_loss(model, is_scored):
    loss = (st_losses.CoSENTLoss if is_scored else st_losses.MultipleNegativesRankingLoss)(model)

    def loss_of(rows):
        features = [model.preprocess(column(rows, key)) for key in rows[0] if key != "score"]
        return loss(features, torch.tensor(column(rows, "score")) if is_scored else None)

    return loss_of


RELATED = {
    "pairs": files.related(BATCH * STEPS),
    "triplets": files.related(BATCH * STEPS, negatives=True),
    "scores": files.scored(BATCH * STEPS),
}
ALL_POOLINGS = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


@pytest.mark.parametrize(
    ("family", "form", "stages", "options"),
    [
        ("bert", "pairs", {}, []),
        ("bert", "triplets", {"pooling": ["cls"]}, ["--micro-batch", 3]),
        ("bert", "scores", {"pooling": ALL_POOLINGS, "dense": 8}, ["--micro-batch", 1]),
        ("mpnet", "triplets", {"normalizes": False}, ["--device", "cpu,cpu,cpu"]),
        ("modernbert", "scores", None, []),
    ],
)
def test_embedding(family, form, stages, options):
    write_encoder("m", family)
    if stages is not None:
        files.add_stages("m", **stages)
    records, model = RELATED[form], SentenceTransformer("m")
    theirs = peer_losses(model, records, similarity_loss(model, form == "scores"))
    assert train("m", records, "--task", "embedding", *options) == pytest.approx(theirs, rel=2e-3)
    scull("export", "run", "--hf", "hf")
    exported = SentenceTransformer("hf")
    texts = [column(records, key) for key in records[0] if key != "score"]
    ours = predicted("run", as_texts(texts[1]), "embedding")
    assert_near(ours, exported.encode(texts[1]), 1e-4)
    assert_near(ours, onnx_output(encoded("hf", texts[1])), 1e-4)
    first, *others = (  # our own, since rounding may swap two ranks
        normalize(predicted("run", as_texts(each), "embedding").astype(float)) for each in texts
    )
    scores = scull("eval", "run", "--data", "train.jsonl")
    whole = similarity_loss(exported.eval(), form == "scores")(records).item()
    assert scores["test_loss"] == pytest.approx(whole, rel=1e-4)
    if form == "scores":
        wanted = spearmanr((first * others[0]).sum(1), column(records, "score")).statistic
        assert scores["test_spearman"] == pytest.approx(wanted, abs=1e-5)
        return
    found = first @ np.concatenate(others).T
    is_right, numbers = np.eye(*found.shape), np.arange(found.shape[1])
    mrr = metrics.label_ranking_average_precision_score(is_right, found)
    assert scores["test_mrr"] == pytest.approx(mrr)
    for k in 1, 10:
        wanted = metrics.top_k_accuracy_score(is_right.argmax(1), found, k=k, labels=numbers)
        assert scores[f"test_recall_at_{k}"] == pytest.approx(wanted)


def test_prompts():
    prompts = {"query": "so ", "document": "in the ", "other": "it was "}
    files.add_stages(write_encoder("m"), prompts=prompts, default_prompt_name="other")
    model, texts = SentenceTransformer("m"), column(files.reviews(5), "text")
    for key, encode in [
        ("text", model.encode),
        ("query", model.encode_query),
        ("passage", model.encode_document),
    ]:
        assert_near(
            predicted("m", [{key: text} for text in texts], "embedding"), encode(texts), 1e-5
        )


def test_reranking():
    write_encoder("m", "bert", SEQUENCE, ["LABEL_0"])
    records, model = files.judged(STEPS), SequenceModel.from_pretrained("m")

    def loss_of(rows):
        logits = model(**encoded("m", column(rows, "query"), column(rows, "passage"))).logits[:, 0]
        relevance = torch.tensor(column(rows, "label")) / 2
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, relevance)

    assert train("m", records) == pytest.approx(peer_losses(model, records, loss_of), rel=1e-4)
    scull("export", "run", "--hf", "hf")
    pairs = [(record["query"], record["passage"]) for record in records]
    theirs = CrossEncoder("hf").predict(pairs, activation_fn=torch.nn.Identity())
    assert_near(predicted("run", records)[:, 0], theirs, 1e-4)
    scores = scull("eval", "run", "--data", "train.jsonl")
    grades, found = np.reshape(column(records, "label"), (-1, 4)), theirs.reshape(-1, 4)
    assert scores["test_ndcg"] == pytest.approx(metrics.ndcg_score(grades, found, k=10))
    ranks = (np.take_along_axis(grades, np.argsort(-found), 1) > 0).argmax(1) + 1
    assert scores["test_mrr"] == pytest.approx(np.mean(1 / ranks))


def test_a_published_models_first_steps():
    folder = fetch("sentence-transformers/all-MiniLM-L6-v2", "*.json", "model.safetensors")
    model = SentenceTransformer(str(folder), config_kwargs=files.STILL)
    model.save("m")
    records = RELATED["triplets"]
    theirs = peer_losses(model, records, similarity_loss(model, False), 2e-5)
    assert train("m", records, rate=2e-5) == pytest.approx(theirs, rel=2e-3, abs=1e-4)


# ---- New heads ----


@pytest.mark.parametrize("lora", [[], ["--lora", 4]], ids=["whole", "lora"])
@pytest.mark.parametrize("head", [SEQUENCE, TOKEN])
@pytest.mark.parametrize("family", [*files.CONFIGS, "llama", "gpt2"])
def test_a_new_head_is_exported(family, head, lora):
    if family not in files.CONFIGS and head == TOKEN:
        write_model("m", family)
        data = save_records("train.jsonl", files.tagged(4))
        done = run(
            "train", "--model", "m", "--data", data, "--task", "token-classification", "--out", "r"
        )
        assert "is a decoder" in done.stderr
        return
    if family in files.CONFIGS:
        write_encoder("m", family)
    else:
        files.write_tokenizer(write_model("m", family), "roberta")
    train("m", files.tagged(80) if head == TOKEN else files.reviews(80), *lora)
    text, kind = files.reviews(1)[0]["text"], TokenModel if head == TOKEN else SequenceModel
    ours = predicted("run", as_texts([text]))
    scull("export", "run", "--hf", "hf", *(["--adapter", "adapter"] if lora else []))
    model, problems = kind.from_pretrained("hf", output_loading_info=True)
    assert not any(problems.values())
    assert set(model.config.label2id) == set(files.TAGS if head == TOKEN else ["no", "yes"])
    theirs = logits_of(model, "hf", [text])
    assert_near(ours[:, : theirs.shape[1]], theirs, 1e-4)
    if lora:
        base = kind.from_pretrained("m", num_labels=model.config.num_labels)
        assert_near(
            logits_of(PeftModel.from_pretrained(base, "adapter"), "hf", [text]), theirs, 1e-4
        )


@pytest.mark.parametrize(
    ("family", "head"), [*((family, SEQUENCE) for family in files.CONFIGS), ("bert", TOKEN)]
)
def test_a_run_starts_from_pefts_classifier(family, head):
    # PEFT does not save the hidden layer of ModernBERT's head, so the base must have one.
    write_encoder("m", family, *[SEQUENCE, ["a", "b", "c"]] * (family == "modernbert"))
    kind, task = (TokenModel, "TOKEN_CLS") if head == TOKEN else (SequenceModel, "SEQ_CLS")
    labels = files.TAGS[::-1] if head == TOKEN else ["yes", "maybe", "no"]
    base = kind.from_pretrained("m", id2label=dict(enumerate(labels)))
    targets = ["query", "dense"] if head == TOKEN else "all-linear"
    config = LoraConfig(task_type=task, target_modules=targets, init_lora_weights=False)
    base.config.save_pretrained("adapter")
    model = get_peft_model(base, config).eval()
    model.save_pretrained("adapter")
    data = save_records("train.jsonl", files.tagged(20) if head == TOKEN else files.reviews(8))
    scull("train", "--init", "adapter", "--data", data, "--lr", 0, "--steps", 1, "--out", "run")
    text = files.reviews(1)[0]["text"]
    theirs = logits_of(model, "m", [text])
    assert_near(predicted("run", as_texts([text]))[:, : theirs.shape[1]], theirs, 1e-4)


def test_an_embeddings_adapter():
    files.add_stages(write_encoder("m"), dense=8)
    train("m", RELATED["pairs"], "--lora", 4)
    scull("export", "run", "--adapter", "adapter")
    model, texts = SentenceTransformer("m"), column(RELATED["pairs"], "anchor")
    before = model.encode(texts)
    model.load_adapter("adapter")
    assert_near(predicted("run", as_texts(texts), "embedding"), model.encode(texts), 1e-4)
    assert np.abs(before - model.encode(texts)).max() > 0.01
