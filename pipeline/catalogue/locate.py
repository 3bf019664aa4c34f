"""Finds a data set's download on disk, reading only the folders that can match its manifest."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unicodedata import normalize

from dfpipe.pipeline.catalogue.files import Contents, absolute, read_folder, stem, walk
from dfpipe.pipeline.catalogue.manifest import Manifest, VideoRule, folder_edition, named_edition
from dfpipe.tables import read_text

Fields = dict[str, str]
MAX_DEPTH = 4
# Past these, the search goes on only through folders that bear the data set's name.
MAX_FOLDERS = 1000
MAX_FILES = 200_000
MAX_SUBFOLDERS = 200


@dataclass
class MatchedFolder:
    """A folder that a rule describes."""

    rule: VideoRule
    prefix: str  # of its files' paths within the download: "" or "a/b/"
    fields: Fields
    videos: list[str]


class Layout:
    """One manifest's view of the disk. It reads a folder once, however many templates pass through it."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.read: Callable[[str], Contents] = cache(read_folder)
        self._pattern: Callable[[str], re.Pattern[str]] = cache(self._compile)
        self._spelling = {
            (field, value.lower()): value
            for field, values in manifest.fields.items()
            if isinstance(values, list)
            for value in values
        }

    def places(self, download: str, *, generic: bool = True) -> Iterator[MatchedFolder]:
        """The folders of `download` that hold videos. The first rule that describes a folder has it."""
        taken = set()
        for rule in self.manifest.videos:
            for template in rule.folders if generic or not rule.generic else ():
                for prefix, fields, videos in self._descend(download, "", _segments(template), {}):
                    if videos and prefix not in taken:
                        taken.add(prefix)
                        yield MatchedFolder(rule, prefix, fields, videos)

    def place_of(self, path: str) -> MatchedFolder | None:
        """Where a video that a list names would belong, whether it is on disk or not."""
        *folders, name = path.split("/")
        for rule in self.manifest.videos:
            for template in rule.folders:
                if (fields := self._follow(folders, _segments(template))) is not None:
                    return MatchedFolder(rule, path.removesuffix(name), fields, [name])
        return None

    def name_fields(self, rule: VideoRule, file_name: str) -> Fields | None:
        name = stem(file_name)
        for template in rule.names:
            if (fields := self.match(template, name)) is not None:
                return {"name": name, **fields}
        return None

    def match(self, template: str, name: str) -> Fields | None:
        if not (match := self._pattern(template).fullmatch(normalize("NFC", name))):
            return None
        return {
            key: self._spelling.get((key, text.lower()), text) for key, text in match.groupdict("").items()
        }

    def _compile(self, template: str) -> re.Pattern[str]:
        def translate(token: re.Match[str]) -> str:
            if not token[1]:
                return ".*" if token[0] == "*" else re.escape(token[0])
            values = self.manifest.fields.get(token[1], ".+?")
            return (
                f"(?P<{token[1]}>{values if isinstance(values, str) else '|'.join(map(re.escape, values))})"
            )

        return re.compile(
            re.sub(r"\{(\w+)\}|.", translate, normalize("NFC", template)), re.IGNORECASE | re.DOTALL
        )

    def _descend(
        self, download: str, prefix: str, segments: list[str], fields: Fields
    ) -> Iterator[tuple[str, Fields, list[str]]]:
        folder = f"{download}/{prefix}".rstrip("/") or "/"
        if not segments:
            yield prefix, fields, self.read(folder).videos
            return
        segment, *rest = segments
        if segment == "**":
            for below, _ in walk(folder):
                yield from self._descend(download, prefix + below, rest, fields)
            return
        for name in self.read(folder).folders:
            if (found := self.match(_required(segment), name)) is not None:
                yield from self._descend(download, f"{prefix}{name}/", rest, fields | found)
        if segment != _required(segment):
            yield from self._descend(download, prefix, rest, fields)

    def _follow(self, folders: list[str], segments: list[str]) -> Fields | None:
        if not segments:
            return None if folders else {}
        segment, *rest = segments
        if folders and (found := self.match(_required(segment), folders[0])) is not None:
            below = self._follow(folders[1:], segments if segment == "**" else rest)
            if below is not None:
                return found | below
        return self._follow(folders, rest) if segment == "**" or segment != _required(segment) else None


def _segments(template: str) -> list[str]:
    return [segment for segment in re.split(r"[/\\]", template) if segment not in ("", ".")]


def _required(segment: str) -> str:
    """A segment without the brackets that make it optional."""
    return segment[1:-1] if segment[0] == "[" and segment[-1] == "]" else segment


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


def label_files(layout: Layout, download: Path, place: MatchedFolder) -> list[Path]:
    """The rule's label files beside the videos, or else one folder up."""
    folder = download / place.prefix
    for holder in (folder, folder.parent) if place.prefix else (folder,):
        if files := [file for name in place.rule.label_files for file in files_like(layout, holder, name)]:
            return files
    return []


def files_like(layout: Layout, folder: Path, template: str) -> list[Path]:
    names = layout.read(str(folder)).others
    return [folder / name for name in names if layout.match(template, name) is not None]


def _evidence(layout: Layout, folder: Path, *, generic: bool) -> list[MatchedFolder]:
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
