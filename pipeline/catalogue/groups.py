"""Works out the originals, groups and splits of a user's own videos."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from dfpipe.footage import connected
from dfpipe.pipeline.catalogue.files import fold, stem
from dfpipe.pipeline.catalogue.splits import (
    derive_validation,
    keep_groups_apart,
    split_by_hash,
    splits_from_paths,
)
from dfpipe.pipeline.catalogue.table import TableRow
from dfpipe.records import Entry, Listing
from dfpipe.terminal import abbreviate

_LABEL_WORDS = {"real", "fake", "original", "orig"}
_WORD = re.compile(r"[^\W_]+")
_MAX_COPIES = 3  # more real videos than this with one name are not copies of one video

Words = tuple[str, ...]
Name = tuple[str, Words]  # a video's folder and the words of its name, both without "real" and "fake"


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
