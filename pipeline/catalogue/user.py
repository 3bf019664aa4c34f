"""Lists a user's own folder or CSV, and works out its originals, groups and splits."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from dfpipe.errors import DatasetNotFoundError, DfpipeError
from dfpipe.footage import connected
from dfpipe.pipeline.catalogue.files import (
    PICTURE_SUFFIXES,
    fold,
    is_animation,
    name_files,
    read_folder,
    stem,
    walk,
)
from dfpipe.pipeline.catalogue.splits import (
    derive_validation,
    keep_groups_apart,
    parse_split,
    split_by_hash,
    splits_from_paths,
)
from dfpipe.pipeline.catalogue.table import LABELS, TableRow, read_csv
from dfpipe.records import Entry, Label, Listing
from dfpipe.terminal import abbreviate

_FAKE_FOLDER = re.compile(
    r"(\d_)?((deep)?fakes?|forged|forgeries|(dfd_)?manipulated|synthesized|celeb-synthesis)([ _-]?(videos|"
    r"sequences))?"
)
_REAL_FOLDER = re.compile("real|genuine|original|authentic")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
_LABEL_WORDS = {"real", "fake", "original", "orig"}
_WORD = re.compile(r"[^\W_]+")
_MAX_COPIES = 3  # more real videos than this with one name are not copies of one video

Words = tuple[str, ...]
Name = tuple[str, Words]  # a video's folder and the words of its name, both without "real" and "fake"


def list_folder(folder: Path, name: str, remembered: Collection[str] = ()) -> Listing:
    """`remembered` videos still count where their folder has been emptied, as one does to free the space."""
    paths: dict[str, list[str]] = {}
    notes, skipped = [], []
    unread: list[str] = []
    for prefix, contents in walk(str(folder)):
        if contents.problem:
            notes.append(contents.problem)
        moving = {name for name in contents.others if is_animation(f"{folder}/{prefix}{name}")}
        unread += (prefix + name for name in contents.others if name not in moving)
        if contents.videos or moving:
            paths[prefix] = [*contents.videos, *moving]
    if pictures := name_files(it for it in unread if it.lower().endswith(PICTURE_SUFFIXES)):
        skipped.append(f"Pictures are read only where a CSV lists them, so these are left out: {pictures}.")
    if others := name_files(it for it in unread if not it.lower().endswith(PICTURE_SUFFIXES)):
        skipped.append(f"Not read, since they are not named as videos: {others}.")
    emptied = [it for it in remembered if it[: it.rfind("/") + 1] not in paths]
    rows = [TableRow(0, path, _label(path[: path.rfind("/") + 1]), None) for path in emptied]
    for prefix, names in paths.items():
        label = _label(prefix)
        rows += (TableRow(0, prefix + name, label, None) for name in names)
    rows.sort(key=lambda row: row.path)
    if not rows:
        empty = f"There is no video in {folder}; give a folder of videos, or one with real/ and fake/."
        raise DatasetNotFoundError(notes[0] if notes else " ".join([empty, *skipped]))
    if 0 < len(unlabelled := [row.path for row in rows if not row.label]) < len(rows):
        notes.append(f"Unlabelled, since not under just one of real/ and fake/: {abbreviate(unlabelled)}.")
    listing = list_rows(rows, name=name, root=folder, source=folder)
    listing.notes[:0] = notes + skipped
    return listing


def _label(prefix: str) -> Label | None:
    """From a folder named real or fake, or one such as `train_real`."""
    parts = prefix.lower().split("/")
    words = [word for part in parts for word in (re.findall("[a-z]+", part) if parse_split(part) else [part])]
    labels = {LABELS[word] for word in words if word in LABELS}
    return labels.pop() if len(labels) == 1 else None


def label_of_folders(folders: Sequence[str]) -> Label | None:
    """What the innermost folder with a telling name says, in a user's layout or a known data set's."""
    for folder in map(str.lower, reversed(folders)):
        if _FAKE_FOLDER.fullmatch(folder) or _label(folder) == "fake":
            return "fake"
        if _REAL_FOLDER.search(folder):
            return "real"
    return None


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
        self._remembered = {fold(path.removesuffix(Path(path).suffix)): path for path in remembered}
        self._remembered |= {fold(path): path for path in remembered}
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


def list_rows(rows: list[TableRow], *, name: str, root: Path, source: Path) -> Listing:
    """Each row is one video, and no path repeats."""
    labelled = [row for row in rows if row.label]
    if not any(row.split for row in labelled):
        splits = splits_from_paths((row.path for row in labelled), source)
        for row in labelled:
            row.split = splits[row.path]
    is_stated = any(row.split for row in labelled)
    names = {row.path: _name(row.path) for row in rows if row.label}
    groups = _groups(rows, _pair_by_name(rows, names))
    methods: dict[str, str] = {}  # each in its first spelling
    entries = []
    for row in rows:
        group = groups[row.path]
        if group in names and not is_stated:  # so that a fake keeps its split when its original arrives
            group = names[group][0] + "_".join(names[group][1])
        method = (
            methods.setdefault(fold(row.method), row.method) if row.method and row.label == "fake" else None
        )
        split = row.split if row.label else None
        entries.append(Entry(row.path, row.label, split, f"{name}/{group}", method, row.original))

    listing = Listing(name, root, entries, str(source), official_split=is_stated)
    if is_stated:
        if unstated := [entry.path for entry in entries if entry.label and not entry.split]:
            listing.notes.append(f"In no split, since none is given for them: {abbreviate(unstated)}.")
        listing.notes += keep_groups_apart(entries) + derive_validation(entries)
        listing.protocol = dict(Counter(e.method or str(e.label) for e in entries if e.split == "test"))
    else:
        listing.notes += split_by_hash(entries)
    return listing


def _name(path: str) -> Name:
    *folders, file = fold(path).split("/")
    file = stem(file)
    words = tuple(word for word in _WORD.findall(file) if word not in _LABEL_WORDS)
    return "".join(f"{folder}/" for folder in folders if folder not in _LABEL_WORDS), words or (file,)


def _source_names(words: Words) -> Iterator[Words]:
    """What a fake's original may be called, likeliest first."""
    yield words
    yield words[:1] + words[2:]  # id0_id16_0000 from id0_0000
    for length in range(len(words) - 1, 0, -1):
        yield words[:length]  # 000_003 from 000
        yield words[:1] + words[2:length]  # 01_02__scene__ID from 01__scene


