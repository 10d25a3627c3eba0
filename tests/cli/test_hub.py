"""Fetching a model by name, from a Hub of the test's own."""

import ctypes
import fcntl
import functools
import json
import os
import random
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from hf_files import config_of
from hub_server import REPO, Hub, etag_of, finish_fetch, start, start_fetch
from kinds_of_run import LONG

TOKEN = "hf_of_the_test"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG = json.dumps(config_of("llama")).encode()
SMALL = {"config.json": CONFIG, "tokenizer.json": b'{"model": 1}', "chat_template.jinja": b""}
DATA = random.Random(0).randbytes(300_000)
NEEDED = SMALL | {WEIGHTS: DATA}
BLOB = etag_of(WEIGHTS, DATA)
NOW = {"Retry-After": 0}
waits = pytest.mark.skipif(not LONG, reason="it waits for a second or more; set SCULL_TEST_LONG")


class User:
    def __init__(self, hub, home):
        self.hub, self.home = hub, home
        self.repo = home / "hub/models--org--tiny"
        self.part = self.repo / f"blobs/{BLOB}.incomplete"

    def start(self, *options, name=REPO, preexec_fn=None, **variables):
        usual = self.hub.variables(self.home) | {"HF_TOKEN": TOKEN}
        return start_fetch(name, *options, variables=usual | variables, preexec_fn=preexec_fn)

    def finish(self, process, status=0):
        done = finish_fetch(process)
        assert done.status == status, done.messages
        assert TOKEN not in "".join(done.messages)
        return done

    def gets(self, files, *options, **more):
        done = self.finish(self.start(*options, **more))
        found = (path for path in done.folder.rglob("*") if not path.is_dir())
        assert {str(path.relative_to(done.folder)): path.read_bytes() for path in found} == files
        return done

    def is_told(self, *parts, name=REPO, status=1, preexec_fn=None, **variables):
        """By the command itself."""
        command = [os.environ["SCULL"], "export", name, "--hf", self.home.with_name("out")]
        usual = self.hub.variables(self.home) | {"HF_TOKEN": TOKEN}
        process = start(command, usual | variables, preexec_fn=preexec_fn)
        message = self.finish(process, status).messages[-1]
        for part in parts:
            assert part in message


@pytest.fixture
def hub():
    hub = Hub()
    hub.publish(NEEDED | {"README.md": b"unneeded", "pytorch_model.bin": b"unneeded"})
    yield hub
    hub.close()
    assert not any("Authorization" in r.headers for r in hub.requests if r.server is hub.store)


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path / "home")


def wait_until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


def sharded(*shards):
    names = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return SMALL | {INDEX: json.dumps({"weight_map": names}).encode()}


def ranges(hub):
    return [r.headers.get("Range") for r in hub.asked("GET", WEIGHTS) if r.server is hub.store]


# ---- What is fetched, and when ----


@pytest.mark.parametrize("is_mirror", [False, True])
def test_the_cache_is_laid_out_as_hugging_faces(hub, user, is_mirror):
    hub.is_mirror = is_mirror
    done = user.gets(NEEDED, HF_HUB_ETAG_TIMEOUT=1500000000)
    commit = hub.refs["main"]
    assert (done.commit, done.folder) == (commit, user.repo / "snapshots" / commit)
    assert os.readlink(done.folder / WEIGHTS) == f"../../blobs/{BLOB}"
    assert set(os.listdir(user.repo / "blobs")) == {etag_of(*item) for item in NEEDED.items()}
    assert (user.repo / "refs/main").read_text() == commit
    assert (user.repo / ".no_exist" / commit / "generation_config.json").read_text() == ""
    assert done.messages == []
    reports = [bytes_done for file, bytes_done, total in done.progress if total == len(DATA)]
    assert reports == sorted(reports) and reports[0] == 0 and reports.count(len(DATA)) == 1
    assert [r.file for r in hub.requests if "/main/" in r.path] == ["config.json"]

    hub.requests.clear()
    user.gets(NEEDED, name=f"{REPO}@{commit}")
    user.finish(user.start("--refuse", name=f"{REPO}@{commit}"), status=1)
    user.gets(NEEDED, HF_HUB_OFFLINE="yes")
    assert hub.requests == []
    assert user.gets(NEEDED).messages == []
    assert len(hub.requests) == 1


