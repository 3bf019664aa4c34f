"""The models, by name. A new one is a file with a subclass of `base.Model`, and a line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pipeline.errors import DfpipeError

if TYPE_CHECKING:
    from detector.models.base import Model

# Classes are named, not imported, so that listing the models loads no torch.
MODELS = {
    "pwtf": "detector.models.pwtf:Pwtf",
    "ftcn": "detector.models.ftcn:Ftcn",
    "lttd": "detector.models.lttd:Lttd",
    "spectral": "detector.models.spectral:Spectral",
    "fused": "detector.models.fused:Fused",
}


def model_class(name: str) -> "type[Model]":
    if name not in MODELS:
        raise DfpipeError(f"This release has no model {name!r}: choose from {', '.join(MODELS)}.")
    return resolve_name(MODELS[name])
