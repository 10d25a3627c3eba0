"""A small Hub on 127.0.0.1 that fails on request, and ways to fetch from a Hub."""

import contextlib
import hashlib
import os
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

REPO = "org/tiny"


def start_fetch(name, *options, variables=None, **more):
    """The client by itself, which takes any bytes for a model and tells its progress."""
    program = Path(os.environ["SCULL"]).resolve().with_name("tests") / "faults/hub_fetch"
    return start([program, name, *map(str, options)], variables, **more)


def start(command, variables, **more):
    """Variables are added to the environment, or taken out of it where they are None."""
    env = {k: str(v) for k, v in (os.environ | (variables or {})).items() if v is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, env=env, **pipes, **more)


@dataclass
class Fetched:
    status: int
    folder: Path | None
    commit: str | None
    messages: list  # the notices, and then any error
    progress: list  # of (file, done, total)


def finish_fetch(process, timeout=60):
    with process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert "Sanitizer" not in err and "runtime error" not in err, err
    folder, _, commit = out.splitlines() or [None] * 3
    lines = err.splitlines()
    reports = [line.split() for line in lines if line.startswith("progress ")]
    return Fetched(
        process.returncode,
        folder and Path(folder),
        commit,
        [line for line in lines if not line.startswith("progress ")],
        [(file, int(done), int(total)) for _, file, done, total in reports],
    )


def is_large(file):
    return file.endswith((".safetensors", ".bin"))


def etag_of(file, data):
    if is_large(file):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Reply:
    code: int
    headers: dict = field(default_factory=dict)  # one that is None is left out
    body: bytes = b""
    cut_at: int | None = None  # the connection ends after so many bytes of the body
    hold: threading.Event | None = None  # it is silent until this is set: at the cut, or at once


@dataclass
class Request:
    server: "Server"
    method: str
    path: str
    headers: dict

    @property
    def file(self):
        return self.path.rpartition("/")[2]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.server, self.command, self.path, dict(self.headers))
        reply = self.server.answer(request)
        if reply.hold and reply.cut_at is None:
            reply.hold.wait()
        self.send_response(reply.code)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.hold:
            reply.hold.wait()
        self.close_connection = reply.cut_at is not None

    do_HEAD = do_GET

    def handle(self):
        with contextlib.suppress(OSError):  # a client may leave at any time
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Hub:
    """As the real one, it redirects within its origin for a small file, and to a store on another
    origin for a large one. With `is_mirror` it serves files itself, and gives no cause for a 404.
    """

    def __init__(self, tls=None):
        self.commits, self.refs, self.blobs = {}, {}, {}
        self.requests, self.faults = [], []
        self.is_mirror = False
        self.release = threading.Event()
        self.site, self.store = Server(self.answer, tls), Server(self.answer)

    def close(self):
        self.release.set()
        self.site.close()
        self.store.close()

    def publish(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[revision] = files, commit
        self.blobs |= {etag_of(file, data): data for file, data in files.items()}
        return commit

    def spoil(self, method, file, times=1000, on="/", headers=None, **changes):
        """Changes so many of the replies whose paths start with `on`."""
        self.faults.append([(method, file), times, on, headers or {}, changes])

    def asked(self, method, file):
        return [r for r in self.requests if (r.method, r.file) == (method, file)]

    def answer(self, request):
        self.requests.append(request)
        reply = self.sound_reply(request)
        for fault in self.faults:
            key, times, on, headers, changes = fault
            if key == (request.method, request.file) and times and request.path.startswith(on):
                fault[1] -= 1
                return Reply(**vars(reply) | changes | {"headers": reply.headers | headers})
        return reply

    def refuse(self, code, cause, commit=None):
        headers = {"X-Error-Code": cause, "X-Repo-Commit": commit}
        return Reply(404) if self.is_mirror else Reply(code, headers, b"an error")

    def sound_reply(self, request):
        if request.path.startswith("/blobs/"):
            return self.serve(request, request.path.split("/")[2])
        if not request.path.startswith(f"/{REPO}/resolve/"):
            return self.refuse(401, "RepoNotFound")
        revision, file = map(unquote, request.path.split("/", 5)[4:])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return self.refuse(404, "RevisionNotFound")
        if file not in self.commits[commit]:
            return self.refuse(404, "EntryNotFound", commit)
        data = self.commits[commit][file]
        etag, headers = etag_of(file, data), {"X-Repo-Commit": commit}
        if self.is_mirror:
            reply = self.serve(request, etag)
            reply.headers |= headers
            return reply
        headers |= {"X-Linked-ETag": f'"{etag}"', "ETag": 'W/"of-the-redirect"'}
        if is_large(file):
            headers |= {"X-Linked-Size": len(data)}
        location = f"{self.store.url if is_large(file) else ''}/blobs/{etag}/{request.file}"
        return Reply(302 if is_large(file) else 307, headers | {"Location": location}, b"moved")

    def serve(self, request, etag):
        data, headers = self.blobs[etag], {"ETag": f'"{etag}"'}
        if "Range" not in request.headers:
            return Reply(200, headers, data)
        start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return Reply(206, headers, data[start:])

    def variables(self, home):
        """What makes a client use this Hub alone, with its cache in `home`."""
        unset = dict.fromkeys(
            ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"]
        )
        return unset | {"HF_ENDPOINT": self.site.url, "HF_HOME": home, "no_proxy": "*"}
