"""The models, by name. A new one is a subclass of `base.Model` in this folder, and a line below."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dfpipe.errors import DfpipeError

if TYPE_CHECKING:
    from dfpipe.detector.models.base import Model

# Classes are named, not imported, so that listing the models loads no torch.
MODELS = {
    "pwtf": "pwtf.model:Pwtf",
    "ftcn": "ftcn.model:Ftcn",
    "lttd": "lttd.model:Lttd",
    "spectral": "spectral:Spectral",
    "fused": "fused.model:Fused",
    "builtin": "fused.builtin:Builtin",
    "gend": "gend.model:Gend",
}
READY_DETECTORS = ("gend", "builtin")  # runs that come with dfpipe, in detector/ready/
TIMM_PREFIX = "timm:"


def is_custom(model: str | type) -> bool:
    """Whether it is the user's own class, or names one as `FILE.py:Class`."""
    return not isinstance(model, str) or ".py" in model.lower()


def model_class(name: str) -> "type[Model]":
    """One of dfpipe's own models. No name makes this load a user's file."""
    if name not in MODELS and not name.startswith(TIMM_PREFIX):
        raise DfpipeError(
            f"This release has no model {name!r}: choose from {', '.join(MODELS)}, timm:NAME or "
            "FILE.py:Class."
        )
    return resolve_name(f"{__name__}.{MODELS.get(name, 'frames:Frames')}")


def resolve_model(model: str | type) -> "tuple[str, type[Model]]":
    """The name and the class of what the user gave as `--model`, which may be a model of their own."""
    if isinstance(model, str) and not is_custom(model):
        name = model if model.startswith(TIMM_PREFIX) else model.lower()
        return name, model_class(name)
    from dfpipe.detector.model_code import describe_code
    from dfpipe.detector.models.custom import custom_class

    return str(describe_code(model)), custom_class(model)
