"""Fetching the face model, from a local server."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner
from videos import encode, swaying

from dfpipe.cli import main
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.faces import model_file

MODEL = b"stands for the model"


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Release(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200 if server.body else 404)
            self.end_headers()
            self.wfile.write(server.body)

    server = HTTPServer(("127.0.0.1", 0), Release)
    server.requests, server.body = 0, b""
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(model_file, "URL", f"http://127.0.0.1:{server.server_port}/buffalo_sc.zip")
    monkeypatch.setattr(model_file, "SHA256", hashlib.sha256(MODEL).hexdigest())
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.delenv("DFPIPE_MODELS", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def pack(model):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("w600k_mbf.onnx", b"another model")
        archive.writestr("det_500m.onnx", model)
    return data.getvalue()


def test_it_is_fetched_once(server, tmp_path):
    server.body = pack(MODEL)
    assert model_file.find_model() == model_file.find_model() == tmp_path / "cache" / "det_500m.onnx"
    assert [file.read_bytes() for file in (tmp_path / "cache").iterdir()] == [MODEL]
    assert server.requests == 1


@pytest.mark.parametrize("body", [pack(b"tampered"), pack(MODEL)[:-20], b"<html>Log in</html>"], ids=range(3))
def test_a_bad_download_is_not_kept(server, tmp_path, body):
    server.body = body
    with pytest.raises(DfpipeError, match="could not be fetched"):
        model_file.find_model()
    assert not (tmp_path / "cache").exists()


def test_a_named_folder_comes_first_and_is_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DFPIPE_MODELS", str(tmp_path))
    (tmp_path / "det_500m.onnx").write_bytes(MODEL)
    assert (model_file.find_model(), server.requests) == (tmp_path / "det_500m.onnx", 0)
    (tmp_path / "det_500m.onnx").write_bytes(MODEL[:-1])
    with pytest.raises(DfpipeError, match="wrong SHA-256"):
        model_file.find_model()


def test_without_it_extract_stops_and_names_the_ways_out(server, tmp_path):
    encode(tmp_path / "mine" / "a.mp4", swaying(2))
    result = CliRunner().invoke(
        main, ["extract", f"--dataset={tmp_path / 'mine'}", f"--out={tmp_path / 'store'}"]
    )
    assert result.exit_code == 1 and not (tmp_path / "store").exists()
    assert all(
        part in result.stderr for part in ["det_500m.onnx", str(tmp_path / "cache"), "--faces cascade"]
    )
