"""Match a manifest's folder and name templates, reading only the folders that can match."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from unicodedata import normalize

from pipeline.catalogue.files import Contents, read_folder, stem, walk
from pipeline.catalogue.manifest import Manifest, Rule

Fields = dict[str, str]


@dataclass
class Place:
    """A folder that a rule describes."""

    rule: Rule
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

    def places(self, download: str, *, generic: bool = True) -> Iterator[Place]:
        """The folders of `download` that hold videos. The first rule that describes a folder has it."""
        taken = set()
        for rule in self.manifest.videos:
            for template in rule.folders if generic or not rule.generic else ():
                for prefix, fields, videos in self._descend(download, "", _segments(template), {}):
                    if videos and prefix not in taken:
                        taken.add(prefix)
                        yield Place(rule, prefix, fields, videos)

    def place_of(self, path: str) -> Place | None:
        """Where a video that a list names would belong, whether it is on disk or not."""
        *folders, name = path.split("/")
        for rule in self.manifest.videos:
            for template in rule.folders:
                if (fields := self._follow(folders, _segments(template))) is not None:
                    return Place(rule, path.removesuffix(name), fields, [name])
        return None

    def name_fields(self, rule: Rule, file_name: str) -> Fields | None:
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
