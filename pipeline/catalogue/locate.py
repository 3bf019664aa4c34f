"""Find a data set's download at or below a folder, without walking whatever else is there."""

import os
from pathlib import Path

from pipeline.catalogue.editions import folder_edition, named_edition
from pipeline.catalogue.files import absolute, read_text
from pipeline.catalogue.layout import Layout, Place

MAX_DEPTH = 4
# Past these, the search goes on only through folders that bear the data set's name.
MAX_FOLDERS = 1000
MAX_FILES = 200_000
MAX_SUBFOLDERS = 200


def default_roots() -> list[Path]:
    return [absolute(folder) for folder in (os.environ.get("DFPIPE_DATA"), "data") if folder]


def find_downloads(layout: Layout, root: Path, *, asked: str = "") -> dict[Path, str | None]:
    """The downloads under `root` with their editions, best first. `asked` is the name as it was typed."""
    manifest = layout.manifest
    found: list[Path] = []
    doubtful: list[Path] = []
    num_folders = num_files = 0
    level = [(root, manifest.is_named_in(root.name))]
    for _ in range(MAX_DEPTH + 1):
        below = []
        is_settled = bool(found)
        for folder, is_named in sorted(level, key=lambda item: not item[1]):
            if not is_named and (is_settled or num_folders > MAX_FOLDERS or num_files > MAX_FILES):
                break
            # Folders such as real/ or test/ count only under the data set's name, or at the root.
            evidence = _evidence(layout, folder, generic=is_named or folder == root)
            if evidence and (is_named or any(not place.rule.generic for place in evidence)):
                found.append(folder)
                continue
            if evidence:
                is_likely = any(manifest.is_named_in(place.prefix) for place in evidence)
                (found if is_likely else doubtful).append(folder)
            contents = layout.read(str(folder))
            num_folders += 1
            num_files += len(contents.videos) + len(contents.others)
            is_narrow = len(contents.folders) <= MAX_SUBFOLDERS
            # A download unpacks into a folder or two of any name, and those count as named.
            is_wrapper = manifest.is_named_in(folder.name) and is_narrow
            for name in contents.folders:
                is_child_named = is_wrapper or manifest.is_named_in(name)
                if is_child_named or is_narrow or folder == root:
                    below.append((folder / name, is_child_named))
        level = below
    return _ranked(layout, found or doubtful, named_edition(manifest, asked), root)


def label_files(layout: Layout, download: Path, place: Place) -> list[Path]:
    """The rule's label files beside the videos, or else one folder up."""
    folder = download / place.prefix
    for holder in (folder, folder.parent) if place.prefix else (folder,):
        if files := [file for name in place.rule.label_files for file in files_like(layout, holder, name)]:
            return files
    return []


def files_like(layout: Layout, folder: Path, template: str) -> list[Path]:
    names = layout.read(str(folder)).others
    return [folder / name for name in names if layout.match(template, name) is not None]


def _evidence(layout: Layout, folder: Path, *, generic: bool) -> list[Place]:
    """The folders in `folder` that look like the data set's, by their videos' names and their label files."""
    return [
        place
        for place in layout.places(str(folder), generic=generic)
        if any(layout.name_fields(place.rule, name) for name in place.videos)
        and not (place.rule.generic and place.rule.label_files and not label_files(layout, folder, place))
    ]


def _ranked(layout: Layout, downloads: list[Path], wanted: str | None, root: Path) -> dict[Path, str | None]:
    """A download whose edition nothing tells is the first edition, unless it is the root that was named."""
    manifest, editions = layout.manifest, layout.manifest.editions
    told = {it: editions and folder_edition(manifest, it, _num_listed(layout, it)) for it in downloads}
    found = {it: told[it] or (it == root and wanted) or next(iter(editions), None) for it in downloads}
    downloads = [folder for folder in downloads if wanted in (None, found[folder])]

    def rank(folder: Path) -> tuple[int, bool, int]:
        num_videos = sum(len(place.videos) for place in layout.places(str(folder)))
        return [*editions, None].index(found[folder]), not told[folder], -num_videos

    return {it: found[it] for it in (sorted(downloads, key=rank) if len(downloads) > 1 else downloads)}


def _num_listed(layout: Layout, download: Path) -> int:
    files = files_like(layout, download, layout.manifest.split.test_list or "")
    return sum(bool(line.strip()) for file in files[:1] for line in read_text(file).splitlines())
