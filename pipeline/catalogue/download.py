"""The videos of one download, with what their paths and label files say about them."""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.catalogue.files import some, stem
from pipeline.catalogue.layout import Layout, Place
from pipeline.catalogue.locate import label_files
from pipeline.catalogue.table import Row, read_csv, read_json
from pipeline.errors import DfpipeError
from pipeline.records import Entry
from pipeline.settings import Split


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
    _tables: dict[tuple[Path, ...], dict[str, Row]] = field(default_factory=dict)

    def read(self) -> None:
        for place in self.layout.places(str(self.root)):
            self.entries += self.describe(place)
        if self._misnamed:
            self.notes.append(
                f"In no split, since their names are not the data set's: {some(self._misnamed)}."
            )
        if unlabelled := [entry.path for entry in self.entries if not entry.label]:
            files = dict.fromkeys(name for rule in self.layout.manifest.videos for name in rule.label_files)
            self.notes.append(f"No {' or '.join(files) or 'rule'} gives a label for {some(unlabelled)}.")
        names = {stem(entry.path).lower() for entry in self.entries} if self._tables else set()
        if missing := [
            row.path for rows in self._tables.values() for k, row in rows.items() if k not in names
        ]:
            self.notes.append(f"In a label file but not on disk: {some(missing)}.")

    def describe(self, place: Place) -> list[Entry]:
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

    def _table(self, place: Place) -> dict[str, Row]:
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
