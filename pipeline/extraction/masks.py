"""`extract --masks`: a second pass, over the fakes whose clips are in the store."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.errors import DamagedStoreError, Setback
from pipeline.extraction.masks_job import MaskJob
from pipeline.progress import progress
from pipeline.records import Entry, Listing, Video
from pipeline.store import documents, index, pixels
from pipeline.store.arrays import MASK
from pipeline.store.staging import Staging

JOB = "pipeline.extraction.masks_job:add_masks"
NOT_NAMED = "the data set names no original"
NOT_FOUND = "the original is not on disk"


@dataclass
class MaskSummary:
    """The fakes that have clips, by their ids."""

    complete: list[str] = field(default_factory=list)
    partial: dict[str, list[str]] = field(default_factory=dict)  # by why some of their clips have no mask
    without: dict[str, list[str]] = field(default_factory=dict)  # by reason
    num_compared: int = 0  # with their originals, by this command


def already_masked(
    store: Path, rows: Mapping[index.Key, index.Row], name: str, entries: list[Entry]
) -> set[str]:
    """The paths of the fakes that have been given masks, which every later `extract` keeps up to date."""
    fakes = {entry.path for entry in entries if entry.label == "fake"}
    folders = (
        (path, pixels.folder_name(pixels.pixel_key(row.sha256, perturbation), row.max_clips))
        for (dataset, path, perturbation), row in rows.items()
        if dataset == name and path in fakes
    )
    # No Path for each of 100,000 folders.
    return {path for path, folder in folders if os.path.isdir(f"{store}/{folder}/{MASK.name}")}  # noqa: PTH112


class MaskPass:
    """Construct it, run its `jobs` into `record`, then take its `summary`."""

    def __init__(
        self, stage: Staging, listing: Listing, rows: Mapping[index.Key, index.Row], videos: Sequence[Video]
    ) -> None:
        self._stage, self._listing, self._rows = stage, listing, rows
        self._copies: dict[str, list[Video]] = defaultdict(list)  # one folder holds all copies of a file
        for video in videos:
            if video.label == "fake" and video.num_clips and video.folder:
                self._copies[video.folder].append(video)
        self._gaps: dict[str, Sequence[str | None]] = {}  # why each clip has no mask; None where it has one
        self.jobs = [job for folder in self._copies if (job := self._plan(folder))]

    def record(self, results: Iterator[tuple[MaskJob, list[str | None] | Setback]]) -> None:
        with progress(f"Masks of {self._listing.name}", len(self.jobs), "videos") as meter:
            for job, result in results:
                self._gaps[job.clips.folder] = [str(result)] if isinstance(result, Setback) else result
                meter.advance()

    def summary(self) -> MaskSummary:
        summary = MaskSummary(num_compared=len(self.jobs))
        for folder, videos in self._copies.items():
            ids, reasons = [video.id for video in videos], [gap for gap in self._gaps[folder] if gap]
            if reasons:
                kind = summary.partial if None in self._gaps[folder] else summary.without
                kind.setdefault(max(reasons, key=reasons.count), []).extend(ids)
            else:
                summary.complete += ids
        return summary

    def _plan(self, folder: str) -> MaskJob | None:
        videos = self._copies[folder]
        clips = pixels.StoredVideo(self._stage.store, folder, videos[0].id)
        array, stored = clips.read(_find_masks)
        for video in videos:
            if source := self._source(video):
                if stored and _same_file(stored["original"], source):
                    break
                bounces = "face2face" in (video.method or "").lower()
                return MaskJob(video.path, clips, source, bool(video.perturbation), bounces)
        else:
            # An original that was deleted to save space leaves its masks. One that was disowned does not.
            made = stored["original"] if stored else {}
            if any(made.get("of") == video.id and made["path"] != video.original for video in videos):
                self._stage.remove(array)
                stored = None
        absent = NOT_FOUND if any(video.original for video in videos) else NOT_NAMED
        self._gaps[folder] = stored["gaps"] if stored else [absent]
        return None

    def _source(self, video: Video) -> dict[str, Any] | None:
        """What identifies the original, without reading it: its hash is known only where it is extracted."""
        if not video.original:
            return None
        try:
            status = os.stat(f"{self._listing.root}/{video.original}")  # noqa: PTH116 (as above)
        except OSError:
            return None
        stamp, row = [status.st_size, status.st_mtime_ns], self._rows.get((video.dataset, video.original, ""))
        sha256 = row.sha256 if row and [row.size, row.mtime_ns] == stamp else ""
        return {"of": video.id, "path": video.original, "stamp": stamp, "sha256": sha256}


def _find_masks(folder: Path) -> tuple[Path, dict[str, Any] | None]:
    """Where a video's masks belong, and their attributes if they are there and sound."""
    try:
        return folder / MASK.name, documents.read_attributes(folder / MASK.name)
    except (FileNotFoundError, DamagedStoreError):
        folder.stat()  # StoredVideo follows a folder that is gone
        return folder / MASK.name, None


def _same_file(old: dict[str, Any], new: dict[str, Any]) -> bool:
    if old["sha256"] and new["sha256"]:
        return bool(old["sha256"] == new["sha256"])
    return (old["path"], old["stamp"]) == (new["path"], new["stamp"])
