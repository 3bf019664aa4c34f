"""Splits: how users spell them, the fixed hash that stands in for one, and keeping groups on one side."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.footage import strictest_splits
from dfpipe.pipeline.catalogue.files import read_folder
from dfpipe.records import Entry, Split
from dfpipe.terminal import abbreviate

HASHED_NOTE = "No split is given, so the groups are split 60/20/20 by a fixed hash of their names."

_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "devel", "development"], "val"),
    **dict.fromkeys(["test", "tests", "testing", "holdout", "heldout"], "test"),
}
_FILLER = r"(?:(?:data|set|video|vid|clip|split|part|sample|file|face|real|fake|list)s?|v?\d)*"
_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join(_SPELLINGS)}){_FILLER}")
# These name a split too, but different people mean different ones by them.
_VAGUE = re.compile(r"eval(uation)?(set|data)?|unseen|trainval|valtest|devtest|fold")


@lru_cache(maxsize=256)  # a table repeats a few names in every row
def parse_split(name: str) -> Split | None:
    """The split that a name such as `train`, `Test Set`, `val_data` or `holdout` stands for, if any."""
    match = _SPLIT_NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold()))
    return _SPELLINGS[match[1]] if match else None


def splits_from_paths(paths: Iterable[str], source: Path) -> dict[str, Split | None]:
    """Each video's split by its folders, or by the data set's own name where its siblings are the others.

    Raises:
        DfpipeError: The names look like a split that cannot be read, which a hash would mix up.
    """
    paths = list(paths)
    by_folder = {folder: _folder_split(folder, source) for folder in {_parent(path) for path in paths}}
    _refuse_unread(
        [folder for folder, split in by_folder.items() if not split], any(by_folder.values()), source
    )
    if not any(by_folder.values()):
        if whole := _split_among_siblings(source):
            return dict.fromkeys(paths, whole)
        starts = {_SPELLINGS.get(word): path for path in paths for word in _words(Path(path).stem)[:1]}
        if len(named := [path for split, path in starts.items() if split]) > 1:
            raise _unread(source, named)
    return {path: by_folder[_parent(path)] for path in paths}


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def _folder_split(folder: str, source: Path) -> Split | None:
    splits = set(filter(None, map(parse_split, folder.split("/"))))
    if len(splits) > 1:
        raise _unread(source, [folder])
    return splits.pop() if splits else None


def _refuse_unread(folders: list[str], beside_a_split: bool, source: Path) -> None:
    """One folder such as `train_station` is no split. Two that hint at different splits are."""
    hints: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        for word in _words(folder):
            if word in _SPELLINGS or _VAGUE.fullmatch(word):
                hints[folder].add(_SPELLINGS.get(word, word))
    if (hints and beside_a_split) or len(set(map(frozenset, hints.values()))) > 1:
        raise _unread(source, sorted(hints))


def _split_among_siblings(source: Path) -> Split | None:
    """`test/` beside `train/` is all tests, and so is `test.csv` beside `train.csv`."""
    if not (own := parse_split(source.stem)):
        return None
    beside = read_folder(str(source.parent))
    others = {parse_split(Path(name).stem) for name in (*beside.folders, *beside.others)}
    return own if others - {own, None} else None


def _unread(source: Path, examples: list[str]) -> DfpipeError:
    return DfpipeError(
        f"{source} looks split, but the split of {abbreviate(examples)} cannot be told: put each video "
        "under just "
        "one folder named train, val or test, or list the videos in a CSV with a split column."
    )


def hashed_split(group: str) -> Split:
    """60/20/20. It ignores the data set's name and other videos, so renaming or adding moves nothing."""
    key = group.partition("/")[2].encode(errors="surrogatepass")
    fifth = int.from_bytes(hashlib.sha256(key).digest()[:8]) % 5
    return "train" if fifth < 3 else "val" if fifth == 3 else "test"


def split_by_hash(entries: list[Entry]) -> list[str]:
    """Gives each labelled entry its group's `hashed_split`. Returns notes."""
    splits = {group: hashed_split(group) for group in {entry.group for entry in entries}}
    for entry in entries:
        entry.split = splits[entry.group] if entry.label else None
    return [HASHED_NOTE] if any(entry.split for entry in entries) else []


def derive_validation(entries: list[Entry]) -> list[str]:
    """Where no video is for validation, a fifth of the training groups become so. Returns notes."""
    if any(entry.split == "val" for entry in entries):
        return []
    training = [entry for entry in entries if entry.split == "train"]
    groups = {group for group in {entry.group for entry in training} if hashed_split(group) == "val"}
    for entry in training:
        if entry.group in groups:
            entry.split = "val"
    note = "There is no validation part, so a fifth of the training groups, chosen by a hash, serve as one."
    return [note] if groups else []


def keep_groups_apart(entries: list[Entry]) -> list[str]:
    """A group in several splits stays in the strictest, and its other videos get none. Returns notes."""
    kept = strictest_splits((entry.group, entry.split) for entry in entries)
    held_out = []
    for entry in entries:
        if entry.split and entry.split != kept[entry.group]:
            entry.split = None
            held_out.append(entry.path)
    if not held_out:
        return []
    return [
        f"Never trained on, since a test or validation video shares their footage: {abbreviate(held_out)}."
    ]
