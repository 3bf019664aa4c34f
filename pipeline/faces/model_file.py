"""Finding insightface's detector, or fetching it once."""

import hashlib
import io
import os
import urllib.request
import uuid
import zipfile
from http.client import HTTPException
from pathlib import Path

import platformdirs

from dfpipe.errors import DfpipeError
from dfpipe.terminal import say

NAME = "det_500m.onnx"
SHA256 = "5e4447f50245bbd7966bd6c0fa52938c61474a04ec7def48753668a9d8b4ea3a"
URL = "https://github.com/deepinsight/insightface/releases/download/v0.7/buffalo_sc.zip"
_TIMEOUT_SECONDS = 5


def model_folders() -> list[Path]:
    named = os.environ.get("DFPIPE_MODELS")
    cache = platformdirs.user_cache_path("dfpipe")
    return [Path(named).expanduser().absolute(), cache] if named else [cache]


def find_model() -> Path:
    """The checked file, from `$DFPIPE_MODELS`, the user's cache or insightface's release, in that order."""
    folders = model_folders()
    for folder in folders:
        if (folder / NAME).is_file():
            check_model(folder / NAME)
            return folder / NAME
    try:
        return _download(folders[-1] / NAME)
    except (OSError, HTTPException, zipfile.BadZipFile, LookupError) as error:
        raise DfpipeError(
            f"The face model {NAME} is missing and could not be fetched ({error}): take it out of {URL} and "
            f"put it in {folders[0]} (or a folder named by DFPIPE_MODELS), or use `--faces cascade`, "
            "which needs no download and is less exact."
        ) from None


def check_model(file: Path) -> None:
    if hashlib.sha256(file.read_bytes()).hexdigest() != SHA256:
        raise DfpipeError(f"{file} has the wrong SHA-256: delete it, or replace it with the one in {URL}.")


def _download(file: Path) -> Path:
    with urllib.request.urlopen(URL, timeout=_TIMEOUT_SECONDS) as response:
        say(f"Fetching the face model from {URL} (for non-commercial research only).")
        archive = zipfile.ZipFile(io.BytesIO(response.read()))
    model = archive.read({Path(member).name: member for member in archive.namelist()}[NAME])
    if hashlib.sha256(model).hexdigest() != SHA256:
        raise LookupError("the download has the wrong SHA-256")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{uuid.uuid4().hex}")
    draft.write_bytes(model)
    return draft.replace(file)
