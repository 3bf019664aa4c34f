"""Videos by the names that users' lists and other tools give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from os.path import normpath
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.records import Entry
from dfpipe.tables import PATH_HEADERS, find_table, read_text

NAME_HEADERS = [
    name + plural for name in (*PATH_HEADERS, "name", "videoid", "fileid", "id") for plural in ("", "s")
]
_LABEL_IN_FRONT = re.compile(r"^[01]\s+(?=\S+/)")  # Celeb-DF's list
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


class NameIndex:
    """Finds files by name: a path, its end, or one of its folders and its file name.

    The extension may be left out, and a path may start anywhere, as on another machine.
    """

    def __init__(self, files: Iterable[tuple[Path, str]]) -> None:
        """Each file is a data set's root and a path within it."""
        self._by_end: dict[str, list[str]] = defaultdict(list)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        for root, path in files:
            file, parts = normpath(f"{root}/{path}"), _parts(path)
            self._by_path["/".join(parts)].append(file)
            for end in {*_ends(parts), *(f"{folder}/{parts[-1]}" for folder in parts[:-1])}:
                self._by_end[end].append(file)

    def find(self, name: str) -> list[str]:
        """The files that agree best with the name. `000_003` is that fake by every method."""
        parts = _parts(name)
        whole, *ends = _ends(parts)
        found = chain([self._by_path.get(whole), self._by_end.get(whole)], map(self._by_path.get, ends))
        files = [*dict.fromkeys(next(filter(None, found), ()))]
        if len(files) < 2:
            return files
        file_name = name.strip().replace("\\", "/").rpartition("/")[2]
        agreement = [
            (len(shared_start([parts[::-1], _parts(file)[::-1]])), file.endswith(f"/{file_name}"))
            for file in files
        ]
        best = max(agreement)
        return [file for file, it in zip(files, agreement, strict=True) if it == best]


def read_names(path: Path) -> list[str]:
    """One name a line, or a table with a column headed `path`, `filename`, `video` or `name`."""
    if not path.exists():
        raise DfpipeError(f"{path} does not exist: check --videos.")
    text = read_text(path)
    if table := find_table(path, text, NAME_HEADERS):
        column = next(table.headers.index(header) for header in NAME_HEADERS if header in table.headers)
        names = [cells[column] for _, cells in table.rows if len(cells) > column]
    else:
        names = [_LABEL_IN_FRONT.sub("", line.strip().strip(",;").strip('"')) for line in text.splitlines()]
    names = [name for name in names if not name.startswith("#")]
    if not any(names):
        raise DfpipeError(f"{path} has no names: give one file name a line.")
    return [name for name in names if name]


def match_names(names: Sequence[str], entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """The entries that the names stand for, and the names that stand for none."""
    index = NameIndex((Path("/videos"), entry.path) for entry in entries)
    found = {name: index.find(name) for name in names}
    chosen = {file for files in found.values() for file in files}
    absent = {"/".join(_parts(name)): name for name, files in found.items() if not files}
    return [entry for entry in entries if normpath(f"/videos/{entry.path}") in chosen], [*absent.values()]


def shared_start(lists: Sequence[Sequence[str]]) -> list[str]:
    """The items with which all the lists start."""
    return [items[0] for items in takewhile(lambda it: len(set(it)) == 1, zip(*lists, strict=False))]


def _parts(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", name).strip().strip("\"'").lower().replace("\\", "/")
    return [part for part in _EXTENSION.sub("", plain).split("/") if part not in ("", ".", "..")] or [""]


def _ends(parts: list[str]) -> list[str]:
    """The longest comes first."""
    return ["/".join(parts[start:]) for start in range(len(parts))]
