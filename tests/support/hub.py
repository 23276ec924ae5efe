"""A stand-in for the Hugging Face hub on loopback, which answers as the real one does."""

import hashlib
import io
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    """Every file exists and holds its own path, unless the server is told otherwise."""

    def do_HEAD(self):
        repo, _, rest = self.path[1:].partition("/resolve/")
        server, (revision, _, name) = self.server, rest.partition("/")
        body = server.files.get((repo, name), server.files.get(name, self.path.encode()))
        status, code = (404, "EntryNotFound") if body is None else (200, "")
        if name and server.refusals:
            status, code = server.refusals.pop()
        self.body = body or b""
        self.size = self.body.stat().st_size if isinstance(body, Path) else len(self.body)
        self.send_response(status if name else 404)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha256(repr(self.body).encode()).hexdigest())
        self.send_header("Content-Length", str(self.size))
        self.end_headers()
        return name

    def do_GET(self):
        server, name = self.server, self.do_HEAD()
        server.sent.append(name)
        if name in server.broken:
            return
        file = self.body.open("rb") if isinstance(self.body, Path) else io.BytesIO(self.body)
        with file, suppress(ConnectionError):
            if name in server.stalled:  # half way, until the test says to go on
                self.wfile.write(file.read(self.size // 2))
                server.go_on.wait()
            if name not in server.broken:
                copyfileobj(file, self.wfile)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in_hub(cache):
    """`files` maps a name, or a repository and a name, to bytes, a path, or None if absent."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.files, server.refusals, server.sent = {}, [], []
        server.broken, server.stalled, server.go_on = [], [], threading.Event()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        settings = dict(ENDPOINT=url, HUGGINGFACE_CO_URL_TEMPLATE=template, HF_HUB_OFFLINE=False)
        settings |= dict(HF_HUB_CACHE=str(cache), HF_HUB_DISABLE_TELEMETRY=True)
        settings |= dict(HF_HUB_DOWNLOAD_TIMEOUT=300, DOWNLOAD_CHUNK_SIZE=100_000)
        for name, value in (settings | dict(HF_HUB_DISABLE_IMPLICIT_TOKEN=True)).items():
            patch.setattr(constants, name, value)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(file_download, "time", SimpleNamespace(sleep=lambda _: None))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()


def publish(server, checkpoint, folder):
    """Have it give a folder's files for a checkpoint of the catalog."""
    for name in checkpoint.files:
        path = folder / name.removeprefix(f"{checkpoint.subfolder}/")
        server.files[checkpoint.repo, name] = path if path.exists() else None
        for shard in () if path.exists() else path.parent.glob("model*.safetensors*"):
            server.files[checkpoint.repo, str(PurePosixPath(name).with_name(shard.name))] = shard
