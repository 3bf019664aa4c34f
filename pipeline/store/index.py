"""What became of each file, in one place, so that listing a store opens no video's folder.

Commands add rows as segments that never change, and merge them when they finish. Merging in any order gives
the same rows, so two commands need no lock. A lost row costs only hashing that file again.
"""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dfpipe.errors import DamagedStoreError
from dfpipe.pipeline.store import documents
from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.store.videos import pixel_key
from dfpipe.records import EXTRACTOR, Outcome, Status
from dfpipe.terminal import say

FOLDER = "index"
DAMAGED = "damaged in the store"
# The row of a removed video stays, unseen by readers, or a merge could bring back the one that it replaced.
REMOVED = "removed from the store"

Key = tuple[str, str, str]  # data set, path, and perturbation or ""


class IndexRow(NamedTuple):
    revision: int  # one more than that of the row which it replaces
    num_clips: int
    max_clips: int
    status: Status
    reason: str
    size: int
    mtime_ns: int
    sha256: str  # empty where the failure may not be the file's fault, so that it is tried again
    # Format 1 had no more columns, and these defaults describe its rows.
    extractor: int = 1
    stills_extractor: int = 0  # 0 until stills have been looked for
    num_stills: int = 0
    dropped_clips: tuple[tuple[str, int], ...] = ()

    @property
    def lacks_stills(self) -> bool:
        """Whether it is an old video, readable then, in which none have been looked for."""
        return not self.stills_extractor and self.status != "failed"

    def emptied(self, reason: str, *, revisions: int = 1) -> "IndexRow":
        """The row that replaces it once its pixels no longer serve. It still tells where they are."""
        return self._replace(
            revision=self.revision + revisions,
            status="failed",
            reason=reason,
            num_clips=0,
            num_stills=0,
            dropped_clips=(),
        )

    def pixel_key(self, perturbation: str | None) -> str:
        return pixel_key(self.sha256, perturbation, self.extractor)


def row_of(outcome: Outcome, stamp: tuple[int, int], sha256: str, extractor: int = EXTRACTOR) -> IndexRow:
    """The first row of a video that is in the store. `stamp` is its file's size and time."""
    facts = outcome.num_clips, outcome.max_clips, outcome.status, outcome.reason or ""
    dropped = tuple(sorted(outcome.dropped_clips.items()))
    return IndexRow(0, *facts, *stamp, sha256, extractor, EXTRACTOR, outcome.num_stills, dropped)


def failure(reason: str, revision: int = 0) -> IndexRow:
    """The row of a video that is to be tried again."""
    return IndexRow(revision, 0, 0, "failed", reason, 0, 0, "", EXTRACTOR)


def read(store: Path, *, skip_damaged: bool = False) -> dict[Key, IndexRow]:
    return _present(_merge(store, skip_damaged=skip_damaged)[0])


def read_removed(store: Path) -> dict[Key, IndexRow]:
    """The rows of removed videos. A new row for one of them needs a higher revision."""
    return {key: row for key, row in _merge(store, skip_damaged=True)[0].items() if row.reason == REMOVED}


def _present(rows: dict[Key, IndexRow]) -> dict[Key, IndexRow]:
    return {key: row for key, row in rows.items() if row.reason != REMOVED}


def append(stage: Staging, rows: Mapping[Key, IndexRow]) -> str | None:
    """Returns the new segment's name."""
    if not rows:
        return None
    table = [[*key, *row] for key, row in sorted(rows.items())]
    document = documents.seal(
        {"columns": ["dataset", "path", "perturbation", *IndexRow._fields], "rows": table}
    )
    name = hashlib.sha256(document).hexdigest()[:16]
    stage.write_group(stage.store / FOLDER / name, document, spare=True)
    return name


def compact(stage: Staging) -> dict[Key, IndexRow]:
    """Merges the segments into one, and drops any that is damaged."""
    rows, names = _merge(stage.store, skip_damaged=True)
    if len(names) > 1 or not rows:
        merged = append(stage, rows)
        for name in set(names) - {merged}:
            stage.remove(stage.store / FOLDER / name)
    return _present(rows)


def _merge(store: Path, *, skip_damaged: bool) -> tuple[dict[Key, IndexRow], list[str]]:
    rows: dict[Key, IndexRow] = {}
    seen: list[str] = []
    # Another command may merge segments away meanwhile. Their rows are then in one not yet seen.
    while unseen := set(documents.members(store / FOLDER)).difference(seen):
        for name in unseen:
            try:
                table = _parse(documents.read_sealed(store / FOLDER / name))
            except FileNotFoundError:
                continue
            except DamagedStoreError as error:
                if not skip_damaged:
                    raise DamagedStoreError(
                        f"The store's index is damaged ({error}): `dfpipe info --verify` restores it from "
                        "its spare copy, or else run `dfpipe extract` again on each data set."
                    ) from None
                say(f"Part of the index is lost ({error}): extract each of the store's data sets again.")
                table = {}
            seen.append(name)
            rows |= table | {key: max(rows[key], table[key]) for key in rows.keys() & table.keys()}
    return rows, seen


@lru_cache(maxsize=1)  # a command reads the index several times, and it is mostly one segment
def _parse(segment: bytes) -> dict[Key, IndexRow]:
    rows = {}
    for values in documents.attributes_of(segment)["rows"]:
        row = IndexRow(*values[3:])
        if row.dropped_clips != ():  # JSON has made lists of its tuples
            row = row._replace(dropped_clips=tuple(dict(row.dropped_clips).items()))
        rows[tuple(values[:3])] = row
    return rows
