"""A user's folder as a data set: labels from real/ and fake/, splits from train/, val/ and test/."""

from pathlib import Path

from pipeline.catalogue.files import some, walk
from pipeline.catalogue.own_videos import list_rows
from pipeline.catalogue.table import LABELS, SPLITS, Row
from pipeline.errors import DfpipeError
from pipeline.records import Listing


def list_folder(folder: Path, name: str) -> Listing:
    rows: list[Row] = []
    notes = []
    for prefix, contents in walk(str(folder)):
        if contents.problem:
            notes.append(contents.problem)
        parts = prefix.lower().split("/")
        labels = {LABELS[part] for part in parts if part in LABELS}
        splits = {SPLITS[part] for part in parts if part in SPLITS}
        label = labels.pop() if len(labels) == 1 else None
        split = splits.pop() if len(splits) == 1 else None
        rows += (Row(0, prefix + video, label, split) for video in contents.videos)
    if not rows:
        empty = f"There is no video in {folder}; give a folder of videos, or one with real/ and fake/."
        raise DfpipeError(notes[0] if notes else empty)
    if 0 < len(unlabelled := [row.path for row in rows if not row.label]) < len(rows):
        notes.append(f"Unlabelled, since not under just one of real/ and fake/: {some(unlabelled)}.")
    listing = list_rows(rows, name=name, root=folder, source=folder)
    listing.notes += notes
    return listing
