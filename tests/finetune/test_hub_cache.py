"""Models from the real Hub, in a scratch cache that Scull and huggingface_hub use by turns."""

import sys
import time
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub import try_to_load_from_cache as look_up
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from hub_server import finish_fetch, start_fetch

FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
FILES += ["tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"]
pytestmark = pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)


def fetch(name, cache, **variables):
    started = time.monotonic()
    done = finish_fetch(start_fetch(name, variables={"HF_HUB_CACHE": cache} | variables), 1800)
    assert done.status == 0, done.messages
    print(f"\n{name} {variables or ''}: {time.monotonic() - started:.2f} s", end="")
    return done


def blobs(cache):
    return {path.name: path.stat().st_mtime_ns for path in cache.glob("models--*/blobs/*")}


def test_python_uses_what_scull_fetched(name, tmp_path):
    done = fetch(name, tmp_path)
    before = blobs(tmp_path)
    assert {path.name for path in done.folder.iterdir()} <= set(FILES)
    for file in FILES:
        found = look_up(name, file, cache_dir=tmp_path)
        assert found is not None  # it is either there or known to be absent
        if (done.folder / file).exists():
            assert (
                found == hf_hub_download(name, file, cache_dir=tmp_path) == str(done.folder / file)
            )
    assert blobs(tmp_path) == before
    scan = scan_cache_dir(tmp_path)
    [repo] = scan.repos
    assert not scan.warnings and repo.refs["main"].commit_hash == done.commit
    offline = {"cache_dir": tmp_path, "local_files_only": True}
    tokenizer = AutoTokenizer.from_pretrained(name, **offline)
    model = AutoModelForCausalLM.from_pretrained(name, **offline)
    logits = model(**tokenizer("One, two, three,", return_tensors="pt")).logits
    assert tokenizer.decode(logits[0, -1].argmax()) == " four"


def test_scull_uses_what_python_fetched(name, tmp_path):
    folder = Path(snapshot_download(name, cache_dir=tmp_path, allow_patterns=FILES))
    before = blobs(tmp_path)
    offline = fetch(name, tmp_path, HF_HUB_OFFLINE=1)
    assert offline.messages == []
    for done in offline, fetch(name, tmp_path), fetch(f"{name}@{folder.name}", tmp_path):
        assert done.folder == folder and not any(total for _, _, total in done.progress)
    assert blobs(tmp_path) == before
