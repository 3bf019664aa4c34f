"""A user's CSV as a data set."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from pipeline.catalogue.files import read_folder, some, stem
from pipeline.catalogue.splits import settle_stated_splits, split_by_hash
from pipeline.catalogue.table import Row, read_csv
from pipeline.errors import DfpipeError
from pipeline.records import Entry, Listing


def list_csv(file: Path, name: str) -> Listing:
    rows = read_csv(file)
    if not rows:
        raise DfpipeError(f"{file} has a header but no rows; add a row for each video.")
    disk = _Disk(file.parent)
    on_disk = set()
    for row in rows:
        if path := disk.find(row.path):
            row.path = path
            on_disk.add(path)
    if not on_disk:
        raise DfpipeError(
            f"None of the videos in {file} exists (the first is {rows[0].path}); write their paths"
            f" relative to {file.parent}, or in full."
        )
    rows = _merge_repeats(file, rows)
    _resolve_originals(file, rows, disk)
    groups = _groups(rows)
    methods: dict[str, str] = {}  # each in its first spelling
    entries = []
    for row in rows:
        method = methods.setdefault(row.method.casefold(), row.method) if row.method else None
        method = method if row.label == "fake" else None
        entries.append(
            Entry(row.path, row.label, row.split, f"{name}/{groups[row.path]}", method, row.original)
        )

    notes = []
    if missing := [row.path for row in rows if row.path not in on_disk]:
        notes.append(f"{len(missing)} of the {len(rows)} videos in {file.name} are missing: {some(missing)}.")
    if unlabelled := [row.path for row in rows if not row.label]:
        notes.append(f"{file.name} has no label, is_fake or is_real value for {some(unlabelled)}.")
    is_stated = any(row.split for row in rows)
    if is_stated:
        notes += settle_stated_splits(entries)
    else:
        split_by_hash(entries)
    protocol = Counter(e.method or str(e.label) for e in entries if is_stated and e.split == "test")
    entries = [entry for entry in entries if entry.path in on_disk]
    return Listing(name, file.parent, entries, str(file), is_stated, dict(protocol), notes=notes)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Disk:
    """Finds the files that cells name, at one read of each folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder: Callable[[str], str | None] = cache(self._find_folder)
        self._names: Callable[[str], dict[str, str | None]] = cache(self._read_names)

    def find(self, path: str) -> str | None:
        """The file's path from the root, as the disk spells it."""
        folder, name = posixpath.split(path)
        if (prefix := self._folder(folder)) is None:
            return None
        found = self._spelling(prefix, name)
        return prefix + found if found and not found.endswith("/") else None

    def _spelling(self, prefix: str, name: str) -> str | None:
        names = self._names(prefix)
        return names.get("/" + name) or names.get(_fold(name))

    def _find_folder(self, folder: str) -> str | None:
        if not folder:
            return ""
        # The system follows ".." from where a linked folder really is.
        start = self._root.resolve()
        if os.path.isdir(target := self._root / folder):  # noqa: PTH112
            inside = Path(os.path.normpath(target))
            is_inside = inside.is_relative_to(self._root) and not folder.startswith("..")
            path = inside.relative_to(self._root) if is_inside else os.path.relpath(target.resolve(), start)
            return "" if str(path) == "." else f"{Path(path).as_posix()}/"
        parent, name = posixpath.split(folder)
        if parent == folder or (prefix := self._folder(parent)) is None:
            return None
        found = self._spelling(prefix, name)
        return prefix + found if found and found.endswith("/") else None

    def _read_names(self, prefix: str) -> dict[str, str | None]:
        """Each name under "/name", and under its looser spellings unless another name shares them."""
        contents = read_folder(f"{self._root}/{prefix}")
        names: dict[str, str | None] = {}
        for name in (*contents.videos, *contents.others, *(f"{folder}/" for folder in contents.folders)):
            # Windows and macOS ignore case, and macOS stores accents apart from their letters.
            names["/" + name.rstrip("/")] = name
            key = _fold(name.rstrip("/"))
            names[key] = None if key in names else name
        stems = Counter(_fold(stem(name)) for name in contents.videos)
        for name in contents.videos:
            if stems[key := _fold(stem(name))] == 1:
                names.setdefault(key, name)
        return names


def _merge_repeats(file: Path, rows: list[Row]) -> list[Row]:
    first: dict[str, Row] = {}
    stated_in: dict[tuple[str, str], int] = {}
    for row in rows:
        kept = first.setdefault(row.path, row)
        for column in ("label", "split", "method", "original", "group") if kept is not row else ():
            old, new = getattr(kept, column), getattr(row, column)
            if old and new and old.casefold() != new.casefold():
                number = stated_in.get((row.path, column), kept.number)
                raise DfpipeError(
                    f"{file} lists {row.path} twice, with the {column} {old} in row {number} and {new} in"
                    f" row {row.number}; correct or delete one."
                )
            if new and not old:
                setattr(kept, column, new)
                stated_in[row.path, column] = row.number
    return list(first.values())


def _resolve_originals(file: Path, rows: list[Row], disk: _Disk) -> None:
    """An original is a path like any other, or the bare name of a listed video."""
    paths = {row.path for row in rows}
    by_name = defaultdict(list)
    for row in rows:
        by_name[_fold(stem(row.path))].append(row)
    for row in rows:
        if row.original and row.original not in paths:
            if path := disk.find(row.original):
                row.original = path
            elif "/" not in row.original:
                named = [other for other in by_name[_fold(stem(row.original))] if other.label != "fake"]
                beside = [o for o in named if posixpath.dirname(o.path) == posixpath.dirname(row.path)]
                if len(named := beside or named) > 1:
                    raise DfpipeError(
                        f"{file}, row {row.number}: the original {row.original} may be {named[0].path} or"
                        f" {named[1].path}; write its path."
                    )
                row.original = named[0].path if named else row.original
        if row.original == row.path:
            row.original = None


def _groups(rows: list[Row]) -> dict[str, str]:
    """Videos that a chain of `group` and `original` cells links are one group."""
    # A set goes by its least member: a stated group before an original, and that before a copy.
    stated, source, copy = range(3)
    copies = {row.path for row in rows if row.original}

    def node(path: str) -> tuple[int, str]:
        return (copy if path in copies else source, path)

    links = DisjointSet(node(row.path) for row in rows)
    for row in rows:
        for other in (row.original and node(row.original), row.group and (stated, _fold(row.group))):
            if other:
                links.add(other)
                links.merge(node(row.path), other)
    names = {}
    for members in links.subsets():
        name = min(members)[1]
        names.update({path: name for kind, path in members if kind != stated})
    return names
