"""Lists a download that a manifest describes: its videos, their labels, and its official splits."""

import os
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.footage import connected
from dfpipe.pipeline.catalogue.files import stem
from dfpipe.pipeline.catalogue.locate import (
    Layout,
    MatchedFolder,
    default_roots,
    files_like,
    find_downloads,
    label_files,
)
from dfpipe.pipeline.catalogue.manifest import Borrowed, Manifest, canonical_name, edition_name, manifests
from dfpipe.pipeline.catalogue.splits import derive_validation, keep_groups_apart, split_by_hash
from dfpipe.pipeline.catalogue.table import TableRow, clean_path, read_csv, read_json
from dfpipe.records import Entry, Listing, Split
from dfpipe.tables import read_text
from dfpipe.terminal import abbreviate

# The label in front is skipped: a video's folder or label file gives it, whichever way a copy counts.
_LINE = re.compile(r"""(?:["']?[01]["']?[\s,;|]+)?["']?(.*?)["',;\s]*""")


@dataclass
class Download:
    layout: Layout
    root: Path
    namespace: str  # of its groups
    edition: str | None = None
    entries: list[Entry] = field(default_factory=list)
    undecided: list[Entry] = field(default_factory=list)  # labelled, and left to the manifest's split table
    notes: list[str] = field(default_factory=list)
    _misnamed: list[str] = field(default_factory=list)
    _tables: dict[tuple[Path, ...], dict[str, TableRow]] = field(default_factory=dict)

    def read(self) -> None:
        for place in self.layout.places(str(self.root)):
            self.entries += self.describe(place)
        if self._misnamed:
            self.notes.append(
                f"In no split, since their names are not the data set's: {abbreviate(self._misnamed)}."
            )
        if unlabelled := [entry.path for entry in self.entries if not entry.label]:
            files = dict.fromkeys(name for rule in self.layout.manifest.videos for name in rule.label_files)
            self.notes.append(
                f"No {' or '.join(files) or 'rule'} gives a label for {abbreviate(unlabelled)}."
            )
        names = {stem(entry.path).lower() for entry in self.entries} if self._tables else set()
        if missing := [
            row.path for rows in self._tables.values() for k, row in rows.items() if k not in names
        ]:
            self.notes.append(f"In a label file but not on disk: {abbreviate(missing)}.")

    def describe(self, place: MatchedFolder) -> list[Entry]:
        rule = place.rule
        table = self._table(place) if rule.label_files else {}
        folder_split = self._folder_split(place.prefix)
        entries = []
        for video in place.videos:
            named = self.layout.name_fields(rule, video)
            fields = place.fields | (named or {})
            row = table.get(stem(video).lower())
            label = row.label if row else rule.label
            original = rule.original.format_map(fields) if named and rule.original else None
            group = rule.group.format_map(fields) if named and rule.group else stem(original or video)
            if row and row.original:
                group, original = stem(row.original), posixpath.normpath(place.prefix + row.original)
            method = rule.method or fields.get("method") or (row.method if row else None)
            entry = Entry(
                place.prefix + video,
                label,
                None,
                f"{self.namespace}/{row.group if row and row.group else group}",
                method if label == "fake" else None,
                original,
                rule.compression or fields.get("compression"),
            )
            entries.append(entry)
            if not named:
                self._misnamed.append(entry.path)
            elif label and rule.split != "none":
                entry.split = rule.split or (row.split if row else None) or folder_split
                if not entry.split:
                    self.undecided.append(entry)
        return entries

    def _folder_split(self, prefix: str) -> Split | None:
        """From the innermost folder with a word for one. The download may itself be one part."""
        for folder in reversed(f"{self.root.name}/{prefix}".lower().split("/")):
            words = set(re.findall("[a-z]+", folder))
            splits = [
                split for split, names in self.layout.manifest.split.folders.items() if words & {*names}
            ]
            if splits:
                return splits[0] if len(splits) == 1 else None
        return None

    def _table(self, place: MatchedFolder) -> dict[str, TableRow]:
        files = tuple(label_files(self.layout, self.root, place))
        if files not in self._tables:
            table = self._tables[files] = {}
            for file in files:
                one_means = place.rule.one_means
                try:
                    if file.suffix.lower() == ".json":
                        rows = read_json(file, one_means=one_means)
                    else:
                        rows, _ = read_csv(file, one_means=one_means)
                except DfpipeError as error:  # one damaged part must not hold up the other 49
                    self.notes.append(str(error))
                    continue
                for row in rows:
                    kept = table.setdefault(stem(row.path).lower(), row)
                    if kept.label and row.label and kept.label != row.label:
                        raise DfpipeError(
                            f"{row.path} is {row.label} in row {row.number} of {file}, and {kept.label} in"
                            f" row {kept.number} of {files[0].name}; correct one."
                        )
                    kept.label = kept.label or row.label
        return self._tables[files]


