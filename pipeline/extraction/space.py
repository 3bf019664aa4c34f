"""The disk space and files that jobs will take, estimated from a few videos' headers."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rich.filesize import decimal

from pipeline.children import Children
from pipeline.errors import DfpipeError, Setback, VideoError
from pipeline.extraction.plan import Job
from pipeline.settings import CLIP_FRAMES
from pipeline.store.arrays import SHARD_CLIPS

CLIP_BYTES = 3_200_000
_SAMPLE_VIDEOS = 32
_USUAL_FRAMES = 300  # where no header can be read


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


def estimate(store: Path, root: Path, jobs: list[Job]) -> Estimate:
    jobs = [job for job in jobs if job.needs_space]
    paths = list(dict.fromkeys(job.path for job in jobs))
    lengths = _sample_lengths([root / path for path in paths[:: math.ceil(len(paths) / _SAMPLE_VIDEOS) or 1]])
    clips_by_limit = {
        limit: fmean(min(frames // CLIP_FRAMES, limit or math.inf) for frames in lengths or [_USUAL_FRAMES])
        for limit in {job.max_clips for job in jobs}
    }
    clips = [clips_by_limit[job.max_clips] for job in jobs]
    # A video and its two arrays each have a folder and a document.
    num_files = sum(6 + 2 * math.ceil(count / SHARD_CLIPS) for count in clips)
    disk = os.statvfs(next(folder for folder in (store, *store.parents) if folder.exists()))
    return Estimate(
        num_clips=round(sum(clips)),
        num_bytes=round(sum(clips)) * CLIP_BYTES,
        num_files=num_files,
        free_bytes=disk.f_bavail * disk.f_frsize,
        free_files=disk.f_favail if disk.f_files else None,
    )


def _sample_lengths(files: list[Path]) -> list[int]:
    lengths: list[int] = []
    if files:
        with Children() as children, suppress(Setback):  # a header can hang or crash a demuxer too
            for frames in children.stream(f"{__name__}:_header_lengths", files):
                lengths.append(frames)
    return lengths


def _header_lengths(files: list[Path]) -> Iterator[int]:
    from pipeline.video.decode import open_video

    for file in filter(Path.is_file, files):
        with suppress(VideoError, OSError), open_video(file) as decoder:
            yield decoder.estimated_frames
