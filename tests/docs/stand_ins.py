"""Small made-up files for those that the reader would bring, and tiny models for published ones."""

from pathlib import Path

import encoder_files
import numpy as np
import vision_files
from hf_files import write_model
from image_files import network, photos, save, scene
from language_files import write_decoder, write_tokenizer
from onnx_files import model, node, tensor, value
from pages import blocks
from run_files import blobs, save_idx


def write_arrays():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 28, 28))
    for folder in "fashion-mnist", "data":
        for split in "train", "t10k":
            save_idx(folder, split, {"input": pixels, "target": np.arange(20) % 10})
    nodes = [node("/Flatten_output_0 = Flatten x")]
    nodes += [node("y = Gemm /Flatten_output_0 w", transB=1)]
    weights = [tensor("w", np.eye(3, 6, dtype="f4"))]
    for name in "net.onnx", "digits.onnx":
        Path(name).write_bytes(model(nodes, [value("x", ["n", 2, 3])], weights))
    for name, count in ("data", 20), ("digits", 20), ("test", 9):
        np.savez(name, **blobs(count))
    np.savez("inputs", x=blobs(3)["input"])


def write_tables():
    rows = [
        f"2024-01-{1 + i % 28:02},{('JFK', 'LGA')[i % 2]},{i}.5,{i % 3 == 0}\n" for i in range(40)
    ]
    for name in "flights.csv", "tomorrow.csv":
        Path(name).write_text("departure,origin,distance,late\n" + "".join(rows))
    for name in "clicks.csv", "test.csv":
        Path(name).write_text("time,site,price,clicked\n" + "".join(rows))


def write_images():
    for folder, each in ("photos", 6), ("clothes", 6), ("new", 1):
        photos(folder, each=each)
    for number in range(16, 19):
        save(scene(28, 28, seed=number), f"clothes/bag/{number}.png")
    Path("resnet18").mkdir()
    Path("resnet18/model.onnx").write_bytes(network())
    vision_files.write_model("timm/resnet18.a1_in1k", "timm")
    vision_files.write_model("facebook/dinov2-small", "dinov2-headless")


def write_texts():
    encoder_files.write_encoder("distilbert/distilbert-base-uncased", "distilbert")
    encoder_files.add_stages(encoder_files.write_encoder("sentence-transformers/all-MiniLM-L6-v2"))
    for name in "reviews.csv", "definitions.csv":
        encoder_files.save_records(name, encoder_files.reviews(40))
    encoder_files.save_records("pairs.jsonl", encoder_files.related(40))
    encoder_files.save_records("entities.jsonl", encoder_files.tagged(20))


def write_chats():
    write_model("HuggingFaceTB/SmolLM2-135M-Instruct", max_position_embeddings=256)
    write_model("distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa", "gpt2")
    Path("smollm2").mkdir()
    write_decoder("smollm2/model.onnx")
    write_tokenizer("smollm2")
    write_tokenizer()
    chats, preferences = blocks("reference/language-models", "json")
    Path("chats.jsonl").write_text(chats * 5)
    Path("prefs.jsonl").write_text(preferences * 10)
    Path("book.txt").write_text("In the beginning was the word. " * 400)


def write_all():
    """Into the working folder. There, a folder wins over the same name on the Hub."""
    write_arrays()
    write_tables()
    write_images()
    write_texts()
    write_chats()
