"""Which videos a command asks for, which of those the store lacks, and how much disk they will take."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rich.filesize import decimal

from dfpipe.errors import DfpipeError, TransientError, VideoError
from dfpipe.pipeline.store import index
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.arrays import SHARD_CLIPS, STILLS
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import CLIP_FRAMES, DEFAULT_COMPRESSION, EXTRACTOR, Entry, Listing

TRAINING_MAX_CLIPS = 8
GONE = (-1, -1)  # the stamp of a file that cannot be found
CLIP_BYTES = 3_200_000  # with its two stills
_STILLS_BYTES = 200_000  # of one clip
_SAMPLE_VIDEOS = 32
_USUAL_FRAMES = 300  # where no header can be read


@dataclass(frozen=True, slots=True)
class Job:
    path: str  # within the data set
    perturbation: str | None
    max_clips: int
    previous: index.IndexRow | None
    needs_space: bool  # False where the file was most likely only copied or touched
    is_changed: bool = False  # surely, since `previous` was written
    redo: bool = False  # the clips of an older extractor will not do

    @property
    def adds_stills(self) -> bool:
        """Whether it is, most likely, for an old video's stills alone."""
        return bool(
            self.previous and self.previous.lacks_stills and not (self.needs_space or self.is_changed)
        )


def select(listing: Listing, splits: Sequence[str], compressions: Sequence[str]) -> list[Entry]:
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
    rows: dict[index.Key, index.IndexRow],
    listing: Listing,
    wanted: Iterable[tuple[Entry, str | None]],
    max_clips: int | None,
    *,
    redo: bool = False,
) -> list[Job]:
    """The jobs for the `wanted` entries, clean or perturbed, that the store lacks."""
    extents, jobs = stored_videos.all_extents(store), []
    for entry, perturbation in wanted:
        limit = clip_limit(listing, entry, max_clips)
        size, mtime_ns = stamp = file_stamp(f"{listing.root}/{entry.path}")
        row = rows.get((listing.name, entry.path, perturbation or ""))
        if stamp == GONE and row and row.sha256:
            continue
        stored = extents.get(row.pixel_key(perturbation), []) if row else []
        is_old = row is not None and row.extractor < EXTRACTOR
        if row and is_old and redo and row.num_clips and row.size == size:  # it is never made shorter
            limit = row.max_clips if stored_videos.covers(row.max_clips, limit) else limit
        enough = (
            row is not None
            and row.size == size
            and row.reason != index.DAMAGED
            and (not redo if is_old else stored_videos.covers(row.max_clips, limit))
            and any(stored_videos.covers(extent, row.max_clips) for extent in stored)
        )
        if not (row and enough and row.mtime_ns == mtime_ns and len(stored) == 1 and not row.lacks_stills):
            is_changed = row is not None and stamp != GONE and size != row.size
            jobs.append(Job(entry.path, perturbation, limit, row, not enough, is_changed, redo))
    return jobs


def clip_limit(listing: Listing, entry: Entry, max_clips: int | None) -> int:
    """The `--max-clips` that holds for an entry."""
    default = listing.test_max_clips if entry.split == "test" else TRAINING_MAX_CLIPS
    return default if max_clips is None else max_clips


def file_stamp(file: str) -> tuple[int, int]:
    """Its size and its time of change."""
    try:
        status = os.stat(file)  # noqa: PTH116 (no Path for each of 100,000 files)
    except OSError:
        return GONE  # its job will name the cause
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Estimate:
    """For one face a video."""

    num_clips: int
    num_bytes: int
    num_files: int
    free_bytes: int
    free_files: int | None  # None where the file system has no such limit

    def __str__(self) -> str:
        return (
            f"about {self.num_clips:,} clips, {decimal(self.num_bytes)} and {self.num_files:,} files, "
            f"with {decimal(self.free_bytes)} "
            + ("free" if self.free_files is None else f"and {self.free_files:,} files free")
        )

    def require_room(self, store: Path) -> None:
        if self.num_bytes > self.free_bytes or (
            self.free_files is not None and self.num_files > self.free_files
        ):
            raise DfpipeError(
                f"This will not fit in {store} ({self}): take fewer videos with --split, "
                "fewer clips with --max-clips, or another disk with --out."
            )


def estimate(store: Path, root: Path, jobs: list[Job], pool: WorkerPool) -> Estimate:
    """Headers are read in the pool, since one can hang or crash a demuxer too."""
    old_clips = [job.previous.num_clips for job in jobs if job.previous and job.adds_stills]
    jobs = [job for job in jobs if job.needs_space]
    paths = list(dict.fromkeys(job.path for job in jobs))
    lengths = _sample_lengths(
        [root / path for path in paths[:: math.ceil(len(paths) / _SAMPLE_VIDEOS) or 1]], pool
    )
    clips_by_limit = {
        limit: fmean(min(frames // CLIP_FRAMES, limit or math.inf) for frames in lengths or [_USUAL_FRAMES])
        for limit in {job.max_clips for job in jobs}
    }
    clips = [clips_by_limit[job.max_clips] for job in jobs]
    # A video and its three arrays each have a folder and a document.
    num_files = sum(6 + 2 * math.ceil(count / SHARD_CLIPS) for count in clips)
    num_files += sum(2 + math.ceil(2 * count / STILLS.shard_items) for count in [*clips, *old_clips])
    disk = os.statvfs(next(folder for folder in (store, *store.parents) if folder.exists()))
    return Estimate(
        num_clips=round(sum(clips)),
        num_bytes=round(sum(clips)) * CLIP_BYTES + sum(old_clips) * _STILLS_BYTES,
        num_files=num_files,
        free_bytes=disk.f_bavail * disk.f_frsize,
        free_files=disk.f_favail if disk.f_files else None,
    )


def _sample_lengths(files: list[Path], pool: WorkerPool) -> list[int]:
    lengths: list[int] = []
    if files:
        with suppress(TransientError):
            for frames in pool.stream(f"{__name__}:_header_lengths", files):
                lengths.append(frames)
    return lengths


def _header_lengths(files: list[Path]) -> Iterator[int]:
    from dfpipe.pipeline.video.decode import open_video

    for file in filter(Path.is_file, files):
        with suppress(VideoError, OSError), open_video(file) as decoder:
            yield decoder.estimated_frames
