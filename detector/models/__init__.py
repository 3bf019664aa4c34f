"""The models, by name. A new one is a file with a subclass of `base.Model`, and a line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dfpipe.errors import DfpipeError

if TYPE_CHECKING:
    from dfpipe.detector.models.base import Model

# Classes are named, not imported, so that listing the models loads no torch.
MODELS = {
    "pwtf": "dfpipe.detector.models.pwtf.model:Pwtf",
    "ftcn": "dfpipe.detector.models.ftcn.model:Ftcn",
    "lttd": "dfpipe.detector.models.lttd.model:Lttd",
    "spectral": "dfpipe.detector.models.spectral:Spectral",
    "fused": "dfpipe.detector.models.fused.model:Fused",
}


def model_class(name: str) -> "type[Model]":
    if name not in MODELS:
        raise DfpipeError(f"This release has no model {name!r}: choose from {', '.join(MODELS)}.")
    return resolve_name(MODELS[name])
