"""A local stand-in for Hugging Face, and small stand-ins for the ready detectors."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save

from dfpipe.detector import runs
from dfpipe.detector.models.gend import AUTHORS_FILE

SHAPE = {"width": 32, "depth": 2, "heads": 2, "side": 28}


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        content = self.server.files.get(self.path)
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", self.path.split("/")[-2])
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: self.server.cut_off])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves its `files` by their paths, to an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests, server.cut_off = {}, [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
        yield server
        server.shutdown()


def address_of(file):
    return f"/{file.repository}/resolve/{file.revision}/{file.name}"


def small_gend():
    """A file in the authors' layout, and the function that transformers computes with it."""
    from transformers import CLIPVisionConfig, CLIPVisionModel

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    tower = CLIPVisionModel(CLIPVisionConfig(**shape, image_size=28, patch_size=14)).eval()
    head = torch.nn.Linear(32, 2)
    state = {f"model.linear.{key}": value for key, value in head.state_dict().items()}
    for key, value in tower.state_dict().items():
        state[f"feature_extractor.vision_model.{key.removeprefix('vision_model.')}"] = value
    return save(state), lambda pixels: head(torch.nn.functional.normalize(tower(pixels).pooler_output)).diff()


@pytest.fixture
def ready(hub, tmp_path, monkeypatch):
    """The ready detectors' folder, with a small gend that the hub serves."""
    content, _ = small_gend()
    hub.files[address_of(AUTHORS_FILE)] = content
    monkeypatch.setitem(vars(AUTHORS_FILE), "sha256", hashlib.sha256(content).hexdigest())
    folder = shutil.copytree(runs._READY_FOLDER, tmp_path / "ready")
    for path in folder.glob("*/run.json"):
        record = json.loads(path.read_text())
        record["settings"]["faces"] = "cascade"
        if record["model"] == "gend":
            record["config"] |= SHAPE
            record["weights_sha256"] = AUTHORS_FILE.sha256
        path.write_text(json.dumps(record))
    monkeypatch.setattr(runs, "_READY_FOLDER", folder)
    return folder
