"""Read a table of videos: a CSV as spreadsheets save it, or JSON that maps file names to columns."""

import json
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.files import MEDIA_SUFFIXES
from dfpipe.pipeline.catalogue.splits import parse_split
from dfpipe.records import Label, Split
from dfpipe.tables import BLANKS, PATH_HEADERS, Table, find_table, read_text

LABELS: dict[str, Label] = {"real": "real", "fake": "fake"}

_HEADERS = {*PATH_HEADERS, "label", "isfake", "isreal", "split", "method", "original", "group"}
_TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0*)?(?:e\+?0+)?")
_FORMULA_ERROR = re.compile(r"#(?:DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_VIDEO_CELL = re.compile(f"(?:{'|'.join(map(re.escape, MEDIA_SUFFIXES))}) *(?:[,;\t|\n]|$)", re.IGNORECASE)


@dataclass(slots=True)
class TableRow:
    number: int  # as a spreadsheet shows it
    path: str
    label: Label | None
    split: Split | None
    method: str | None = None
    original: str | None = None
    group: str | None = None


def read_csv(file: Path, *, one_means: Label | None = None) -> tuple[list[TableRow], list[str]]:
    """The rows, and the headers that mean nothing here. `one_means` is what 1 stands for under `label`."""
    if not (table := find_table(file, read_text(file), PATH_HEADERS, _HEADERS)):
        raise DfpipeError(f"{file} has no column named path, filename or video; add a header row with one.")
    headers = table.headers
    for column, header in enumerate(headers):  # a column of splits counts under any heading
        if "split" not in headers and header not in _HEADERS:
            given = {values[column] for _, values in table.rows if len(values) > column} - BLANKS
            if given and all(map(parse_split, given)):
                headers[column] = "split"
    unused = [
        title for title, header in zip(table.titles, headers, strict=True) if header not in {"", *_HEADERS}
    ]
    return _rows(file, table, one_means), unused


def read_json(file: Path, *, one_means: Label | None = None) -> list[TableRow]:
    try:
        table = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise DfpipeError(f"{file} is not valid JSON (line {error.lineno}); download it again.") from None
    if not isinstance(table, dict) or not all(isinstance(columns, dict) for columns in table.values()):
        raise DfpipeError(f"{file} does not map file names to their labels; download it again.")
    rows = []
    for number, (name, columns) in enumerate(table.items(), 1):
        cells = {key.replace("_", ""): str(value).strip() for key, value in columns.items()}
        rows.append(_row(file, number, name, cells, one_means))
    return rows


def _rows(file: Path, table: Table, one_means: Label | None) -> list[TableRow]:
    top, headers = table.header_row, table.headers
    if twice := [header for header in headers if header in _HEADERS and headers.count(header) > 1]:
        raise DfpipeError(f"{file}, row {top}: two columns are named {twice[0]}; keep one.")
    path_header = next(header for header in PATH_HEADERS if header in headers)
    rows = []
    for number, values in table.rows:
        cells = dict(zip(headers, values, strict=False))
        path = cells.get(path_header, "")
        if path.startswith("#") and len(values) == 1 < len(headers):
            continue
        if path.casefold() == path_header:  # the header again, where tables were joined
            continue
        if any(values[len(headers) :]):
            raise DfpipeError(
                f"{file}, row {number} has more cells than the header; put quotes around a cell"
                " that holds the separator."
            )
        if any("\n" in value and _VIDEO_CELL.search(value) for value in values):
            raise DfpipeError(f"{file}, row {number} runs on into the rows below it; close its quote.")
        if not path or "\0" in path:
            raise DfpipeError(f"{file}, row {number} has no path; add one, or delete the row.")
        rows.append(_row(file, number, path, cells, one_means))
    return rows


def _row(file: Path, number: int, path: str, cells: Mapping[str, str], one_means: Label | None) -> TableRow:
    given = {header: text for header, text in cells.items() if header in _HEADERS and text not in BLANKS}
    if broken := next(filter(_FORMULA_ERROR.fullmatch, given.values()), None):
        raise DfpipeError(f"{file}, row {number} has {broken} in place of a value; correct its formula.")
    # Beside a column that says which is which, a 0 or 1 under `label` is not needed.
    if ("isfake" in given or "isreal" in given) and _truth(given.get("label", "")) is not None:
        del given["label"]
    columns = [header for header in ("label", "isfake", "isreal") if header in given]
    labels = {_label(file, number, header, given[header], one_means) for header in columns}
    if len(labels) > 1:
        raise DfpipeError(f"{file}, row {number} calls {path} both real and fake; correct one column.")
    split = given.get("split")
    if split and not parse_split(_keyword(split)):
        raise DfpipeError(f"{file}, row {number} has the split '{split}'; write train, val or test.")
    return TableRow(
        number,
        clean_path(path),
        labels.pop() if labels else None,
        parse_split(_keyword(split)) if split else None,
        given.get("method"),
        clean_path(given["original"]) if "original" in given else None,
        given.get("group", "").removesuffix(".0") or None,  # pandas writes 7 as 7.0 beside an empty cell
    )


def _keyword(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _truth(text: str) -> bool | None:
    number = _ZERO_OR_ONE.fullmatch(word := _keyword(text))
    return number[1] == "1" if number else _TRUTHS.get(word)


def _label(file: Path, number: int, header: str, text: str, one_means: Label | None) -> Label:
    if label := LABELS.get(_keyword(text)):
        return label
    if (truth := _truth(text)) is None:
        remedy = "real or fake" if header == "label" else "1 or 0"
        raise DfpipeError(f"{file}, row {number} has the label '{text}'; write {remedy}, or leave it empty.")
    meaning = one_means if header == "label" else header.removeprefix("is")
    if meaning is None:
        raise DfpipeError(
            f"{file}, row {number} has the label '{text}', which means real in some data sets and fake in"
            " others; rename the column to is_fake or is_real, or write real and fake."
        )
    return "fake" if truth == (meaning == "fake") else "real"


def clean_path(text: str) -> str:
    """POSIX, also from Windows, whose "Copy as path" adds quotes."""
    return posixpath.normpath(text.strip('"').replace("\\", "/"))
