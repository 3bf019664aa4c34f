"""A model's settings: its preset, changed by the user's `--config` file, `--set` and `--epochs`."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import ValidationError

from dfpipe.detector.models import TIMM_PREFIX
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.runs import Run
from dfpipe.errors import DfpipeError
from dfpipe.files import local_path
from dfpipe.options import TrainOptions
from dfpipe.records import Size
from dfpipe.tables import read_text


def configure(
    model: str, kind: type[Model], size: Size, options: TrainOptions, init: Run | None = None
) -> Config:
    """`--epochs` goes for each stage too, unless the changes give that stage its own.

    The settings of `init` take the place of the preset, or of its stage in it.
    """
    preset = kind.preset(size)
    values, stages = preset.model_dump(), preset.stages().keys()
    if model.startswith(TIMM_PREFIX):
        values["network"] = model.removeprefix(TIMM_PREFIX)
    if init and init.model not in (usable := [model, *stages]):
        raise DfpipeError(
            f"{init.path} is a run of {init.model}: give --init a run of {' or '.join(usable)}."
        )
    if init and init.size != size:
        raise DfpipeError(
            f"{init.path} is a run of size {init.size}: give --size {init.size}, or another --init."
        )
    given = reduce(_merged, map(_assignment, options.set), _changes(options.config))
    if model.startswith(TIMM_PREFIX) and given.get("network", values["network"]) != values["network"]:
        raise DfpipeError(f"The network is no setting: choose it with --model timm:{given['network']}.")
    if options.epochs is not None:
        given["epochs"] = options.epochs
        values = _merged(values, {name: {"epochs": options.epochs} for name in stages if name in values})
    if init and init.model == model:
        values = type(preset).model_validate(init.config).model_dump()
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


def _changes(config: Any) -> dict[str, Any]:
    if not config or isinstance(config, Mapping):
        return dict(config or {})
    try:
        return tomllib.loads(read_text(local_path(config)))
    except tomllib.TOMLDecodeError as error:
        raise DfpipeError(f"{config} is not TOML ({error}): correct it.") from error


def _assignment(text: str) -> dict[str, Any]:
    """`KEY=VALUE` as one line of a TOML file, where the shell may have taken the quotes away."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise DfpipeError(f"--set {text} has no key and value: write it as learning_rate=0.001.")
    parsed: Any
    try:
        line = f"it = {value.lower() if value.lower() in ('true', 'false') else value}"
        parsed = None if value in ("null", "None") else tomllib.loads(line)["it"]
    except tomllib.TOMLDecodeError:
        parsed = [it.strip(" '") for it in value[1:-1].split(",")] if value.startswith("[") else value
        with suppress(ValueError, TypeError):
            parsed = float(parsed)  # such as .5
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), parsed)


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
