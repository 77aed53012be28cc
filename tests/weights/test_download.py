import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from solune.errors import SoluneError
from solune.weights import download, read_weights, releases
from solune.weights.releases import RELEASES
from tests.conformance import released


class WeightsRequestHandler(BaseHTTPRequestHandler):
    """Serves the server's `checkpoint_bytes`, unless the first path segment names a failure mode."""

    def do_GET(self):
        self.server.requests.append(self.path)
        failure_mode, checkpoint_bytes = self.path.split("/")[1], self.server.checkpoint_bytes
        checkpoint_bytes = b"<html>Sign in</html>" if failure_mode in ("page", "missing", "moved") else checkpoint_bytes
        self.send_response({"missing": 404, "moved": 302}.get(failure_mode, 200))
        self.send_header("Location", "/there")
        self.send_header("Content-Length", str(2**40 if failure_mode == "oversized" else len(checkpoint_bytes)))
        self.end_headers()
        self.wfile.write(
            checkpoint_bytes[:100] if failure_mode in ("truncated", "timeout", "oversized") else checkpoint_bytes
        )
        if failure_mode == "timeout":
            self.rfile.read()  # blocks until the client times out

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def checkpoint_bytes():
    torch.save(released.make_state_dict("sun-raft"), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def server(checkpoint_bytes, tmp_path, monkeypatch):
    """A loopback server that replaces the release host, and an empty cache in `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), WeightsRequestHandler) as server:
        server.checkpoint_bytes, server.requests, server.url = (
            checkpoint_bytes,
            [],
            f"http://127.0.0.1:{server.server_port}",
        )
        monkeypatch.setattr(releases, "HOST", server.url)
        monkeypatch.setenv("SOLUNE_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_release_is_cached_and_license_is_printed(server, tmp_path, monkeypatch, capsys):
    release = RELEASES["sun-raft-sintel"]._replace(sha256=hashlib.sha256(server.checkpoint_bytes).hexdigest())
    monkeypatch.setitem(RELEASES, "sun-raft-sintel", release)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    first, second = (read_weights("sun-raft-sintel")[1] for _ in range(2))
    assert first == second and first.origin == "the authors' release Sun-RAFT_sintel-test.pth"
    assert server.requests == ["/Sun-RAFT/releases/download/v1.0.0/Sun-RAFT_sintel-test.pth"]
    captured = capsys.readouterr()
    assert "CC BY-NC-SA 3.0 (non-commercial use only)" in captured.err and " MB" in captured.err and not captured.out

    (cached_path,) = tmp_path.iterdir()
    cached_path.write_bytes(server.checkpoint_bytes + b"!")
    with pytest.raises(SoluneError, match=f"is not the released file.*delete the cached copy, .*{cached_path.name}"):
        read_weights("sun-raft-sintel")


def test_hash_mismatch_is_rejected_and_not_cached(tmp_path):
    with pytest.raises(SoluneError, match="expected SHA-256 a53af7c2"):
        read_weights("sun-raft-kitti")
    assert not list(tmp_path.iterdir())


def test_release_without_hash_keeps_license_and_is_unverified(capsys):
    info = read_weights("muun-raft-sintel")[1]
    assert "CC BY-NC-SA 3.0" in info.licence and info.licence in capsys.readouterr().err
    assert "authors' release" not in info.origin and "no known hash" in info.origin


def test_cache_separates_urls_and_redacts_query(server, tmp_path, capsys):
    origins = [read_weights(f"{server.url}/{directory}/w.pth?key=secret")[1].origin for directory in ("here", "moved")]
    assert server.requests == ["/here/w.pth?key=secret", "/moved/w.pth?key=secret", "/there"]
    files = [path.name for path in tmp_path.iterdir()]
    assert len(files) == 2 and "secret" not in f"{origins} {files} {capsys.readouterr()}"


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [
        ("missing", "404"),
        ("truncated", "truncated"),
        ("timeout", "timed out"),
        ("oversized", "too large"),
        ("page", "not a weights"),
    ],
)
def test_failed_download_leaves_cache_empty(failure_mode, message, server, tmp_path, monkeypatch):
    if failure_mode == "timeout":
        monkeypatch.setattr(download, "TIMEOUT", 0.1)
    with pytest.raises(SoluneError, match=f"^{server.url}/{failure_mode}/w.pth: .*{message}"):
        read_weights(f"{server.url}/{failure_mode}/w.pth")
    assert not list(tmp_path.iterdir())
