"""Read a table of videos: a CSV as spreadsheets save it, or JSON that maps file names to columns."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.catalogue.files import read_text
from pipeline.catalogue.splits import SPLIT_WORDS
from pipeline.errors import DfpipeError
from pipeline.records import Label
from pipeline.settings import Split

# Where a table has several of these, the earliest is the path.
_PATH_HEADERS = ("path", "filepath", "videopath", "filename", "videofile", "file", "video", "videoname")
_HEADERS = {*_PATH_HEADERS, "label", "isfake", "isreal", "split", "method", "original", "group"}
_LABELS: dict[str, Label] = {"real": "real", "fake": "fake"}
_TRUTHS = {
    **dict.fromkeys(("1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0.00", "0,0", "0,00", "false", "no", "n"), False),
}
# What spreadsheets, R and pandas write for "no value". Taken as a group, it would join unrelated videos.
_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}


@dataclass(slots=True)
class Row:
    number: int  # as a spreadsheet shows it
    path: str
    label: Label | None
    split: Split | None
    method: str | None
    original: str | None
    group: str | None


def read_csv(file: Path, *, one_means: Label | None = None) -> list[Row]:
    """`one_means` is what 1 stands for under `label`, where a manifest says so."""
    text = read_text(file)
    for delimiter in ",;\t|":
        lines = _records(file, text, delimiter)
        for number, cells in lines:
            headers = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            if any(header in _PATH_HEADERS for header in headers):
                return _rows(file, number, headers, lines, one_means)
            if number >= 50:
                break
    raise DfpipeError(f"{file} has no column named path, filename or video; add a header row with one.")


def read_json(file: Path, *, one_means: Label | None = None) -> list[Row]:
    try:
        table = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise DfpipeError(f"{file} is not valid JSON (line {error.lineno}); download it again.") from None
    if not isinstance(table, dict) or not all(isinstance(columns, dict) for columns in table.values()):
        raise DfpipeError(f"{file} does not map file names to their labels; download it again.")
    rows = []
    for number, (name, columns) in enumerate(table.items(), 1):
        cells = {key.replace("_", "").lower(): str(value).strip() for key, value in columns.items()}
        rows.append(_row(file, number, name, cells, one_means))
    return rows


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from enumerate(reader, 1)
    except csv.Error as error:
        raise DfpipeError(f"{file}, line {reader.line_num}: {error}; look for an unclosed quote.") from None


def _rows(
    file: Path, top: int, headers: list[str], lines: Iterator[tuple[int, list[str]]], one_means: Label | None
) -> list[Row]:
    if twice := [header for header in headers if header in _HEADERS and headers.count(header) > 1]:
        raise DfpipeError(f"{file}, row {top}: two columns are named {twice[0]}; keep one.")
    path_header = next(header for header in _PATH_HEADERS if header in headers)
    rows = []
    for number, values in lines:
        values = [value.strip() for value in values]
        cells = dict(zip(headers, values, strict=False))
        path = cells.get(path_header, "")
        if not any(values) or path.startswith("#") and len(values) == 1 < len(headers):  # noqa: RUF021
            continue
        if path.casefold() == path_header:  # the header again, where tables were joined
            continue
        if any(values[len(headers) :]):
            raise DfpipeError(
                f"{file}, row {number} has more cells than the header; put quotes around a cell"
                " that holds the separator."
            )
        if not path or "\n" in path or "\0" in path:
            cause = "a path that runs over several lines; close its quote" if path else "no path; add one"
            raise DfpipeError(f"{file}, row {number} has {cause} or delete the row.")
        rows.append(_row(file, number, path, cells, one_means))
    return rows


def _row(file: Path, number: int, path: str, cells: Mapping[str, str], one_means: Label | None) -> Row:
    given = {header: text for header, text in cells.items() if text.lower() not in _BLANKS}
    labels = {
        _label(file, number, header, given[header], one_means)
        for header in ("label", "isfake", "isreal")
        if header in given
        # Beside a column that says which is which, a 0 or 1 under `label` is not needed.
        and not (header == "label" and given[header] in _TRUTHS and ("isfake" in given or "isreal" in given))
    }
    if len(labels) > 1:
        raise DfpipeError(f"{file}, row {number} calls {path} both real and fake; correct one column.")
    split = given.get("split")
    if split and split.lower() not in SPLIT_WORDS:
        raise DfpipeError(f"{file}, row {number} has the split '{split}'; write train, val or test.")
    return Row(
        number,
        clean_path(path),
        labels.pop() if labels else None,
        SPLIT_WORDS[split.lower()] if split else None,
        given.get("method"),
        clean_path(given["original"]) if "original" in given else None,
        given.get("group"),
    )


def _label(file: Path, number: int, header: str, text: str, one_means: Label | None) -> Label:
    word = text.lower()
    if word in _LABELS:
        return _LABELS[word]
    if word not in _TRUTHS:
        remedy = "real or fake" if header == "label" else "1 or 0"
        raise DfpipeError(f"{file}, row {number} has the label '{text}'; write {remedy}, or leave it empty.")
    meaning = one_means if header == "label" else header.removeprefix("is")
    if meaning is None:
        raise DfpipeError(
            f"{file}, row {number} has the label '{text}', which means real in some data sets and fake in"
            " others; rename the column to is_fake or is_real, or write real and fake."
        )
    return "fake" if _TRUTHS[word] == (meaning == "fake") else "real"


def clean_path(text: str) -> str:
    """POSIX, also from Windows, whose "Copy as path" adds quotes."""
    return posixpath.normpath(text.strip('"').replace("\\", "/"))
