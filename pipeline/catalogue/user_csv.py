"""Lists a user's own CSV, by finding the files that its rows name."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache, cached_property
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.files import (
    fold,
    read_folder,
    stem,
)
from dfpipe.pipeline.catalogue.groups import list_rows
from dfpipe.pipeline.catalogue.table import TableRow, read_csv
from dfpipe.records import Listing
from dfpipe.terminal import abbreviate

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def list_csv(file: Path, name: str, remembered: Collection[str] = ()) -> Listing:
    """The `remembered` videos, which a store has, count as found even where their files are gone."""
    rows, unused = read_csv(file)
    if not rows:
        raise DfpipeError(f"{file} has a header but no rows; add a row for each video.")
    disk = _Disk(file.parent, remembered)
    notes = _leave_windows(rows, disk)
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
    _resolve_originals(file, rows, disk)
    rows = _merge_repeats(file, rows)
    if missing := [row.path for row in rows if row.path not in on_disk]:
        notes.append(
            f"{len(missing)} of the {len(rows)} videos in {file.name} are missing: {abbreviate(missing)}."
        )
    if unlabelled := [row.path for row in rows if not row.label]:
        notes.append(f"{file.name} has no label, is_fake or is_real value for {abbreviate(unlabelled)}.")
    if unused:
        notes.append(f"Columns of {file.name} that are not used: {', '.join(unused)}.")
    listing = list_rows(rows, name=name, root=file.parent, source=file)
    listing.entries = [entry for entry in listing.entries if entry.path in on_disk]
    listing.notes += notes
    return listing


class _Disk:
    """Finds the files that cells name, at one read of each folder."""

    def __init__(self, root: Path, remembered: Collection[str]) -> None:
        self._root = root
        self._remembered_paths = remembered
        self._folder: Callable[[str], str | None] = cache(self._find_folder)
        self._names: Callable[[str], dict[str, str | None]] = cache(self._read_names)

    def find(self, path: str) -> str | None:
        """The file's path from the root, as the disk spells it."""
        folder, name = posixpath.split(path)
        prefix = self._folder(folder)
        if prefix is not None and (found := self._spelling(prefix, name)) and not found.endswith("/"):
            return prefix + found
        resolved = os.path.relpath(os.path.realpath(self._root / path), self._root.resolve())
        spellings = path, os.path.relpath(self._root / path, self._root), resolved
        return next(filter(None, (self._remembered.get(fold(it)) for it in spellings)), None)

    @cached_property
    def _remembered(self) -> dict[str, str]:
        """By their looser spellings. Only a missing file needs them."""
        bare = {fold(path.removesuffix(Path(path).suffix)): path for path in self._remembered_paths}
        return bare | {fold(path): path for path in self._remembered_paths}

    def _spelling(self, prefix: str, name: str) -> str | None:
        names = self._names(prefix)
        return names.get("/" + name) or names.get(fold(name))

    def _find_folder(self, folder: str) -> str | None:
        if not folder:
            return ""
        if os.path.isdir(target := self._root / folder):  # noqa: PTH112
            inside = Path(os.path.normpath(target))
            is_inside = inside.is_relative_to(self._root) and not folder.startswith("..")
            # The system follows ".." from where a linked folder really is.
            path = os.path.relpath(
                *((inside, self._root) if is_inside else (target.resolve(), self._root.resolve()))
            )
            return "" if path == "." else f"{Path(path).as_posix()}/"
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
            names["/" + name.rstrip("/")] = name
            key = fold(name.rstrip("/"))
            names[key] = None if key in names else name
        stems = Counter(fold(stem(name)) for name in contents.videos)
        for name in contents.videos:
            if stems[key := fold(stem(name))] == 1:
                names.setdefault(key, name)
        return names


def _leave_windows(rows: list[TableRow], disk: _Disk) -> list[str]:
    """Full paths from another machine: one folder above them all is now the CSV's. Returns notes."""
    foreign = [row.path for row in rows if _WINDOWS_ROOT.match(row.path)]
    if not foreign or any(map(disk.find, foreign)):
        return []
    shared = os.path.commonprefix(foreign)  # noqa: RUF071 (it is cut at slashes below)
    prefixes = [shared[: slash.end()] for slash in re.finditer("/", shared)]
    found = {prefix: sum(bool(disk.find(path[len(prefix) :])) for path in foreign) for prefix in prefixes}
    if not any(found.values()):
        return []
    prefix = max(found, key=found.__getitem__)
    for row in rows:
        row.path = row.path.removeprefix(prefix)
        row.original = row.original and row.original.removeprefix(prefix)
    return [f"{prefix} is not on this machine, and is read as the CSV's folder."]


def _merge_repeats(file: Path, rows: list[TableRow]) -> list[TableRow]:
    first: dict[str, TableRow] = {}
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


def _resolve_originals(file: Path, rows: list[TableRow], disk: _Disk) -> None:
    """An original is a path like any other, or the bare name of a listed video."""
    paths = {row.path for row in rows}
    by_name = defaultdict(list)
    for path in dict.fromkeys(row.path for row in rows if row.label != "fake"):
        by_name[fold(stem(path))].append(path)
    for row in rows:
        if row.original and row.original not in paths:
            if found := disk.find(row.original):
                row.original = found
            elif "/" not in row.original:
                beside = posixpath.join(posixpath.dirname(row.path), row.original)
                is_beside = beside in paths and beside != row.path
                named = [beside] if is_beside else by_name[fold(stem(row.original))]
                if len(named) > 1:
                    raise DfpipeError(
                        f"{file}, row {row.number}: the original {row.original} may be {named[0]} or"
                        f" {named[1]}; write its path."
                    )
                row.original = named[0] if named else row.original
        if row.original == row.path:
            row.original = None