def _pair_by_name(rows: list[TableRow], names: dict[str, Name]) -> dict[str, list[str]]:
    """The real videos whose name each fake carries, unless the user said. A lone one is its original."""
    reals: dict[Name | Words, list[TableRow]] = defaultdict(list)
    for row in rows:
        if row.label == "real":
            reals[names[row.path]].append(row)
            reals[names[row.path][1]].append(row)
    sources = {}
    for row in rows:
        if row.label != "fake" or row.original or row.group:
            continue
        folder, words = names[row.path]
        for source in _source_names(words):
            named = reals.get((folder, source)) or reals.get(source, [])
            paths = [real.path for real in named if _may_pair(row, real)] if len(named) <= _MAX_COPIES else []
            if paths:
                sources[row.path] = paths
                row.original = paths[0] if len(paths) == 1 else None
                break
    return sources


def _may_pair(fake: TableRow, real: TableRow) -> bool:
    """Each split may number its videos afresh, so across splits an equal name proves nothing."""
    return fake.split == real.split or stem(fake.path).startswith(stem(real.path) + "_")


def _groups(rows: list[TableRow], sources: dict[str, list[str]]) -> dict[str, str]:
    """Videos that a chain of groups and originals links are one group."""
    # A set goes by its least member: a stated group before an original, and that before a copy.
    stated, original, copy = range(3)
    copies = {row.path for row in rows if row.original} | sources.keys()

    def node(path: str) -> tuple[int, str]:
        return (copy if path in copies else original, path)

    links = []
    for row in rows:
        others = [node(path) for path in ([row.original] if row.original else sources.get(row.path, ()))]
        links.append([node(row.path), *others, *([(stated, fold(row.group))] if row.group else [])])
    least = connected(links)
    return {row.path: least[node(row.path)][1] for row in rows}
