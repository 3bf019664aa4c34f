"""A test protocol given as a list of videos, one a line."""

import re
from collections import Counter
from pathlib import Path

from pipeline.catalogue.download import Download
from pipeline.catalogue.files import read_text, some, stem
from pipeline.catalogue.locate import files_like
from pipeline.catalogue.splits import derive_validation, keep_groups_apart
from pipeline.catalogue.table import clean_path
from pipeline.errors import DfpipeError
from pipeline.records import Entry

# The label in front is skipped: a video's folder or label file gives it, whichever way a copy counts.
_LINE = re.compile(r"""(?:["']?[01]["']?[\s,;|]+)?["']?(.*?)["',;\s]*""")


def apply_test_list(download: Download, name: str) -> dict[str, int]:
    """Make the listed videos the test split, and train on no footage of theirs. Returns the list's size."""
    folders = {"", *(entry.path.rpartition("/")[0] for entry in download.entries)}
    files = [
        f for folder in sorted(folders) for f in files_like(download.layout, download.root / folder, name)
    ]
    if not files:
        for entry in download.entries:
            entry.split = None
        download.notes.append(
            f"{name} is missing from {download.root}, so no video has a split; put it there, or report on"
            f" {download.layout.manifest.name}:all."
        )
        return {}

    listed, absent = _read_list(download, files[0])
    for entry in download.entries:
        entry.split = None if entry.split == "test" else entry.split
    for entry in download.undecided:
        entry.split = "train"
    for entry in listed + absent:
        entry.split = "test" if entry.label else None
    download.notes += keep_groups_apart(download.entries + absent) + derive_validation(download.entries)
    return dict(Counter(entry.method or entry.label or "" for entry in listed + absent if entry.label))


def _key(path: str) -> str:
    """Copies differ from the list in letter case, suffix and an added videos/ level."""
    *folders, name = path.lower().split("/")
    return "/".join([*(folder for folder in folders if folder != "videos"), stem(name)])


def _read_list(download: Download, file: Path) -> tuple[list[Entry], list[Entry]]:
    """The entries that the list names, and stand-ins for those of its videos that are not on disk."""
    on_disk: dict[str, list[Entry]] = {}
    for entry in download.entries:
        for key in {_key(entry.path), stem(entry.path).lower()}:
            on_disk.setdefault(key, []).append(entry)
    matches = (_LINE.fullmatch(line.strip()) for line in read_text(file).splitlines())
    paths = {_key(path): path for path in (clean_path(match[1]) for match in matches if match and match[1])}
    listed, absent, unknown = [], [], []
    for key, path in paths.items():
        if key in on_disk:
            listed += on_disk[key]
        elif place := download.layout.place_of(path):
            absent += download.describe(place)
        else:
            unknown.append(path)
    if not listed and not absent:
        raise DfpipeError(f"{file} names no video of this data set; replace it with the official list.")
    if absent:
        total = len(listed) + len(absent)
        download.notes.append(f"{len(listed)} of the {total} videos in {file.name} are on disk.")
    if unknown:
        download.notes.append(f"Lines of {file.name} that name no video of this data set: {some(unknown)}.")
    return listed, absent