def test_no_more_is_fetched_than_is_wanted(hub, user):
    user.gets(SMALL, "--no-weights")
    user.is_told(f"lacks the model's {WEIGHTS}", "HF_HUB_OFFLINE", HF_HUB_OFFLINE=1)
    assert not hub.asked("HEAD", WEIGHTS)
    user.gets(NEEDED)


def test_shards_and_a_revision_with_slashes(hub, user):
    shards = {"a.safetensors": b"first", "more/b.safetensors": b"second"}
    files = sharded(*shards, *shards) | shards
    commit = hub.publish(files, "refs/pr/1")
    user.gets(files, name=f"{REPO}@refs/pr/1")
    assert (user.repo / "refs/refs/pr/1").read_text() == commit
    user.gets(files, name=f"{REPO}@refs/pr/1", HF_HUB_OFFLINE=1)


def test_a_moved_branch_is_followed_once_its_files_are_whole(hub, user):
    user.gets(NEEDED)
    newer = NEEDED | {"tokenizer.json": b"newer"}
    hub.publish(newer)
    hub.spoil("GET", "tokenizer.json", times=1, code=400)
    user.is_told("HTTP 400", "HF_HUB_OFFLINE=1")
    user.gets(NEEDED, HF_HUB_OFFLINE=1)
    user.gets(newer)
    user.gets(newer, HF_HUB_OFFLINE=1)
    assert ranges(hub) == [None]


def test_a_deleted_blob_is_fetched_again(user):
    user.gets(NEEDED)
    (user.repo / "blobs" / BLOB).unlink()
    user.gets(NEEDED)


def test_a_cache_that_another_client_filled(hub, user):
    commit = user.gets(NEEDED).commit
    shutil.rmtree(user.repo / ".no_exist")
    assert "generation_config.json" in user.gets(NEEDED, HF_HUB_OFFLINE=1).messages[0]
    tree = user.repo / "trees" / f"{commit}.json"
    tree.parent.mkdir()
    tree.write_text(json.dumps({"format_version": 1, "files": {file: {} for file in NEEDED}}))
    hub.requests.clear()
    assert user.gets(NEEDED, name=f"{REPO}@{commit}").messages == hub.requests == []
    (user.repo / "snapshots" / commit / "chat_template.jinja").unlink()
    user.is_told("lacks the model's chat_template.jinja", HF_HUB_OFFLINE=1)


@pytest.mark.parametrize("fault", [pytest.param("silent", marks=waits), "busy", "gated", "gone"])
def test_the_cache_stands_in_for_a_failing_hub(hub, user, fault):
    user.gets(NEEDED)
    hub.requests.clear()
    if fault == "silent":
        hub.spoil("HEAD", "config.json", hold=hub.release)
    if fault == "busy":
        hub.spoil("HEAD", "config.json", code=503)
    if fault == "gated":
        hub.spoil("HEAD", "config.json", code=401, headers={"X-Error-Code": "GatedRepo"})
    if fault == "gone":
        hub.site.close()
    started = time.monotonic()
    done = user.gets(NEEDED, HF_HUB_ETAG_TIMEOUT=1500000000)
    assert time.monotonic() - started < 8 and len(hub.requests) <= 1
    assert f"using the cached commit {done.commit[:7]}" in done.messages[0]


# ---- The environment ----


