"""Lists a user's own folder of videos, with labels from the names of its folders."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from dfpipe.errors import DatasetNotFoundError
from dfpipe.pipeline.catalogue.files import (
    PICTURE_SUFFIXES,
    is_animation,
    name_files,
    walk,
)
from dfpipe.pipeline.catalogue.groups import list_rows
from dfpipe.pipeline.catalogue.splits import (
    parse_split,
)
from dfpipe.pipeline.catalogue.table import LABELS, TableRow
from dfpipe.records import Label, Listing
from dfpipe.terminal import abbreviate

_FAKE_FOLDER = re.compile(
    r"(\d_)?((deep)?fakes?|forged|forgeries|(dfd_)?manipulated|synthesized|celeb-synthesis)([ _-]?(videos|"
    r"sequences))?"
)
_REAL_FOLDER = re.compile("real|genuine|original|authentic")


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
