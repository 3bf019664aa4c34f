"""A user's folder as a data set: labels from real/ and fake/, splits from train/, val/ and test/."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from pipeline.catalogue.files import some, stem, walk
from pipeline.catalogue.splits import SPLIT_WORDS, settle_stated_splits, split_by_hash
from pipeline.errors import DfpipeError
from pipeline.records import Entry, Label, Listing

_LABELS: tuple[Label, ...] = ("real", "fake")
_LABEL_WORDS = {"real", "fake", "original", "orig"}
_WORD = re.compile(r"[^\W_]+")

Words = tuple[str, ...]


def list_folder(folder: Path, name: str) -> Listing:
    entries, notes = [], []
    keys: list[tuple[str, Words]] = []  # of each entry: its folder without real/ or fake/, and its name
    for prefix, contents in walk(str(folder)):
        if contents.problem:
            notes.append(contents.problem)
        parts = prefix.lower().split("/")
        labels = [label for label in _LABELS if label in parts]
        splits = {SPLIT_WORDS[part] for part in parts if part in SPLIT_WORDS}
        label = labels[0] if len(labels) == 1 else None
        split = splits.pop() if len(splits) == 1 and label else None
        place = "/".join(part for part in parts if part not in _LABELS)
        for video in contents.videos:
            words = _words(video)
            group = place + "_".join(words) if label else prefix + video
            entries.append(Entry(prefix + video, label, split, f"{name}/{group}"))
            keys.append((place, words))
    if not entries:
        raise DfpipeError(
            notes[0]
            if notes
            else f"There is no video in {folder}; give a folder of videos, or of real/ and fake/."
        )
    _pair(entries, keys)

    if len(unlabelled := [entry.path for entry in entries if not entry.label]) not in (0, len(entries)):
        notes.append(f"Unlabelled, since not under just one of real/ and fake/: {some(unlabelled)}.")
    is_stated = any(entry.split for entry in entries)
    if is_stated:
        notes += settle_stated_splits(entries)
    else:
        split_by_hash(entries)
    protocol = Counter(str(entry.label) for entry in entries if is_stated and entry.split == "test")
    return Listing(name, folder, entries, str(folder), is_stated, dict(protocol), notes=notes)


def _words(video: str) -> Words:
    words = _WORD.findall(name := stem(video).casefold())
    return tuple(word for word in words if word not in _LABEL_WORDS) or (name,)


def _source_names(words: Words) -> Iterator[Words]:
    """What a fake's original may be called, likeliest first."""
    yield words
    yield words[:1] + words[2:]  # id0_id16_0000 from id0_0000
    for length in range(len(words) - 1, 0, -1):
        yield words[:length]  # 000_003 from 000
        yield words[:1] + words[2:length]  # 01_02__scene__ID from 01__scene


def _pair(entries: list[Entry], keys: list[tuple[str, Words]]) -> None:
    """Give each fake the original and the group of the real video whose name it carries."""
    beside = {}
    anywhere = defaultdict(list)
    for entry, key in zip(entries, keys, strict=True):
        if entry.label == "real":
            beside[key] = entry
            anywhere[key[1]].append(entry)
    for entry, (place, words) in zip(entries, keys, strict=True):
        for source in _source_names(words) if entry.label == "fake" else ():
            reals = [beside[place, source]] if (place, source) in beside else anywhere.get(source, [])
            if len(reals) == 1:
                entry.original, entry.group = reals[0].path, reals[0].group
                break
