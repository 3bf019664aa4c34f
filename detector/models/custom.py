"""A researcher's own model, from a class or from `FILE.py:Class`.

A run records which file and class made it, and never loads that code by itself: the user names it again.
"""

import inspect
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from dfpipe.detector.model_code import MODULE_PREFIX, split_reference
from dfpipe.detector.models.base import INPUTS, Batch, Model
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256

_neighbours: set[str] = set()  # the modules that the last model's file imported from its own folder


def custom_class(given: str | type) -> type[Model]:
    """The user's class as a `Model`. An error inside their code passes through, with its own traceback."""
    kind = _import(*split_reference(given)) if isinstance(given, str) else given
    name = getattr(kind, "__name__", kind)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise DfpipeError(f"{name} is not a subclass of torch.nn.Module: give the class of your network.")
    inputs = getattr(kind, "inputs", None)
    if not (isinstance(inputs, tuple | list) and inputs and set(inputs) <= set(INPUTS)):
        raise DfpipeError(
            f'{name} must say what it reads, with a class attribute such as inputs = ("spectrum",): '
            f"a tuple of any of {', '.join(INPUTS)}."
        )
    if kind.forward in (nn.Module.forward, Model.forward):
        raise DfpipeError(
            f"{name} has no forward(self, batch): add one that gives one logit for each sample."
        )
    settings = kind.Config if issubclass(kind, Model) else Model.Config
    if not (isinstance(settings, type) and issubclass(settings, Model.Config)):
        raise DfpipeError(f"{name}.Config must be a subclass of dfpipe.Model.Config.")
    if bare := [
        key
        for key, it in settings.model_fields.items()
        if it.is_required() and not getattr(kind, "presets", ())
    ]:
        raise DfpipeError(f"The setting {bare[0]} of {name}.Config has no default: give it one.")
    parameters = inspect.signature(kind).parameters.values()
    required = [
        it
        for it in parameters
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]
    if required := required[issubclass(kind, Model) :]:  # a Model is given its settings
        raise DfpipeError(
            f"dfpipe cannot build {name}, since it needs the argument {required[0].name}: give it a default."
        )
    return kind if issubclass(kind, Model) else _wrapper(kind)


def _import(file: Path, name: str) -> Any:
    module = _module(file.resolve(), file_sha256(file))
    if not hasattr(module, name):
        own = [
            key
            for key, it in vars(module).items()
            if isinstance(it, type) and it.__module__ == module.__name__
        ]
        raise DfpipeError(
            f"{file} has no class {name}" + (f": choose from {', '.join(own)}." if own else ".")
        )
    return getattr(module, name)


@cache
def _module(file: Path, sha256: str) -> Any:
    """As when Python runs a script, the file can import its neighbours."""
    while _neighbours:  # two versions of a model may lie in two folders, each beside its own layers.py
        sys.modules.pop(_neighbours.pop(), None)
    loader = SourceFileLoader(f"{MODULE_PREFIX}{sha256[:12]}", str(file))
    spec = spec_from_loader(loader.name, loader)
    assert spec
    sys.modules[loader.name] = module = module_from_spec(spec)
    earlier, folder = set(sys.modules), file.parent
    sys.path.insert(0, str(folder))
    try:
        exec(loader.source_to_code(file.read_bytes(), file), vars(module))  # not from a cached older version
    finally:
        # From now on the folder comes last, so that a file in it cannot take the place of a library.
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
        _neighbours.update(name for name in sys.modules.keys() - earlier if _is_from(folder, name))
    return module


def _is_from(folder: Path, name: str) -> bool:
    top, spec = folder / name.partition(".")[0], getattr(sys.modules[name], "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(Path(it).with_suffix("").is_relative_to(top) for it in places if it)


def _wrapper(kind: type[nn.Module]) -> type[Model]:
    class Wrapped(Model):
        """A plain module, under the usual recipe."""

        inputs: ClassVar = tuple(kind.inputs)  # type: ignore[attr-defined]

        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.network = kind()

        def forward(self, batch: Batch) -> Tensor:
            return self.network({name: batch[name] for name in self.inputs})  # it must not see the labels

    Wrapped.__name__ = kind.__name__
    return Wrapped
