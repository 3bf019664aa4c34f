"""Find forged faces in video by how single pixels flicker over time.

The names in `__all__` are the public API. Each loads what it needs on first use, so that reading a store
loads no torch, and training loads no Dask.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dfpipe.api import (
    calibrate,
    demo,
    extract,
    import_weights,
    info,
    iter_scan,
    load_detector,
    remove,
    report,
    scan,
    train,
)
from dfpipe.errors import DamagedStoreError, DfpipeError
from dfpipe.records import Clip, Video

if TYPE_CHECKING:
    from dfpipe.detector.data.dataset import ClipDataset
    from dfpipe.detector.models.base import Model
    from dfpipe.pipeline.spectrum.cpu import spectrum
    from dfpipe.pipeline.store.reader import Store, open_store

__all__ = [
    "Clip",
    "ClipDataset",
    "DamagedStoreError",
    "DfpipeError",
    "Model",
    "Store",
    "Video",
    "calibrate",
    "demo",
    "extract",
    "import_weights",
    "info",
    "iter_scan",
    "load_detector",
    "open_store",
    "remove",
    "report",
    "scan",
    "spectrum",
    "train",
]
_LAZY = {
    "Model": "detector.models.base",
    "ClipDataset": "detector.data.dataset",
    "spectrum": "pipeline.spectrum.cpu",
    "Store": "pipeline.store.reader",
    "open_store": "pipeline.store.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'dfpipe' has no attribute {name!r}")
    return resolve_name(f"dfpipe.{_LAZY[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
