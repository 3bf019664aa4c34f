"""The list of names behind `report --videos`."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import DfpipeError
from pipeline.records import Entry

_HEADER = re.compile(r"(video|file)?[ _-]?(path|name|id|)s?", re.IGNORECASE)
_LABEL_IN_FRONT = re.compile(r"^[01]\s+(?=\S+/)")  # Celeb-DF's list
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


def read_names(path: Path) -> list[str]:
    """One name a line, or a table with a column headed `path`, `filename`, `video` or `name`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DfpipeError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise DfpipeError(f"{path} cannot be read ({error.strerror}): check --videos.") from error
    lines = [line.strip(" ") for line in lines if line.strip(" \t,;") and not line.startswith("#")]
    try:
        names = _column(lines)
    except csv.Error as error:
        raise DfpipeError(f"{path} is not a list of names ({error}): give one file name a line.") from error
    if names is None:
        names = [_LABEL_IN_FRONT.sub("", line.strip().strip(",;").strip('"')) for line in lines]
    if not any(names):
        raise DfpipeError(f"{path} has no names: give one file name a line.")
    return [name for name in names if name]


def _column(lines: list[str]) -> list[str] | None:
    for number, line in enumerate(lines[:10]):  # a title may stand above the header
        delimiter = max(",;\t", key=line.count)
        header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
        if columns := [index for index, cell in enumerate(header) if cell and _HEADER.fullmatch(cell)]:
            column = max(columns, key=lambda index: ("path" in header[index].lower(), len(header[index])))
            rows = csv.reader(lines[number + 1 :], delimiter=delimiter, skipinitialspace=True)
            return [row[column].strip() for row in rows if len(row) > column]
    return None


def match_names(names: Sequence[str], entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """The entries that the names stand for, and the names that stand for none.

    A name is a path or its end, with or without the extension, so `000_003` is that fake by every method.
    """
    by_stem = defaultdict(list)
    for entry in entries:
        path = _plain(entry.path)
        by_stem[path.rpartition("/")[2]].append((path, entry.path))
    chosen, absent = set(), []
    for name, typed in {_plain(name): name for name in names}.items():
        candidates = by_stem.get(name.rpartition("/")[2], [])
        matches = [path for plain, path in candidates if plain.endswith(name)]
        matches = matches or [path for plain, path in candidates if name.endswith(plain)]
        chosen.update(matches)
        if not matches:
            absent.append(typed)
    return [entry for entry in entries if entry.path in chosen], absent


def _plain(name: str) -> str:
    return "/" + _EXTENSION.sub("", name.strip().lower().replace("\\", "/").removeprefix("./"))
