"""A model's preset, changed by the user's `--config` file and `--epochs`."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Config
from dfpipe.detector.runs import Run
from dfpipe.errors import DfpipeError
from dfpipe.files import local_path
from dfpipe.records import Size
from dfpipe.tables import read_text

Changes = str | os.PathLike[str] | Mapping[str, Any] | None


def configure(
    model: str,
    size: Size,
    changes: Changes,
    epochs: int | None,
    init: Run | None = None,
    *,
    gpu: bool = False,
) -> Config:
    """`epochs` goes for each stage too, unless `changes` gives that stage its own.

    The configuration of `init` takes the place of the preset, or of its stage in it.
    """
    preset = model_class(model).preset(size, gpu=gpu)
    values, stages = preset.model_dump(), preset.stages().keys()
    if init and init.model not in (usable := [model, *stages]):
        raise DfpipeError(
            f"{init.path} is a run of {init.model}: give --init a run of {' or '.join(usable)}."
        )
    if init and init.size != size:
        raise DfpipeError(
            f"{init.path} is a run of size {init.size}: give --size {init.size}, or another --init."
        )
    given = dict(changes) if isinstance(changes, Mapping) else _read(local_path(changes)) if changes else {}
    if epochs is not None:
        given["epochs"] = epochs
        values = _merged(values, {name: {"epochs": epochs} for name in stages if name in values})
    if init and init.model == model:
        values = init.config
    elif init and init.model in values:
        values[init.model] = init.config
        if init.model in given:
            raise DfpipeError(
                f"--init takes the place of the {init.model} stage: leave [{init.model}] out of --config."
            )
    try:
        # Strict, so that `parts = true` is no 1; by way of JSON, where a list counts as a tuple.
        return type(preset).model_validate_json(json.dumps(_merged(values, given), default=str), strict=True)
    except ValidationError as error:
        raise DfpipeError(_explain(error, model, values)) from error


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise DfpipeError(f"{path} is not TOML ({error}): correct it.") from error


def _merged(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(values)
    for key, change in changes.items():
        both_tables = isinstance(change, Mapping) and isinstance(values.get(key), Mapping)
        merged[key] = _merged(values[key], change) if both_tables else change
    return merged


def _explain(error: ValidationError, model: str, values: Mapping[str, Any]) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        for table in first["loc"][:-1]:
            values = values[str(table)]
        return f"The {model} model has no setting {key!r}: choose from {', '.join(values)}."
    reason = first["msg"].removeprefix("Value error, ")
    subject = f"{key} = {first['input']!r}" if key else "this"
    return f"The {model} model cannot take {subject}: {reason[0].lower()}{reason[1:]}."