@pytest.mark.parametrize(
    ("variables", "root"),
    [
        ({"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "~/b"}, "a"),
        ({"HUGGINGFACE_HUB_CACHE": "~/b"}, "b"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "~/c"}, "c/huggingface/hub"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": None}, ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(user, tmp_path, variables, root):
    done = user.gets(SMALL, "--no-weights", HOME=tmp_path, **variables)
    assert done.folder.parents[2] == tmp_path / root


def test_where_the_token_comes_from(hub, user, tmp_path):
    def sent(**variables):
        user.gets(NEEDED, **variables)
        return [r for r in hub.requests if r.server is hub.site][-1].headers.get("Authorization")

    assert sent(HF_TOKEN=None) is None
    (user.home / "token").write_text("stored\n")
    (tmp_path / "other").write_text("other")
    assert sent() == f"Bearer {TOKEN}"
    assert sent(HF_TOKEN=None) == "Bearer stored"
    assert sent(HF_TOKEN=None, HF_TOKEN_PATH=tmp_path / "other") == "Bearer other"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN=1) is None


def test_bad_variables(hub, user):
    is_told = functools.partial(user.is_told, status=2)
    is_told("HF_TOKEN does not hold a token", HF_TOKEN=f"{TOKEN}\r\nX-More: 1")
    is_told("HF_ENDPOINT must start with", HF_ENDPOINT=f"file://{user.home}")
    is_told("HF_ENDPOINT is not", HF_ENDPOINT=hub.site.url + "x")
    is_told("HF_HUB_ETAG_TIMEOUT is 'soon'", HF_HUB_ETAG_TIMEOUT="soon")
    is_told("set HF_HOME", HF_HOME=None, XDG_CACHE_HOME=None, HOME=None)
    assert hub.requests == []


def test_what_is_no_name(user):
    names = ["gpt2", "./a", "/a", "a/", "a/b/c", "a/..", "a--b/c", "a/b c", "a/" + "b" * 97]
    for name in [*names, "a/b@", "a/b@../c", "a/b@c?d", "models/net.onnx"]:
        user.finish(user.start(name=name), status=2)


# ---- Messages ----


def test_models_that_cannot_be_had(hub, user):
    mistyped = ["org/tyni: no such file or folder exists", "no such model", "spelling"]
    user.is_told(*mistyped, "set HF_TOKEN", name="org/tyni", HF_TOKEN=None)
    user.is_told("no branch, tag or commit 'v9'", name=f"{REPO}@v9")
    user.is_told("no such file or folder", "unset HF_HUB_OFFLINE", HF_HUB_OFFLINE=1)
    echo = {"X-Error-Message": TOKEN}
    hub.spoil("HEAD", "config.json", 2, code=401, headers=echo | {"X-Error-Code": "GatedRepo"})
    user.is_told("gated", f"terms at https://huggingface.co/{REPO}", "set HF_TOKEN", HF_TOKEN=None)
    user.is_told("gated", "check that your token")
    hub.spoil("HEAD", "config.json", 1, code=403, headers=echo)
    user.is_told("HTTP 403", "HF_TOKEN")
    hub.is_mirror = True
    user.is_told(*mistyped, name="org/tyni")
    hub.site.close()
    user.is_told("127.0.0.1 cannot be reached", "check the network")
    assert not user.home.exists()


@pytest.mark.parametrize(
    ("files", "parts"),
    [
        ({"m.gguf": b"1"}, ["has no config.json", "GGUF"]),
        (
            {"config.json": CONFIG, "vocab.json": b"{}"},
            ["has no tokenizer.json", "save_pretrained"],
        ),
        (SMALL, [f"has no {WEIGHTS}", "save_pretrained"]),
        (SMALL | {"pytorch_model.bin": b"1"}, ["only in pytorch_model.bin", "save_pretrained"]),
        (SMALL | {"pytorch_model.bin.index.json": b"1"}, ["only in pytorch_model.bin"]),
        (sharded("a.safetensors"), ["has no a.safetensors", "index"]),
        (SMALL | {INDEX: b"[]"}, [INDEX, "weight_map"]),
    ],
)
def test_models_that_lack_a_file(hub, user, files, parts):
    hub.publish(files)
    user.is_told(*parts)
    assert not any(r.method == "GET" and ".bin" in r.file for r in hub.requests)


# ---- Hostile replies ----


def test_names_that_would_leave_the_cache(hub, user, tmp_path):
    hub.is_mirror = True
    for header, word in ("ETag", "hash"), ("X-Repo-Commit", "commit"):
        for value in None, "../../../" + "a" * 31:
            hub.spoil("HEAD", "config.json", 1, headers={header: value})
            user.is_told(f"no valid {word}")
    hub.spoil("HEAD", "config.json", 1, headers={"Content-Length": None})
    user.is_told("no valid size")
    assert not user.home.exists()
    for shard in "../a.safetensors", f"{tmp_path}/a.safetensors", "a?b.safetensors", "a.bin", 7:
        hub.publish(sharded(shard))
        user.is_told("a shard must be a .safetensors file within")
        assert hub.requests[-1].file == INDEX
    assert os.listdir(tmp_path) == ["home"]


def test_files_come_from_one_commit(hub, user):
    hub.spoil("HEAD", WEIGHTS, headers={"X-Repo-Commit": "0" * 40})
    user.is_told(f"{WEIGHTS} from the commit {'0' * 40}")


@pytest.mark.parametrize(
    ("file", "changes", "fault"),
    [
        (WEIGHTS, {"body": DATA[::-1]}, "the wrong hash"),
        ("config.json", {"body": CONFIG[::-1]}, "the wrong hash"),
        (WEIGHTS, {"body": DATA + b"!"}, "more bytes"),
        (WEIGHTS, {"body": b""}, "fewer bytes"),
        (WEIGHTS, {"code": 416}, "fewer bytes"),
        (WEIGHTS, {"code": 206, "headers": {"Content-Range": "bytes 5-9/10"}}, "the wrong range"),
    ],
    ids=range(6),
)
def test_wrong_bytes_never_enter_the_cache(hub, user, file, changes, fault):
    hub.spoil("GET", file, 3, on="/blobs", **changes)
    user.is_told(f"{file} arrived with {fault}")
    assert not list(user.repo.glob(f"blobs/{etag_of(file, NEEDED[file])}*"))
    user.gets(NEEDED)  # which meets the fault once more


def test_redirects_that_are_not_followed(hub, user, tmp_path):
    (tmp_path / "local").write_bytes(b"{}")
    for location in f"file://{tmp_path}/local", hub.store.url.replace("http", "ftp"):
        hub.spoil("GET", "config.json", 1, headers={"Location": location})
        user.is_told("not http or https")
    hub.spoil("GET", "config.json", code=302, headers={"Location": "config.json"})
    user.is_told("redirects more than 10 times")


def test_the_token_does_not_come_back_from_another_origin(hub, user):
    back = f"{hub.site.url}/blobs/{BLOB}/{WEIGHTS}"
    hub.spoil("GET", WEIGHTS, 1, on="/blobs", code=302, body=b"", headers={"Location": back})
    user.gets(NEEDED)
    sent = ["Authorization" in r.headers for r in hub.asked("GET", WEIGHTS)]
    assert sent == [True, False, False]


def test_https_is_verified_and_never_left(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*words.split(), *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = Hub(tls)  # whose store speaks plain http
    try:
        hub.publish(NEEDED)
        user = User(hub, tmp_path / "home")
        user.is_told("SSL_CERT_FILE")
        assert hub.requests == []
        user.gets(SMALL, "--no-weights", SSL_CERT_FILE=certificate)
        user.is_told("not https", SSL_CERT_FILE=certificate)
        assert ranges(hub) == []
    finally:
        hub.close()


# ---- Interruptions ----


def test_a_cut_download_goes_on_for_as_long_as_it_advances(hub, user):
    hub.spoil("GET", WEIGHTS, 8, on="/blobs", cut_at=1000)
    user.gets(NEEDED)
    assert ranges(hub) == [None, *(f"bytes={1000 * i}-" for i in range(1, 9))]


def test_an_ignored_range(hub, user):
    hub.spoil("GET", WEIGHTS, 1, on="/blobs", cut_at=1000)
    hub.spoil("GET", WEIGHTS, on="/blobs", code=200, body=DATA, headers={"Content-Range": None})
    user.gets(NEEDED)
    assert ranges(hub) == [None, "bytes=1000-"]


@pytest.mark.parametrize("part", [b"wrong", DATA, DATA + b"long"], ids=len)
def test_a_part_from_before_is_checked(hub, user, part):
    user.part.parent.mkdir(parents=True)
    user.part.write_bytes(part)
    user.gets(NEEDED)
    assert ranges(hub) == {5: ["bytes=5-", None], len(DATA): []}.get(len(part), [None])


@waits
def test_stalls_time_out(hub, user):
    hub.spoil("HEAD", WEIGHTS, 1, hold=hub.release)
    hub.spoil("GET", WEIGHTS, 1, on="/blobs", cut_at=1000, hold=hub.release)
    user.gets(NEEDED, HF_HUB_ETAG_TIMEOUT=0.3, HF_HUB_DOWNLOAD_TIMEOUT=0.3)
    assert len(hub.asked("HEAD", WEIGHTS)) >= 2 and ranges(hub)[-1] == "bytes=1000-"


@waits
def test_a_busy_hub_is_asked_again(hub, user):
    for method in "HEAD", "GET":
        for code in 408, 500, 502, 504:
            hub.spoil(method, WEIGHTS, 1, code=code, headers=NOW)
    hub.spoil("HEAD", "config.json", 1, code=429, headers={"RateLimit": '"resolvers";r=0;t=1'})
    assert "trying again in 1 s" in user.gets(NEEDED).messages[0]


def test_a_hub_that_stays_busy(hub, user):
    hub.spoil("HEAD", "config.json", 1, code=429, headers={"Retry-After": 3600})
    user.is_told("too many requests", "try again in 60 minutes")
    hub.spoil("GET", WEIGHTS, on="/blobs", code=503, headers=NOW, body=bytes(100_000))
    user.is_told("HTTP 503", "try again later")
    assert len(ranges(hub)) == 6


@pytest.mark.parametrize("how", ["kill", "cancel"])
def test_a_stopped_download_is_continued(hub, user, how):
    hub.spoil("GET", WEIGHTS, 1, on="/blobs", cut_at=1000, hold=hub.release)
    if how == "cancel":
        done = user.finish(user.start("--cancel-at", 1000), status=1)
        assert "stopped" in done.messages[-1]
    else:
        process = user.start()
        wait_until(lambda: user.part.exists() and user.part.stat().st_size == 1000)
        process.kill()
        user.finish(process, status=-9)
    assert not list(user.repo.glob(f"snapshots/*/{WEIGHTS}"))
    user.gets(NEEDED)
    assert ranges(hub) == [None, "bytes=1000-"]


def test_processes_share_one_download(hub, user):
    lock = user.home / f"hub/.locks/models--org--tiny/{BLOB}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        processes = [user.start() for _ in range(3)]
        wait_until(lambda: len(hub.asked("HEAD", WEIGHTS)) == 3)
        time.sleep(0.05)
        assert ranges(hub) == []
    for process in processes:
        assert (user.finish(process).folder / WEIGHTS).read_bytes() == DATA
    assert ranges(hub) == [None]


# ---- The disk and memory ----


def faulty(fault, at=0):
    library = Path(os.environ["SCULL"]).resolve().with_name("tests") / "faults/libfaulty_system.so"
    variables = {"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    exempt = Path(__file__).parents[1] / "faults/loader.supp"
    variables["LSAN_OPTIONS"] = f"suppressions={exempt}:print_suppressions=0"
    return variables | {"FAULT": fault, "FAULT_AT": at}


def test_two_processes_where_locks_do_not_work(hub, user):
    hub.spoil("GET", WEIGHTS, 1, on="/blobs", cut_at=1000, hold=hub.release)
    first = user.start(**faulty("flock"))
    wait_until(lambda: user.part.exists() and user.part.stat().st_size == 1000)
    user.gets(NEEDED, **faulty("flock"))
    hub.release.set()
    assert (user.finish(first).folder / WEIGHTS).read_bytes() == DATA


def test_a_file_system_with_no_links(user):
    assert not (user.gets(NEEDED, **faulty("symlink")).folder / WEIGHTS).is_symlink()
    assert os.listdir(user.repo / "blobs") == []


def test_only_a_download_needs_libcurl(user, tmp_path):
    for file in "libcurl.so.4", "libcurl-gnutls.so.4":
        (tmp_path / file).write_text("no library")  # the loader looks no further
    no_curl = {"LD_LIBRARY_PATH": tmp_path}
    user.is_told("install libcurl", **no_curl)
    user.gets(NEEDED)
    assert "install libcurl" in user.gets(NEEDED, **no_curl).messages[0]


def test_a_full_disk(hub, user):
    hub.spoil("HEAD", WEIGHTS, 1, headers={"X-Linked-Size": 10**17})
    user.is_told("needs 100000000000 MB more", "make room", "HF_HUB_CACHE")
    assert ranges(hub) == []
    user.is_told("No space left", "make room", "HF_HUB_CACHE", **faulty("ENOSPC", at=3))
    assert 0 < user.part.stat().st_size < len(DATA)
    user.gets(NEEDED)


def test_a_read_only_cache(user):
    def obey_permissions():  # even as root: PR_CAPBSET_DROP of CAP_DAC_OVERRIDE
        ctypes.CDLL(None).prctl(24, 1)

    user.gets(SMALL, "--no-weights")
    shutil.rmtree(user.repo / ".no_exist")
    subprocess.run(["chmod", "-R", "a-w", user.home], check=True)
    user.gets(SMALL, "--no-weights", preexec_fn=obey_permissions)
    user.is_told("Permission denied", "HF_HUB_CACHE", preexec_fn=obey_permissions)
    subprocess.run(["chmod", "-R", "u+w", user.home], check=True)


def test_any_allocation_may_fail(hub, user):
    files = sharded("a.safetensors") | {"a.safetensors": b"1"}
    hub.publish(files)
    hub.is_mirror = True
    step = 1 if LONG else 31
    for at in range(1, 1000, step):
        shutil.rmtree(user.home, ignore_errors=True)
        done = finish_fetch(user.start("--fail-at", at))
        if done.messages == ["no allocation failed"]:
            break
        assert done.status == 0 or "out of memory" in done.messages[-1]
    assert 30 < at < 900
    user.gets(files)
