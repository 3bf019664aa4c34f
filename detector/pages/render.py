"""Writing one self-contained HTML page."""

import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from detector.branches import describe_branches
from detector.pages import formats
from detector.runs import replacing
from pipeline.console import printable
from pipeline.errors import DfpipeError

# Okabe and Ito's colours, which stay apart for colour-blind readers.
REAL_COLOR, FAKE_COLOR = "#0072b2", "#d55e00"
SERIES_COLORS = ["#1d3557", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#b8a900"]


def series_color(index: int) -> str:
    return SERIES_COLORS[index % len(SERIES_COLORS)]


def make_folder(out: Path) -> Path:
    """Before the slow work, so that a wrong --out costs nothing."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DfpipeError(
            f"The folder {out} cannot be made ({error.strerror}): choose another --out."
        ) from error
    if not os.access(out, os.W_OK):
        raise DfpipeError(f"The folder {out} is read-only: choose another --out.")
    return out


def render(template: str, path: Path, **values: object) -> None:
    with replacing(path) as file:
        file.write_text(_environment().get_template(template).render(values), encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("detector.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    for name in ("figure", "span", "percent", "score", "clock", "count"):
        environment.filters[name] = getattr(formats, name)
    environment.filters["branches"] = describe_branches
    environment.globals.update(
        version=version("dfpipe"), series_color=series_color, real_color=REAL_COLOR, fake_color=FAKE_COLOR
    )
    return environment