def list_described(
    manifest: Manifest, roots: list[Path], *, asked: str, source: str | None
) -> Listing | None:
    """The data set from the first of `roots` that has it. `asked` is its name as it was typed."""
    lender = _lender(manifest.reals_from) if manifest.reals_from else manifest
    download = _find(manifest, roots, asked=asked, namespace=lender.name)
    if download is None:
        return None
    entries = download.entries
    _link_originals(entries)
    _join_groups(entries)
    is_official, protocol = _split(download, lender)
    if manifest.reals_from:
        entries += _borrow_reals(download, manifest.reals_from, roots)
        _link_originals(entries)
    protocol = dict(manifest.protocol) or protocol
    found = {kind for entry in entries for kind in (entry.label, entry.method)}
    if lacking := [kind for kind in protocol or ("real", "fake") if kind not in found]:
        download.notes.append(f"The download has no videos of these kinds: {abbreviate(lacking)}.")
    if is_official and not manifest.split.test_list and not any(entry.split == "test" for entry in entries):
        download.notes.append("The download has none of the test videos.")
    name = edition_name(manifest, download.edition)
    return Listing(
        name,
        download.root,
        entries,
        source or name,
        is_official,
        protocol,
        manifest.test_max_clips,
        download.notes,
    )


def _lender(borrowed: Borrowed) -> Manifest:
    if not (name := canonical_name(borrowed.dataset)):
        raise DfpipeError(f"reals_from names '{borrowed.dataset}'; choose from {', '.join(manifests())}.")
    return manifests()[name]


def _find(manifest: Manifest, roots: list[Path], *, asked: str, namespace: str) -> Download | None:
    layout = Layout(manifest)
    for root in roots:
        if editions := find_downloads(layout, root, asked=asked):
            best, *others = editions
            download = Download(layout, best, namespace, editions[best])
            if others:
                download.notes.append(f"Using {best}; choose {abbreviate([*map(str, others)])} with --root.")
            download.read()
            return download
    return None


def _split(download: Download, manifest: Manifest) -> tuple[bool, dict[str, int]]:
    """Give the entries their splits. Returns whether those are official, and the size of a test list."""
    table = manifest.split
    if table.test_list:
        return True, apply_test_list(download, table.test_list)
    if table.val or table.test:
        val, test = ({f"{download.namespace}/{group}" for group in part} for part in (table.val, table.test))
        for entry in download.undecided:
            entry.split = "test" if entry.group in test else "val" if entry.group in val else "train"
    elif not any(entry.split for entry in download.entries) and (table.optional or not table.folders):
        download.notes += split_by_hash(download.undecided)
        return False, {}
    elif download.undecided:
        paths = [entry.path for entry in download.undecided]
        words = " or ".join(names[0] for names in table.folders.values() if names)
        remedy = f"put them in a folder named {words}" if words else "give their rule a split"
        download.notes.append(f"The split of {abbreviate(paths)} is unknown; {remedy}.")
    download.notes += keep_groups_apart(download.entries)
    if not table.val:
        download.notes += derive_validation(download.entries)
    return True, {}


def _borrow_reals(download: Download, borrowed: Borrowed, roots: list[Path]) -> list[Entry]:
    manifest = _lender(borrowed)
    places = [download.root, *roots, download.root.parent, *default_roots()]
    reals = []
    if lender := _find(manifest, places, asked="", namespace=manifest.name):
        _split(lender, manifest)
        reals = [
            e for e in lender.entries if e.label == "real" and borrowed.compression in (None, e.compression)
        ]
        if lender.root != download.root:
            detour = Path(os.path.relpath(lender.root.resolve(), download.root.resolve())).as_posix()
            for entry in reals:
                entry.path = f"{detour}/{entry.path}"
    if borrowed.compression:  # the only one, so not a choice in this data set
        for entry in reals:
            entry.compression = None
    if not reals:
        which = f"{manifest.name} {borrowed.compression or ''}".strip()
        download.notes.append(
            f"Its real videos are those of {which}; put that download beside {download.root}."
        )
    return reals


def _link_originals(entries: list[Entry]) -> None:
    """A manifest gives an original's official path; in a copy, the video of that name may lie elsewhere."""
    paths = {entry.path for entry in entries}
    reals = {(stem(e.path).lower(), e.compression): e.path for e in entries if e.label == "real"}
    for entry in entries:
        if entry.original and entry.original not in paths:
            entry.original = reals.get((stem(entry.original).lower(), entry.compression), entry.original)


def _join_groups(entries: list[Entry]) -> None:
    """A fake and its original never part, even where a manifest puts them in two groups."""
    groups = {entry.path: entry.group for entry in entries}
    links = ((entry.group, groups[entry.original]) for entry in entries if entry.original in groups)
    joined = connected(link for link in links if link[0] != link[1])
    for entry in entries:
        entry.group = joined.get(entry.group, entry.group)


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
        download.notes.append(
            f"Lines of {file.name} that name no video of this data set: {abbreviate(unknown)}."
        )
    return listed, absent
