"""Writes a self-contained HTML page, whose pictures are data URIs."""

from base64 import b64encode
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dfpipe.detector.images import encode_jpeg
from dfpipe.detector.metrics import describe_branches
from dfpipe.detector.pages import formats
from dfpipe.files import replace_file, require_own_page
from dfpipe.terminal import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
REAL_COLOR, FAKE_COLOR = "#0072b2", "#d55e00"
SERIES_COLORS = ["#1d3557", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#b8a900"]


def series_color(index: int) -> str:
    return SERIES_COLORS[index % len(SERIES_COLORS)]


def render(template: str, path: Path, **values: object) -> None:
    require_own_page(path)
    replace_file(path, _environment().get_template(template).render(values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dfpipe.detector.pages"),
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


def data_uri(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(image).decode()}"


def picture(rgb: np.ndarray) -> str:
    return data_uri(encode_jpeg(rgb, 88), "jpeg")
