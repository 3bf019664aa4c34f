"""The runs that come with dfpipe, one folder each, and the weights that they fetch on first use."""

from contextlib import suppress

from safetensors import SafetensorError, safe_open

from dfpipe.detector.hub import HubFile, fetch_checked
from dfpipe.detector.models.fused import clip_tower
from dfpipe.detector.models.gend import AUTHORS_FILE
from dfpipe.detector.runs import Run


def downloaded_file(run: Run) -> HubFile | None:
    """The file that the run needs beside its own folder, if any."""
    if run.ready == "gend":
        return AUTHORS_FILE
    if run.model == "builtin" and (tower := clip_tower(run.config)):
        # A run that was trained from random weights holds them itself.
        with suppress(OSError, SafetensorError), safe_open(run.weights_path, "np") as weights:
            return None if "encoder.positions" in weights.keys() else tower.file  # noqa: SIM118
    return None


def fetch_weights(run: Run) -> None:
    """Makes sure that the run's model can be loaded, without loading it."""
    if file := downloaded_file(run):
        fetch_checked(file)
