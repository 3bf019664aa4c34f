import os
from pathlib import Path

import pytest

# Tests run side by side, where threads that spin while they wait only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["project", "ready"]

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the sample videos and the face model in ../shared")
    return SHARED


@pytest.fixture(params=["cascade", "insightface"])
def faces(request, monkeypatch):
    """Each face detector in turn."""
    if request.param == "insightface":
        monkeypatch.setenv("DFPIPE_MODELS", str(request.getfixturevalue("shared") / "models"))
    return request.param
