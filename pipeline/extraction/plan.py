"""Which videos a command asks for, and which of those the store lacks."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import DfpipeError
from pipeline.records import Entry, Listing
from pipeline.settings import Split
from pipeline.store import index, pixels

TRAINING_MAX_CLIPS = 8
DEFAULT_COMPRESSION = "c23"
GONE = (-1, -1)  # the stamp of a file that cannot be found


@dataclass(frozen=True, slots=True)
class Job:
    path: str  # within the data set
    perturbation: str | None
    max_clips: int
    previous: index.Row | None
    needs_space: bool  # False where the file was most likely only copied or touched
    is_changed: bool = False  # surely, since `previous` was written


def select(listing: Listing, splits: Sequence[Split], compressions: Sequence[str]) -> list[Entry]:
    compressions = compressions or [DEFAULT_COMPRESSION]
    entries = [entry for entry in listing.entries if entry.compression in (None, *compressions)]
    if not entries:
        found = sorted({str(entry.compression) for entry in listing.entries})
        raise DfpipeError(
            f"{listing.name} in {listing.root} has no {' or '.join(compressions)} videos: "
            f"use --compression {' or '.join(found)}."
        )
    chosen = [entry for entry in entries if not splits or entry.split in splits]
    if not chosen:
        found = sorted({entry.split for entry in entries if entry.split})
        remedy = f"use --split {' or '.join(found)}" if found else "leave out --split"
        raise DfpipeError(
            f"{listing.name} in {listing.root} has no {' or '.join(splits)} videos: "
            f"download them, or {remedy}."
        )
    return chosen


def missing_jobs(
    store: Path,
    rows: dict[index.Key, index.Row],
    listing: Listing,
    wanted: Iterable[tuple[Entry, str | None]],
    max_clips: int | None,
) -> list[Job]:
    """The jobs for those of the `wanted` entries, each clean or under a perturbation, that the store
    lacks.
    """
    extents, jobs = pixels.all_extents(store), []
    for entry, perturbation in wanted:
        default = listing.test_max_clips if entry.split == "test" else TRAINING_MAX_CLIPS
        limit = default if max_clips is None else max_clips
        size, mtime_ns = stamp = file_stamp(f"{listing.root}/{entry.path}")
        row = rows.get((listing.name, entry.path, perturbation or ""))
        if stamp == GONE and row and row.sha256:
            continue
        stored = extents.get(pixels.pixel_key(row.sha256, perturbation), []) if row else []
        enough = (
            row is not None
            and row.size == size
            and row.reason != index.DAMAGED
            and pixels.covers(row.max_clips, limit)
            and any(pixels.covers(extent, row.max_clips) for extent in stored)
        )
        if not (row and enough and row.mtime_ns == mtime_ns and len(stored) == 1):
            is_changed = row is not None and stamp != GONE and size != row.size
            jobs.append(Job(entry.path, perturbation, limit, row, not enough, is_changed))
    return jobs


def file_stamp(file: str) -> tuple[int, int]:
    """Its size and its time of change."""
    try:
        status = os.stat(file)  # noqa: PTH116 (no Path for each of 100,000 files)
    except OSError:
        return GONE  # its job will name the cause
    return status.st_size, status.st_mtime_ns
